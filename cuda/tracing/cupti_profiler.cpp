#include <braid/cuda/tracing/cupti_profiler.h>
#include <braid/ir/require.h>

#ifdef BRAID_CUPTI_DIR

#include <braid/cuda/runtime/shared_library.h>
#include <braid/cuda/tracing/launch_ledger.h>

#include <cuda_runtime_api.h>
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_version.h>
#include <cxxabi.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace braid::cuda {
namespace {

using Clock = std::chrono::steady_clock;

const SharedLibrary& cupti_library() {
  static const std::string name = fmt::format("libcupti.so.{}", CUDA_VERSION / 1000);
  static const SharedLibrary usual(name);
  if (usual.is_available()) return usual;
  // Some toolkits keep it apart from their other libraries.
  static const SharedLibrary apart(BRAID_CUPTI_DIR "/" + name);
  return apart.is_available() ? apart : usual;
}

#define BRAID_CUPTI(name) BRAID_SYMBOL(cupti_library(), name)

void check_cupti(CUptiResult status, std::string_view action) {
  if (status == CUPTI_SUCCESS) return;
  if (status == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    fail<RunError>("cannot trace the GPU: another profiler or debugger is attached");
  const char* reason = "unknown error";
  BRAID_CUPTI(cuptiGetResultString)(status, &reason);
  fail<RunError>("cannot {}: {}", action, reason);
}

/// Before CUDA 12.6, a CUPTI that has been detached crashes on graphs when it is started again.
bool can_detach() {
  constexpr std::uint32_t of_cuda_12_6 = 24;
  std::uint32_t version = 0;
  check_cupti(BRAID_CUPTI(cuptiGetVersion)(&version), "find CUPTI's version");
  return version >= of_cuda_12_6;
}

/// The concurrent kind, because the plain one would make kernels take turns.
constexpr std::array activity_kinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                       CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET};

struct Record {
  std::string name;
  std::uint32_t call;
  std::uint64_t node;
  std::uint64_t start_ns;
  std::uint64_t end_ns;
};

std::string demangled(const char* symbol) {
  if (symbol == nullptr) return "kernel";
  if (!std::string_view(symbol).starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

template <class Activity>
Record record_of(const Activity& activity, std::string name) {
  return {std::move(name), activity.correlationId, activity.graphNodeId, activity.start,
          activity.end};
}

/// These are the layouts of CUDA 12.0. Later ones add fields at the end.
std::optional<Record> parse(const CUpti_Activity* activity) {
  switch (activity->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: {
      const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel9*>(activity);
      return record_of(*kernel, demangled(kernel->name));
    }
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return record_of(*reinterpret_cast<const CUpti_ActivityMemcpy5*>(activity), "memcpy");
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return record_of(*reinterpret_cast<const CUpti_ActivityMemset4*>(activity), "memset");
    default:
      return std::nullopt;
  }
}

/// Takes CUPTI's buffers, which may come from any thread and at any time, even during exit.
class Inbox {
 public:
  static Inbox& get() {
    static auto& inbox = *new Inbox();
    return inbox;
  }

  static void CUPTIAPI lend(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) {
    constexpr std::size_t buffer_bytes = 4 << 20;
    *buffer = static_cast<std::uint8_t*>(std::calloc(1, buffer_bytes));
    *bytes = *buffer == nullptr ? 0 : buffer_bytes;
    *most_records = 0;
  }

  static void CUPTIAPI receive(CUcontext /*context*/, std::uint32_t /*stream*/,
                               std::uint8_t* buffer, std::size_t /*bytes*/, std::size_t filled) {
    Inbox& inbox = get();
    const std::scoped_lock lock(inbox.mutex_);
    CUpti_Activity* activity = nullptr;
    while (BRAID_CUPTI(cuptiActivityGetNextRecord)(buffer, filled, &activity) == CUPTI_SUCCESS) {
      if (auto record = parse(activity)) inbox.records_.push_back(std::move(*record));
    }
    std::free(buffer);
  }

  std::vector<Record> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(records_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<Record> records_;
};

std::uint64_t id_of(CUgraphNode node) {
  std::uint64_t id = 0;
  BRAID_CUPTI(cuptiGetGraphNodeId)(node, &id);
  return id;
}

/// What this thread is launching, if anything.
thread_local std::optional<scheduler::Launched> launching;
thread_local bool is_detaching = false;

class CuptiProfiler final : public scheduler::Profiler {
 public:
  CuptiProfiler() {
    check_cupti(BRAID_CUPTI(cuptiSubscribe)(&subscriber_, &on_callback, this), "start CUPTI");
  }
  CuptiProfiler(const CuptiProfiler&) = delete;
  CuptiProfiler& operator=(const CuptiProfiler&) = delete;

  ~CuptiProfiler() override {
    for (const auto kind : activity_kinds) disable_(kind);
    flush_(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    Inbox::get().take();
    // Once attached, CUPTI slows every later launch. With other threads at work, it can be detached
    // only from the end of a CUDA call.
    is_detaching = can_detach_;
    int device = 0;
    cudaGetDevice(&device);
    if (std::exchange(is_detaching, false) || !can_detach_) unsubscribe_(subscriber_);
  }

  void enable() {
    for (const auto domain : {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API})
      check_cupti(BRAID_CUPTI(cuptiEnableDomain)(1, subscriber_, domain), "follow CUDA's calls");
    for (const auto event :
         {CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED}) {
      check_cupti(BRAID_CUPTI(cuptiEnableCallback)(1, subscriber_, CUPTI_CB_DOMAIN_RESOURCE, event),
                  "follow a graph's nodes");
    }
    check_cupti(BRAID_CUPTI(cuptiActivityRegisterCallbacks)(&Inbox::lend, &Inbox::receive),
                "take CUPTI's records");
    for (const auto kind : activity_kinds)
      check_cupti(BRAID_CUPTI(cuptiActivityEnable)(kind), "time the GPU's work");
  }

  void begin(scheduler::Launched what) override { launching.emplace(what); }
  void end(scheduler::Launched /*what*/) noexcept override { launching.reset(); }
  void start_run() override { ++runs_; }

  std::vector<std::vector<scheduler::DeviceActivity>> collect() override {
    check_cupti(flush_(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED), "fetch the GPU's times");
    std::size_t dropped = 0;
    BRAID_CUPTI(cuptiActivityGetNumDroppedRecords)(nullptr, 0, &dropped);
    if (dropped > 0) fail<RunError>("CUPTI lost {} records of the trace", dropped);

    const auto read_clock = BRAID_CUPTI(cuptiGetTimestamp);
    std::uint64_t now_ns = 0;
    check_cupti(read_clock(&now_ns), "read CUPTI's clock");
    const Clock::time_point now = Clock::now();
    const auto on_our_clock = [&](std::uint64_t ns) {
      return now + std::chrono::nanoseconds(static_cast<std::int64_t>(ns - now_ns));
    };

    std::vector<Record> records = Inbox::get().take();
    const std::scoped_lock lock(mutex_);
    std::vector<std::vector<scheduler::DeviceActivity>> runs(runs_);
    for (Record& record : records) {
      const auto cause = ledger_.cause_of(record.call, record.node);
      if (!cause) continue;
      if (record.start_ns == 0 || record.end_ns < record.start_ns)
        fail<RunError>("CUPTI could not time {}; the GPU may be short of memory", record.name);
      runs.at(cause->run)
          .push_back({cause->instruction, std::move(record.name), on_our_clock(record.start_ns),
                      on_our_clock(record.end_ns)});
    }
    return runs;
  }

 private:
  static void CUPTIAPI on_callback(void* self, CUpti_CallbackDomain domain, CUpti_CallbackId event,
                                   const void* data) {
    auto& profiler = *static_cast<CuptiProfiler*>(self);
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
      const void* graph = static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor;
      profiler.on_node(event, *static_cast<const CUpti_GraphData*>(graph));
    } else {
      profiler.on_call(*static_cast<const CUpti_CallbackData*>(data));
    }
  }

  void on_call(const CUpti_CallbackData& call) {
    if (call.callbackSite == CUPTI_API_EXIT && std::exchange(is_detaching, false)) {
      finalize_();
      return;
    }
    if (!launching || call.callbackSite != CUPTI_API_ENTER) return;
    const std::scoped_lock lock(mutex_);
    ledger_.note_call(call.correlationId, runs_ - 1, *launching);
  }

  void on_node(CUpti_CallbackId event, const CUpti_GraphData& graph) {
    if (event == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED) {
      const std::uint64_t original = id_of(graph.originalNode);
      const std::uint64_t clone = id_of(graph.node);
      const std::scoped_lock lock(mutex_);
      ledger_.note_clone(original, clone);
    } else if (const scheduler::Launched instruction = launching.value_or(std::nullopt)) {
      const std::uint64_t node = id_of(graph.node);
      const std::scoped_lock lock(mutex_);
      ledger_.note_node(node, *instruction);
    }
  }

  // Looked up first, since that can throw, which the destructor must not.
  decltype(&cuptiActivityDisable) disable_ = BRAID_CUPTI(cuptiActivityDisable);
  decltype(&cuptiActivityFlushAll) flush_ = BRAID_CUPTI(cuptiActivityFlushAll);
  decltype(&cuptiFinalize) finalize_ = BRAID_CUPTI(cuptiFinalize);
  decltype(&cuptiUnsubscribe) unsubscribe_ = BRAID_CUPTI(cuptiUnsubscribe);
  bool can_detach_ = can_detach();

  CUpti_SubscriberHandle subscriber_ = nullptr;
  std::atomic<std::size_t> runs_ = 0;
  std::mutex mutex_;
  LaunchLedger ledger_;
};

}  // namespace

std::unique_ptr<scheduler::Profiler> start_cupti_profiler() {
  auto profiler = std::make_unique<CuptiProfiler>();
  profiler->enable();
  return profiler;
}

}  // namespace braid::cuda

#else

std::unique_ptr<braid::scheduler::Profiler> braid::cuda::start_cupti_profiler() {
  fail<RunError>("cannot trace the GPU: this build of Braid found no CUPTI headers");
}

#endif
