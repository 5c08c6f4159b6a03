#include "support/hostile_device.h"

#include <braid/cpu/device.h>
#include <braid/ir/error.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "support/access_watcher.h"

namespace braid::testing {
namespace {

using namespace scheduler;

struct HostileKernel : Kernel {
  std::shared_ptr<const Kernel> real;
  Instruction instruction;
};

/// What the last record left in it. Like CUDA's, it holds nothing at first, and stale work later.
/// A graph may outlive the events and streams that it was captured from, so no call refers to them.
struct HostileEvent : Event {
  std::shared_ptr<VectorClock> clock = std::make_shared<VectorClock>();
};

/// A stream's call, to be made on a queue that is not always the stream's own.
using Call = std::function<void(std::size_t queue)>;
using CapturedCalls = std::vector<std::pair<std::size_t, Call>>;

/// The queues of all streams, and the adversary that chooses among them.
class Machine {
 public:
  explicit Machine(std::uint64_t seed) : random_(seed) {}

  std::size_t add_queue() {
    watcher.forget_run();
    queues_.push_back({.eagerness = random_() % 8});
    return queues_.size() - 1;
  }

  VectorClock& clock_of(std::size_t stream) { return queues_[stream].clock; }

  Moment enqueue(std::size_t stream, std::function<void(const Moment&)> action) {
    ++clock_of(stream)[stream];
    Moment moment{stream, clock_of(stream)};
    queues_[stream].work.push_back({moment, std::move(action)});
    if (random_() % 4 == 0) run_one();
    return moment;
  }

  /// For work that touches memory.
  void enqueue_access(std::size_t stream, std::function<void(const Moment&)> action) {
    ++unfinished_accesses;
    enqueue(stream, [this, action = std::move(action)](const Moment& moment) {
      action(moment);
      --unfinished_accesses;
    });
  }

  Moment mark(std::size_t stream) {
    return enqueue(stream, [](const Moment&) {});
  }

  void run_until_drained(std::size_t stream) {
    while (!queues_[stream].work.empty()) run_one();
  }

  /// A stream that starves never says that it has drained.
  bool poll(std::size_t stream) {
    run_one();
    const Queue& queue = queues_[stream];
    return queue.eagerness > 0 && std::ranges::all_of(queue.clock, [&](const auto& needed) {
             return queues_[needed.first].done >= needed.second;
           });
  }

  /// Work that a broken plan never waited for may refer to memory that has gone.
  void abandon(std::size_t stream) {
    queues_[stream].done += queues_[stream].work.size();
    queues_[stream].work.clear();
  }

  [[nodiscard]] bool has_work() const {
    return std::ranges::any_of(queues_, [](const Queue& queue) { return !queue.work.empty(); });
  }

  std::mutex mutex;
  AccessWatcher watcher;
  std::shared_ptr<Device> cpu = cpu::make_device();
  std::unique_ptr<Stream> cpu_stream = cpu->create_stream(0);
  CapturedCalls* capture = nullptr;
  std::size_t unfinished_accesses = 0;
  int launches_until_failure = 0;
  bool is_broken = false;

 private:
  struct Work {
    Moment moment;
    std::function<void(const Moment&)> action;
  };

  struct Queue {
    std::uint64_t eagerness;  ///< Some streams race ahead, and some starve.
    VectorClock clock;
    std::deque<Work> work;
    std::uint64_t done = 0;
  };

  void run_one() {
    Queue* chosen = nullptr;
    std::uint64_t best = 0;
    for (Queue& queue : queues_) {
      if (queue.work.empty()) continue;
      const Moment& next = queue.work.front().moment;
      const bool is_ready = std::ranges::all_of(next.clock, [&](const auto& needed) {
        return needed.first == next.stream || queues_[needed.first].done >= needed.second;
      });
      const std::uint64_t bid = 1 + queue.eagerness + random_() % 4;
      if (is_ready && bid > best) std::tie(chosen, best) = std::pair(&queue, bid);
    }
    if (chosen == nullptr) return;
    const Work work = std::move(chosen->work.front());
    chosen->work.pop_front();
    work.action(work.moment);
    ++chosen->done;
  }

  std::mt19937_64 random_;
  std::deque<Queue> queues_;
};

class HostileStream final : public Stream {
 public:
  explicit HostileStream(Machine& machine) : machine_(machine), id_(machine.add_queue()) {}

  /// Another way to submit to the queue of `owner`.
  explicit HostileStream(const HostileStream* owner)
      : machine_(owner->machine_), id_(owner->id_), is_borrowed_(true) {}

