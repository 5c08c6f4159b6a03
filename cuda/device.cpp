#include <braid/cuda/callers_graphs.h>
#include <braid/cuda/cards.h>
#include <braid/cuda/conditionals.h>
#include <braid/cuda/device.h>
#include <braid/cuda/gpu_jit_context.h>
#include <braid/cuda/graph_root.h>
#include <braid/cuda/kernel_trials.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/completion.h>
#include <braid/cuda/runtime/graph.h>
#include <braid/cuda/runtime/memory.h>
#include <braid/cuda/runtime/shared_library.h>
#include <braid/cuda/stream_context_pool.h>
#include <braid/ir/operator.h>
#include <braid/ir/precision.h>
#include <braid/ir/require.h>
#include <braid/scheduler/device/capture_error.h>

#include <map>
#include <mutex>

namespace braid::cuda {
namespace {

scheduler::KernelOptions options_of(const Instruction& instruction,
                                    scheduler::KernelOptions options) {
  options.allow_tf32 = options.allow_tf32 && !has_full_precision(instruction);
  return options;
}

struct GpuEvent final : scheduler::Event {
  cuda::Event event;
};

/// Any thread may drive it, so each call selects the GPU anew.
class GpuStream final : public scheduler::CapturableStream {
 public:
  GpuStream(const Context& context, CompletionWatcher& watcher, const Conditionals& conditionals,
            std::shared_ptr<StreamContext> stream_context)
      : context_(context),
        watcher_(watcher),
        view_(stream_context->stream().get()),
        stream_context_(std::move(stream_context)),
        conditionals_(&conditionals) {}

  /// The caller's own, on which Braid launches no single kernel.
  GpuStream(const Context& context, CompletionWatcher& watcher, StreamView borrowed,
            CallersGraphs& callers_graphs)
      : context_(context), watcher_(watcher), view_(borrowed), callers_graphs_(&callers_graphs) {}

  [[nodiscard]] StreamView get() const { return view_; }

  void launch(const scheduler::Kernel& kernel, const Arguments& arguments) override {
    const Context::Scope scope(context_);
    static_cast<const Kernel&>(kernel).launch(*stream_context_, arguments);
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    const Context::Scope scope(context_);
    get().copy(to, from, bytes);
  }

  void clear(std::byte* memory, std::size_t bytes) override {
    const Context::Scope scope(context_);
    get().clear(memory, bytes);
  }

  void record(scheduler::Event& event) override {
    const Context::Scope scope(context_);
    refuse_callers_capture();
    if (root_ != nullptr) root_->add(get());
    get().record(static_cast<GpuEvent&>(event).event);
  }

  void wait(const scheduler::Event& event) override {
    const Context::Scope scope(context_);
    refuse_callers_capture();
    get().wait(static_cast<const GpuEvent&>(event).event);
  }

#if CUDART_VERSION >= 13000  // Earlier toolkits take other arguments, and keep the edge.
  void start_afresh() override {
    const Context::Scope scope(context_);
    check(cudaStreamUpdateCaptureDependencies(get().get(), nullptr, nullptr, 0,
                                              cudaStreamSetCaptureDependencies),
          "drop a captured dependency");
  }
#endif

  void add_conditional(const scheduler::Conditional& conditional,
                       scheduler::Stream& inner) override {
    const Context::Scope scope(context_);
    conditionals_->add(conditional, get(), static_cast<GpuStream&>(inner).get());
  }

  void when_done(std::function<void(std::exception_ptr)> done) override {
    const Context::Scope scope(context_);
    get().record(drained_);
    watcher_.watch(drained_, std::move(done));
  }

  bool has_drained() override {
    const Context::Scope scope(context_);
    const cudaError_t status = cudaStreamQuery(get().get());
    if (status != cudaErrorNotReady) check(status, "finish its work");
    return status == cudaSuccess;
  }

  void synchronize() override {
    const Context::Scope scope(context_);
    get().synchronize();
  }

  /// The default stream cannot be captured.
  [[nodiscard]] bool is_capturing() const override {
    if (callers_graphs_ == nullptr || get().get() == nullptr) return false;
    const Context::Scope scope(context_);
    return get().is_capturing();
  }

  void add_to_capture(scheduler::Stream& origin, const Submit& submit) override {
    const Context::Scope scope(context_);
    callers_graphs_->add(get(), static_cast<GpuStream&>(origin).get(), submit);
  }

  /// Calls `submit` in a capture that began on this stream. If the first thing that it does here is
  /// to record an event for other streams, they all fork from `root`.
  void submit_behind(const GraphRoot& root, const std::function<void()>& submit) {
    root_ = &root;
    try {
      submit();
    } catch (...) {
      root_ = nullptr;
      throw;
    }
    root_ = nullptr;
  }

