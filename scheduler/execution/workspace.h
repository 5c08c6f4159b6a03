#pragma once

#include <braid/ir/interrupt.h>
#include <braid/scheduler/device/device.h>
#include <braid/scheduler/execution/executor.h>
#include <braid/scheduler/execution/index_faults.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace braid::scheduler {

/// An interrupt has ended a run that was under way on a device, so its state may be half updated.
class InterruptedOnDevice : public Interrupted {};

/// What one caller's runs need of a device: streams, events, memory and state. Any number of plans
/// may take turns in it. That needs no new proof, because each run starts and ends on the origin
/// stream, and keeps nothing but its state. One thread uses it at a time.
class Workspace {
 public:
  /// The blocks of memory that each run may overwrite.
  enum class Region : std::uint8_t { Arena, InputsAndOutputs, HostTensors, Staging };

  struct State {
    Tensor tensor;
    Buffer memory;
  };

  /// By name and type.
  using States = std::map<std::pair<std::string, std::string>, State>;

  Workspace(std::shared_ptr<Device> device, int priority_level, bool is_shared = true);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  [[nodiscard]] const std::shared_ptr<Device>& device() const { return device_; }
  [[nodiscard]] bool is_shared() const { return is_shared_; }
  [[nodiscard]] int priority_level() const { return priority_level_; }

  /// Makes those that a schedule of this size needs, and that are not there yet.
  void add_streams_and_events(std::size_t streams, std::size_t events);

  /// Where a run starts and ends.
  [[nodiscard]] Stream& origin() const { return *streams_[0]; }
  [[nodiscard]] Stream& stream(std::size_t index) const { return *streams_[index]; }
  [[nodiscard]] Event& event(std::size_t index) const { return *events_[index]; }
  [[nodiscard]] std::shared_ptr<Executor> executor(std::size_t threads, std::size_t slots);

  /// The start of `region`, with room for `bytes`. To grow, it waits for all runs and moves, and
  /// `generation` then changes. It never has over a fifth more than was asked for.
  [[nodiscard]] std::byte* reserve(Region region, std::size_t bytes);
  [[nodiscard]] std::uint64_t generation() const { return generation_; }

  /// The memory of the state with this tensor's name and type, which all plans here share. Null
  /// until one of them sets it.
  [[nodiscard]] Buffer& state(const Tensor& tensor);
  [[nodiscard]] const States& states() const { return states_; }

  /// Null unless some state of that name is set.
  [[nodiscard]] const State* find_state(const std::string& name) const;

  /// Plans that come from now on start from their first values.
  void forget_state() { states_.clear(); }

  [[nodiscard]] IndexFaults& faults() { return faults_; }

  /// The caller's own stream, by its handle. Throws InputError if the device has no such thing.
  [[nodiscard]] Stream& caller_stream(void* handle);

  /// Joins that stream to the origin. Between calls it holds all runs that are not complete,
  /// asynchronous ones aside.
  [[nodiscard]] Event& caller_event() const { return *caller_event_; }

  /// Counts the runs on the caller's own memory.
  [[nodiscard]] std::uint64_t next_run() { return ++runs_; }

  /// Says that a run is under way whose outcome nobody will wait for.
  void note_enqueued_run() { has_enqueued_ = true; }
  [[nodiscard]] bool has_enqueued_runs() const { return has_enqueued_; }

  /// Waits for any such runs, and throws RunError if one has failed.
  void check_enqueued_runs();

  void note_asynchronous_run() { has_run_asynchronously_ = true; }
  [[nodiscard]] bool has_run_asynchronously() const { return has_run_asynchronously_; }

  /// The streams and events for the bodies of a plan's branch or loop, by its place among those.
  [[nodiscard]] Workspace& for_bodies(std::size_t index);

  /// For Conditional::stop. Once it has been asked for, `wait_for` can be interrupted.
  [[nodiscard]] const std::byte* stop_flag();

  /// Blocks until the work on `stream` has finished.
  void wait_for(Stream& stream);

  /// After an interrupt: ends the loops that the device is running, calls `wait` and waits for all
  /// streams. Then it throws InterruptedOnDevice.
  [[noreturn]] void stop_loops(const std::function<void()>& wait);

  /// After a failure: waits for what is left, which may never have joined the origin.
  void recover() noexcept;

 private:
  struct Block {
    Buffer memory;
    std::size_t bytes = 0;
  };

  void drain() const noexcept;

  std::shared_ptr<Device> device_;  ///< First, so that it outlives what it has made.
  int priority_level_;
  bool is_shared_;
  std::array<Block, 4> blocks_;
  std::uint64_t generation_ = 0;
  States states_;
  IndexFaults faults_;
  std::vector<std::unique_ptr<Stream>> streams_;
  std::vector<std::unique_ptr<Event>> events_;
  std::map<std::pair<std::size_t, std::size_t>, std::shared_ptr<Executor>> executors_;
  Workspace* outermost_ = this;
  std::vector<std::unique_ptr<Workspace>> for_bodies_;
  Buffer stop_flag_;
  void* caller_handle_ = nullptr;
  std::unique_ptr<Stream> caller_stream_;
  std::unique_ptr<Event> caller_event_;
  std::uint64_t runs_ = 0;
  bool has_enqueued_ = false;
  bool has_run_asynchronously_ = false;
};

}  // namespace braid::scheduler