  ~HostileStream() override {
    reporters_.clear();
    const std::scoped_lock lock(machine_.mutex);
    if (!is_borrowed_) machine_.abandon(id_);
  }

  [[nodiscard]] static std::size_t queue_of(const Stream& stream) {
    return static_cast<const HostileStream&>(stream).id_;
  }

  void launch(const Kernel& kernel, const Arguments& arguments) override {
    submit([&machine = machine_, &lowered = static_cast<const HostileKernel&>(kernel),
            arguments](std::size_t queue) {
      if (machine.launches_until_failure > 0 && --machine.launches_until_failure == 0) {
        throw RunError("the device refused the launch");
      }
      machine.enqueue_access(queue, [&machine, &lowered, arguments](const Moment& moment) {
        machine.watcher.observe(moment, lowered.instruction, arguments, lowered.scratch_bytes);
        machine.cpu_stream->launch(*lowered.real, arguments);
        if (lowered.scratch_bytes > 0) std::memset(arguments.scratch, 0xff, lowered.scratch_bytes);
      });
    });
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    submit([=, &machine = machine_](std::size_t queue) {
      machine.enqueue_access(queue, [=](const Moment&) { std::memcpy(to, from, bytes); });
    });
  }

  void clear(std::byte* memory, std::size_t bytes) override {
    submit([=, &machine = machine_](std::size_t queue) {
      machine.enqueue_access(queue, [=](const Moment&) { std::memset(memory, 0, bytes); });
    });
  }

  void record(Event& event) override {
    submit([&machine = machine_, clock = static_cast<HostileEvent&>(event).clock](
               std::size_t queue) { *clock = machine.mark(queue).clock; });
  }

  void wait(const Event& event) override {
    submit([&machine = machine_,
            clock = static_cast<const HostileEvent&>(event).clock](std::size_t queue) {
      for (const auto& [stream, count] : *clock) {
        std::uint64_t& known = machine.clock_of(queue)[stream];
        known = std::max(known, count);
      }
    });
  }

  void add_conditional(const Conditional& conditional, Stream& inner) override;

  void when_done(std::function<void(std::exception_ptr)> done) override {
    submit([&](std::size_t queue) {
      machine_.mark(queue);
      reporters_.emplace_back([this, done = std::move(done)] {
        std::unique_lock lock(machine_.mutex);
        machine_.run_until_drained(id_);
        // No copy of the error may outlive the call: copies share a count inside libstdc++, which
        // ThreadSanitizer cannot see.
        std::exception_ptr error;
        if (machine_.is_broken) error = std::make_exception_ptr(RunError("the device broke down"));
        lock.unlock();
        done(std::move(error));
      });
    });
  }

  bool has_drained() override {
    bool has_drained = false;
    submit([&](std::size_t queue) {
      if (machine_.is_broken) throw RunError("the device broke down");
      has_drained = machine_.poll(queue);
    });
    return has_drained;
  }

  void synchronize() override {
    submit([this](std::size_t queue) {
      const Moment end = machine_.mark(queue);
      machine_.run_until_drained(queue);
      machine_.watcher.end_run(end, machine_.has_work());
    });
  }

 private:
  void submit(const Call& call) {
    const bool is_shared = submitters_++ > 0;
    std::this_thread::yield();  // Gives a second submitter time to show itself.
    const std::scoped_lock lock(machine_.mutex);
    --submitters_;
    if (is_shared) machine_.watcher.reports.emplace_back("a stream has two submitters at once");
    if (machine_.capture == nullptr) return call(id_);
    machine_.capture->emplace_back(id_, call);
  }

  Machine& machine_;
  std::size_t id_;
  bool is_borrowed_ = false;
  std::atomic<int> submitters_ = 0;
  std::vector<std::jthread> reporters_;
};

struct HostileGraph final : Graph {
  HostileGraph(Machine& owner, const Stream& captured)
      : machine(owner), origin(HostileStream::queue_of(captured)) {}

  /// `stream` takes the place of the origin, and queues of the graph's own that of the others. So
  /// the captured streams know nothing of this run.
  void launch(Stream& stream) override {
    const std::scoped_lock lock(machine.mutex);
    replay(HostileStream::queue_of(stream));
  }

  void replay(std::size_t in_place_of_origin) const {
    for (const auto& [queue, call] : calls)
      call(queue == origin ? in_place_of_origin : side_queues.at(queue));
  }

