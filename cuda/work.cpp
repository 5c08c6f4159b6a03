#include <braid/cuda/kernels/products/products.h>
#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/memory.h>
#include <braid/cuda/runtime/shared_library.h>
#include <braid/cuda/work.h>
#include <braid/ir/region.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>
#include <braid/scheduler/device/capture_error.h>

#include <cublas_v2.h>

namespace braid::cuda {
namespace {

const SharedLibrary& cublas_library() {
  static const SharedLibrary library(fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR));
  return library;
}

#define BRAID_CUBLAS(name) BRAID_SYMBOL(cublas_library(), name)

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail<RunError>("cuBLAS failed: {}", BRAID_CUBLAS(cublasGetStatusString)(status));
}

/// With a workspace of its own, results repeat across streams, and a capture holds no allocation.
std::shared_ptr<void> create_cublas_handle(const Stream& stream) {
  constexpr std::size_t workspace_bytes = 4 << 20;
  // A callback may first ask for the handle during a capture, which would forbid allocating.
  auto mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode), "relax a capture");
  const Owner<cudaStreamCaptureMode*, cudaThreadExchangeStreamCaptureMode> restore(&mode);
  const std::shared_ptr<std::byte> workspace = allocate_device(workspace_bytes);
  cublasHandle_t handle = nullptr;
  check_cublas(BRAID_CUBLAS(cublasCreate)(&handle));
  std::shared_ptr<void> owner(handle, [workspace](cublasHandle_t done) {
    BRAID_CUBLAS(cublasDestroy)(done);
  });
  check_cublas(BRAID_CUBLAS(cublasSetStream)(handle, stream.get()));
  check_cublas(BRAID_CUBLAS(cublasSetWorkspace)(handle, workspace.get(), workspace_bytes));
  return owner;
}

struct Callback final : DeviceTask {
  std::function<void(const Call&)> issue;
  std::size_t scratch_bytes = 0;
  double cost_us = 0;
};

class StreamCall final : public Call {
 public:
  StreamCall(StreamContext& stream_context, const Arguments& arguments, const DeviceTask& task,
             std::size_t reads)
      : stream_context_(stream_context), arguments_(arguments), task_(task), reads_(reads) {}

  [[nodiscard]] cudaStream_t stream() const override { return stream_context_.stream().get(); }
  [[nodiscard]] cudnnContext* cudnn() const override { return dnn_handle_of(stream_context_); }
  [[nodiscard]] void* scratch() const override { return arguments_.scratch; }

  [[nodiscard]] cublasContext* cublas() const override {
    return stream_context_.handle<cublasHandle_t>(StreamContext::Library::Cublas,
                                                  create_cublas_handle);
  }

 private:
  template <class Pointer>
  static Pointer pick(std::span<const Pointer> pointers, std::size_t index, const char* kind) {
    if (index >= pointers.size())
      fail<RunError>("it asks for {} {}, but declared only {}", kind, index, pointers.size());
    return pointers[index];
  }

  [[nodiscard]] const void* read_address(std::size_t index) const override {
    return pick(arguments_.operands.first(reads_), index, "read");
  }
  [[nodiscard]] void* write_address(std::size_t index) const override {
    return pick(arguments_.operands.subspan(reads_), index, "write");
  }
  [[nodiscard]] const void* scalar_address(std::size_t index, std::size_t bytes) const override {
    const std::byte* address = pick(arguments_.scalars, index, "scalar");
    const Scalar& scalar = task_.scalars[index];
    if (bytes != size_of(scalar.dtype))
      fail<RunError>("it reads {} bytes of '{}', which is {}", bytes, scalar.name,
                     to_string(scalar.dtype));
    return address;
  }

  StreamContext& stream_context_;
  const Arguments& arguments_;
  const DeviceTask& task_;
  std::size_t reads_;
};