 private:
  void refuse_callers_capture() const {
    BRAID_REQUIRE(!is_capturing(), "only `run_on` can join a stream that is being captured");
  }

  const Context& context_;
  CompletionWatcher& watcher_;
  StreamView view_;
  std::shared_ptr<StreamContext> stream_context_;
  const Conditionals* conditionals_ = nullptr;
  CallersGraphs* callers_graphs_ = nullptr;
  const GraphRoot* root_ = nullptr;
  Event drained_;
};

/// Calls `capture` with `submit`. If all was issued and it fails even so, no one instruction is to
/// blame, but issuing them directly may still work.
template <class Capturing>
auto blaming_the_capture(const std::function<void()>& submit, Capturing capture) {
  bool is_issued = false;
  try {
    return capture([&] {
      submit();
      is_issued = true;
    });
  } catch (const RunError& error) {
    if (is_issued) throw scheduler::CaptureError(error.what());
    throw;
  }
}

class GpuGraph final : public scheduler::Graph {
 public:
  GpuGraph(const Context& context, CallersGraphs& callers_graphs, const GraphRoot& root,
           GpuStream& origin, const std::function<void()>& submit)
      : context_(context),
        callers_graphs_(callers_graphs),
        root_(root),
        graph_(origin.get(), [&] { origin.submit_behind(root, submit); }) {}

  void launch(scheduler::Stream& stream) override {
    const Context::Scope scope(context_);
    graph_.launch(static_cast<GpuStream&>(stream).get());
    callers_graphs_.free_unused();  // Here, since a launch is never part of a capture.
  }

  bool update(scheduler::Stream& origin, const std::function<void()>& submit) override {
    const Context::Scope scope(context_);
    auto& stream = static_cast<GpuStream&>(origin);
    blaming_the_capture(submit, [&](const auto& issue) {
      return graph_.update(stream.get(), [&] { stream.submit_behind(root_, issue); });
    });
    return true;
  }

 private:
  const Context& context_;
  CallersGraphs& callers_graphs_;
  const GraphRoot& root_;
  cuda::Graph graph_;
};

cudaDeviceProp properties_of(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe the GPU");
  return properties;
}

/// A card that stands in for an older one keeps its costs and its tuning apart.
std::string describe_gpu(int index, const Card& card) {
  std::string name = properties_of(index).name;
  if (card.architecture == card.hardware_architecture) return name;
  return fmt::format("{} as {}", name, capability_of(card.architecture));
}

/// Fitted to schedules that were timed on an H200. The host's part is the same for any card.
scheduler::Overheads overheads_of(const Card& card) {
  return {.wait_us = card.on_chip_us(0.9),
          .run_us = 6.8,
          .launch_us = 3,
          .event_us = 1,
          .node_us = card.on_chip_us(0.2)};
}

scheduler::Peaks peaks_of(const Card& card) {
  const double cycles_per_us = card.cycles_per_us * card.multiprocessors;
  const double half = card.operations_per_cycle() * cycles_per_us;
  const double scalar = 256 * cycles_per_us;
  return {.bytes_per_us = card.bytes_per_us,
          .cache_bytes = card.cache_bytes,
          .half_operations_per_us = half,
          .tf32_operations_per_us = half / 2,
          .float32_operations_per_us = std::max(half / 2 / 3, scalar),  // As three TF32 products.
          .empty_kernel_us = card.on_chip_us(card.has_early_launch() ? 0.68 : 1.17)};
}

class Gpu final : public scheduler::Device {
 public:
  explicit Gpu(int index)
      : context_(index),
        jit_(context_),
        watcher_(context_),
        info_{.name = fmt::format("cuda:{}", index),
              .description = describe_gpu(index, jit_.card()),
              .default_streams = 16,
              .default_threads = 8,
              .overheads = overheads_of(jit_.card()),
              .peaks = peaks_of(jit_.card())} {}

  [[nodiscard]] const scheduler::DeviceInfo& info() const override { return info_; }

  [[nodiscard]] bool runs_compound(const Instruction& instruction,
                                   const scheduler::KernelOptions& options) const override {
    return cuda::runs_compound(jit_.card(), instruction, options_of(instruction, options));
  }

  [[nodiscard]] bool takes_layout(const Instruction& product,
                                  const scheduler::KernelOptions& options) override {
    return cuda::takes_layout({jit_, product, options_of(product, options)});
  }

  [[nodiscard]] bool rounds_factor(const Instruction& instruction,
                                   const scheduler::KernelOptions& options) override {
    return cuda::rounds_factor({jit_, instruction, options_of(instruction, options)});
  }

  std::shared_ptr<const scheduler::Kernel> lower(const Instruction& instruction,
                                                 const scheduler::KernelOptions& options) override {
    const Context::Scope scope(context_);
    const Lowering lowering{jit_, instruction, options_of(instruction, options)};
    if (is_compound(instruction) && !runs_compound(instruction, options))
      fail<UnsupportedError>("{} has no kernel for it; compile the model for this GPU",
                             info_.description);
    return build_chosen(lowering);
  }