  void add_side_queues() {
    const std::scoped_lock lock(machine.mutex);
    for (const auto& [queue, call] : calls) {
      if (queue != origin && !side_queues.contains(queue)) side_queues[queue] = machine.add_queue();
    }
  }

  /// As when a stream goes.
  ~HostileGraph() override {
    const std::scoped_lock lock(machine.mutex);
    for (const auto& [captured, queue] : side_queues) machine.run_until_drained(queue);
  }

  Machine& machine;
  std::size_t origin;
  CapturedCalls calls;
  std::map<std::size_t, std::size_t> side_queues;
};

/// The other queues go on as they like while this one works its way to the condition.
void HostileStream::add_conditional(const Conditional& conditional, Stream& inner) {
  std::vector<std::shared_ptr<HostileGraph>> bodies;
  CapturedCalls* outer = machine_.capture;
  for (const Conditional::Body& submit_body : conditional.bodies) {
    machine_.capture = &bodies.emplace_back(std::make_shared<HostileGraph>(machine_, inner))->calls;
    submit_body();
    bodies.back()->add_side_queues();
  }
  machine_.capture = outer;
  submit([&machine = machine_, bodies, flag = conditional.flag](std::size_t queue) {
    const auto holds = [&] {
      machine.mark(queue);
      machine.run_until_drained(queue);
      return *flag != std::byte{0};
    };
    if (bodies.size() == 2) return bodies[holds() ? 0 : 1]->replay(queue);
    while (holds()) bodies[0]->replay(queue);
  });
}

class Adversary final : public HostileDevice {
 public:
  explicit Adversary(std::uint64_t seed) : machine_(seed), seed_(seed) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }

  /// Costs and scratch are made up, so that plans differ from seed to seed.
  std::shared_ptr<const Kernel> lower(const Instruction& instruction,
                                      const KernelOptions& options) override {
    auto kernel = std::make_shared<HostileKernel>();
    kernel->real = machine_.cpu->lower(instruction, options);
    kernel->instruction = instruction;
    static_cast<Kernel&>(*kernel) = *kernel->real;
    std::mt19937_64 random(seed_ + std::hash<std::string>()(instruction.name));
    kernel->cost_us = static_cast<double>(1 + random() % 20);
    if (random() % 3 == 0) kernel->scratch_bytes += random() % 700;
    return kernel;
  }

  Buffer allocate(std::size_t bytes, Memory memory) override {
    Buffer buffer = machine_.cpu->allocate(bytes, memory);
    std::memset(buffer.get(), 0xff, bytes);  // NaN in every floating type.
    return buffer;
  }

  [[nodiscard]] bool can_reach(const std::byte* /*pointer*/) const override { return true; }

  std::unique_ptr<Stream> create_stream(int /*priority_level*/) override {
    const std::scoped_lock lock(machine_.mutex);
    return std::make_unique<HostileStream>(machine_);
  }

  std::unique_ptr<Stream> borrow_stream(void* handle) override {
    return std::make_unique<HostileStream>(
        static_cast<HostileStream*>(static_cast<Stream*>(handle)));
  }

  std::unique_ptr<Event> create_event() override { return std::make_unique<HostileEvent>(); }

  std::unique_ptr<Graph> capture(Stream& origin, const std::function<void()>& submit) override {
    auto graph = std::make_unique<HostileGraph>(machine_, origin);
    machine_.capture = &graph->calls;
    try {
      submit();
    } catch (...) {
      machine_.capture = nullptr;
      throw;
    }
    machine_.capture = nullptr;
    graph->add_side_queues();
    return graph;
  }

  void watch_explicit_edges(const Program& program) override {
    machine_.watcher.watch_explicit_edges(program);
  }

  void fail_launch(int count) override { machine_.launches_until_failure = count; }
  void break_down() override { machine_.is_broken = true; }

  [[nodiscard]] bool is_idle() override {
    const std::scoped_lock lock(machine_.mutex);
    return machine_.unfinished_accesses == 0;
  }

  std::vector<std::string> take_reports() override {
    const std::scoped_lock lock(machine_.mutex);
    return std::exchange(machine_.watcher.reports, {});
  }

 private:
  Machine machine_;
  std::uint64_t seed_;
  DeviceInfo info_{
      .name = "hostile", .description = "the hostile test device", .overheads = {.wait_us = 1}};
};

}  // namespace

std::shared_ptr<HostileDevice> HostileDevice::create(std::uint64_t seed) {
  return std::make_shared<Adversary>(seed);
}

}  // namespace braid::testing