class CallbackKernel final : public Kernel {
 public:
  CallbackKernel(std::shared_ptr<const Callback> task, std::size_t reads)
      : task_(std::move(task)), reads_(reads) {
    name = "callback";
    scratch_bytes = task_->scratch_bytes;
    cost_us = task_->cost_us;
  }

  void launch(StreamContext& stream_context, const Arguments& arguments) const override {
    // An error that the caller's thread left behind is not this callback's.
    static_cast<void>(cudaGetLastError());
    try {
      task_->issue(StreamCall(stream_context, arguments, *task_, reads_));
      check(cudaGetLastError(), "do what the callback asked");
    } catch (...) {
      require_unspoilt_capture(stream_context);
      throw;
    }
    require_unspoilt_capture(stream_context);
  }

 private:
  static void require_unspoilt_capture(const StreamContext& stream_context) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    static_cast<void>(cudaStreamIsCapturing(stream_context.stream().get(), &status));
    if (status != cudaStreamCaptureStatusInvalidated) return;
    throw scheduler::CaptureError(
        "it cannot be captured in a graph; set its `can_capture` to false");
  }

  std::shared_ptr<const Callback> task_;
  std::size_t reads_;
};

}  // namespace

InstructionId callback(Builder& builder, Work work, std::function<void(const Call&)> issue) {
  BRAID_REQUIRE(issue, "'{}' has no function to call", work.name);
  BRAID_REQUIRE(work.cost_us >= 0, "the cost of '{}' cannot be {}", work.name, work.cost_us);
  auto task = std::make_shared<Callback>();
  task->scalars = std::move(work.scalars);
  task->can_capture = work.can_capture;
  task->runs_alone = work.runs_alone;
  task->issue = std::move(issue);
  task->scratch_bytes = work.scratch_bytes;
  task->cost_us = work.cost_us;
  const Builder::Scope scope(builder, work.name);
  return builder.device_task(std::move(task), work.reads, work.writes);
}

InstructionId copy(const Value& to, const Value& from) {
  const TensorType type = to.view().type();
  BRAID_REQUIRE(type == from.view().type() && is_contiguous(to.view()) &&
                    is_contiguous(from.view()) && !overlaps(to.view(), from.view()),
                "copy: {} and {} must be alike, contiguous and apart", to_string(type),
                to_string(from.view().type()));
  constexpr double bus_bytes_per_us = 2.5e4;
  const std::size_t bytes = type.bytes();
  Work work{.name = "copy",
            .reads = {from},
            .writes = {to},
            .cost_us = 5 + static_cast<double>(bytes) / bus_bytes_per_us};
  return callback(to.builder(), std::move(work), [bytes](const Call& call) {
    if (bytes > 0) StreamView(call.stream()).copy(call.write<void>(0), call.read<void>(0), bytes);
  });
}

void detail::launch_kernel(const void* kernel, const Grid& grid, void** arguments,
                           cudaStream_t stream) {
  const auto start = grid.is_cooperative ? cudaLaunchCooperativeKernel : cudaLaunchKernel;
  check(start(kernel, grid.blocks, grid.threads, arguments, grid.shared_bytes, stream),
        "launch the kernel");
}

void detail::check_type(const std::string& kernel, DType dtype, std::size_t bytes,
                        bool is_floating) {
  // A 16-bit integer is a common way to pass the bits of a half.
  BRAID_REQUIRE(size_of(dtype) == bytes && (bytes == 2 || braid::is_floating(dtype) == is_floating),
                "'{}' is given {} for a parameter of {}-bit {}", kernel, to_string(dtype),
                8 * bytes, is_floating ? "floats" : "integers");
}

KernelPointer make_callback(const Lowering& lowering) {
  auto task = std::dynamic_pointer_cast<const Callback>(lowering.instruction.device_task);
  if (!task) fail<UnsupportedError>("it is not a task for CUDA");
  return std::make_unique<CallbackKernel>(std::move(task), lowering.instruction.inputs.size());
}

}  // namespace braid::cuda