  [[nodiscard]] std::vector<std::string> worth_timing(
      const Instruction& instruction, const scheduler::KernelOptions& options) override {
    return cuda::worth_timing(
        candidates_for({jit_, instruction, options_of(instruction, options)}));
  }

  [[nodiscard]] double time_us(const scheduler::Kernel& kernel, const Instruction& instruction,
                               std::size_t copies) override {
    return time_kernel(static_cast<const Kernel&>(kernel), instruction, jit_, copies);
  }

  [[nodiscard]] std::string recall(const std::string& question) override {
    const std::string key = describe_machine() + question;
    const std::scoped_lock lock(answers_mutex_);
    std::string& answer = answers_[question];
    if (answer.empty()) answer = cache_.find(key).value_or("");
    return answer;
  }

  void remember(const std::string& question, const std::string& answer) override {
    cache_.store(describe_machine() + question, answer);
    const std::scoped_lock lock(answers_mutex_);
    answers_[question] = answer;
  }

  scheduler::Buffer allocate(std::size_t bytes, scheduler::Memory memory) override {
    const Context::Scope scope(context_);
    if (memory == scheduler::Memory::Host) return allocate_pinned(bytes);
    return allocate_device(bytes);
  }

  [[nodiscard]] bool can_reach(const std::byte* pointer) const override {
    const Context::Scope scope(context_);
    return is_reachable(pointer, context_.device());
  }

  std::unique_ptr<scheduler::Stream> create_stream(int priority_level) override {
    const Context::Scope scope(context_);
    const auto range = priority_range();
    const int priority =
        range.lowest + (range.highest - range.lowest) * priority_level / highest_priority_level;
    return std::make_unique<GpuStream>(context_, watcher_, conditionals_,
                                       stream_contexts_.borrow(priority));
  }

  std::unique_ptr<scheduler::Stream> borrow_stream(void* handle) override {
    const Context::Scope scope(context_);
    return std::make_unique<GpuStream>(
        context_, watcher_, StreamView(static_cast<cudaStream_t>(handle)), callers_graphs_);
  }

  std::unique_ptr<scheduler::Event> create_event() override {
    const Context::Scope scope(context_);
    return std::make_unique<GpuEvent>();
  }

  void prepare_conditionals() override { conditionals_.load(jit_); }

  std::unique_ptr<scheduler::Graph> capture(scheduler::Stream& origin,
                                            const std::function<void()>& submit) override {
    const Context::Scope scope(context_);
    graph_root_.load(jit_);
    return blaming_the_capture(submit, [&](const auto& issue) {
      return std::make_unique<GpuGraph>(context_, callers_graphs_, graph_root_,
                                        static_cast<GpuStream&>(origin), issue);
    });
  }

 private:
  /// The card, and every library whose version could change a choice. Asking loads them.
  [[nodiscard]] std::string describe_machine() const {
    return fmt::format("{}, cuBLASLt {}, cuDNN {}, {}", info_.description, blas_version(),
                       dnn_version(), jit_.compiler().identity());
  }

  Context context_;
  StreamContextPool stream_contexts_;
  GpuJitContext jit_;
  CompletionWatcher watcher_;
  CallersGraphs callers_graphs_;
  Conditionals conditionals_;
  GraphRoot graph_root_;
  scheduler::DeviceInfo info_;
  DiskCache cache_ = DiskCache::for_user();
  std::mutex answers_mutex_;
  std::map<std::string, std::string> answers_;  ///< They last even if the cache cannot be written.
};

}  // namespace

std::vector<std::string> describe_gpus() {
  if (!driver_library().is_available()) fail<RunError>("no NVIDIA driver is installed");
  int count = 0;
  check(cudaGetDeviceCount(&count), "find a GPU");
  if (count == 0) fail<RunError>("the NVIDIA driver sees no GPU");
  // CUDA puts the fastest first.
  const cudaDeviceProp first = properties_of(0);
  static_cast<void>(target_for(10 * first.major + first.minor));
  std::vector<std::string> descriptions;
  descriptions.reserve(count);
  for (int index = 0; index < count; ++index) descriptions.emplace_back(properties_of(index).name);
  return descriptions;
}

std::shared_ptr<scheduler::Device> open_gpu(int index) {
  static std::mutex mutex;
  // Never destroyed: at exit, the libraries may have shut down first.
  static auto& gpus = *new std::map<int, std::shared_ptr<Gpu>>();
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Gpu>& gpu = gpus[index];
  if (!gpu) gpu = std::make_shared<Gpu>(index);
  return gpu;
}

}  // namespace braid::cuda
