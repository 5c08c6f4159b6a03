#include <braid/cuda/nccl.h>
#include <braid/cuda/runtime/context.h>
#include <braid/cuda/runtime/memory.h>
#include <braid/cuda/runtime/shared_library.h>
#include <braid/cuda/runtime/stream.h>
#include <braid/cuda/work.h>
#include <braid/ir/require.h>

#include <nccl.h>

#include <atomic>
#include <thread>

namespace braid::cuda {
namespace {

const SharedLibrary& nccl_library() {
  static const SharedLibrary library(fmt::format("libnccl.so.{}", NCCL_MAJOR));
  return library;
}

#define BRAID_NCCL(name) BRAID_SYMBOL(nccl_library(), name)

void check_nccl(ncclResult_t result, std::string_view action) {
  if (result == ncclSuccess) return;
  fail<RunError>("NCCL cannot {}: {}", action, BRAID_NCCL(ncclGetErrorString)(result));
}

}  // namespace

struct Nccl::Parts {
  explicit Parts(int gpu) : context(gpu) {}
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;

  ~Parts() {
    if (communicator != nullptr && !is_aborted) destroy(communicator);
  }

  void issue(const void* own, void* mean, const TensorType& type, cudaStream_t stream) const {
    if (is_aborted) fail<RunError>("the ranks have lost touch with each other");
    const ncclDataType_t element = type.dtype == DType::Float64 ? ncclFloat64 : ncclFloat32;
    check_nccl(BRAID_NCCL(ncclAllReduce)(own, mean, element_count(type.shape), element, ncclAvg,
                                         communicator, stream),
               "start an all-reduce");
  }

  /// NCCL connects ranks when a size first needs it, and then waits for them on the host. That
  /// must not happen in a oneTBB task.
  void warm_up(const TensorType& type) const {
    const Context::Scope scope(context);
    const DeviceMemory memory = allocate_device(type.bytes());
    const Stream stream;
    stream.clear(memory.get(), type.bytes());
    issue(memory.get(), memory.get(), type, stream.get());
    stream.synchronize();
  }

  Context context;
  decltype(&ncclCommDestroy) destroy = BRAID_NCCL(ncclCommDestroy);
  ncclComm_t communicator = nullptr;
  std::atomic<bool> is_aborted = false;
};

Nccl::Nccl(int gpu, int rank, int ranks, const Broadcast& broadcast)
    : parts_(std::make_shared<Parts>(gpu)) {
  const Context::Scope scope(parts_->context);
  ncclUniqueId id{};
  if (rank == 0) check_nccl(BRAID_NCCL(ncclGetUniqueId)(&id), "name a communicator");
  broadcast(std::as_writable_bytes(std::span(&id, 1)));
  ncclComm_t communicator = nullptr;
  check_nccl(BRAID_NCCL(ncclCommInitRank)(&communicator, ranks, id, rank),
             "join the other ranks, each on a GPU of its own");
  parts_->communicator = communicator;
}

InstructionId Nccl::mean_into(const Value& mean, const Value& own) const {
  constexpr double latency_us = 10;
  constexpr double link_bytes_per_us = 1e5;
  const TensorType type = own.view().type();
  parts_->warm_up(type);
  Work work{.name = "all_reduce",
            .reads = {own},
            .writes = {mean},
            .cost_us = latency_us + static_cast<double>(type.bytes()) / link_bytes_per_us};
  return callback(own.builder(), std::move(work), [parts = parts_, type](const Call& call) {
    parts->issue(call.read<void>(0), call.write<void>(0), type, call.stream());
  });
}

void Nccl::check() const {
  if (parts_->is_aborted) return;
  ncclResult_t state = ncclSuccess;
  check_nccl(BRAID_NCCL(ncclCommGetAsyncError)(parts_->communicator, &state), "report its state");
  if (state != ncclInProgress) check_nccl(state, "reach another rank");
}

void Nccl::abort() const {
  if (parts_->is_aborted.exchange(true)) return;
  // The call stops the kernels at once, but returns only when no graph holds the communicator.
  std::thread(BRAID_NCCL(ncclCommAbort), parts_->communicator).detach();
}

}  // namespace braid::cuda
