#pragma once

#include <braid/scheduler/execution/execution_unit.h>
#include <braid/scheduler/execution/executor.h>
#include <braid/scheduler/execution/side_thread.h>
#include <braid/scheduler/execution/stream_set.h>

#include <atomic>
#include <exception>
#include <map>
#include <memory>
#include <span>
#include <vector>

namespace braid::scheduler {

/// Issues a schedule from several threads, through execution units that each own some streams. The
/// executor needs a slot for each stream, those of bodies included.
///
/// A stream stops at a gate before each wait, until that event has been recorded on the host, and
/// before each host task, until the device reports that the stream has drained. Both the stream and
/// what it needs arrive at the gate, and the second to arrive carries the stream on. So no task
/// ever blocks, and any schedule finishes on one thread. A BlockingTask goes to a side thread,
/// and its stream stops until that is done.
///
/// On the host, a stream that finds its gate shut first lingers there briefly, if no work is
/// waiting for its thread. So it stays with its cache, and its thread need not be woken again. On
/// other devices, a stream lingers likewise before a host task, and asks the device itself.
///
/// At a branch or a loop, a stream stops until the condition has reached the host, and then until
/// the chosen body has been issued. Each body has a controller of its own, on the same threads.
class Controller {
 public:
  Controller(const Schedule& schedule, StreamSet& streams, std::size_t units,
             std::shared_ptr<Executor> executor);

  /// Returns when all is issued, not when it has run. After a failure, it stops issuing and throws
  /// the first error. If the schedule launches stretches, there is a graph for each.
  void issue_all(const Frame& frame, std::span<const std::unique_ptr<Graph>> graphs = {});

 private:
  /// What a controller shares with those of its bodies.
  struct Run {
    std::atomic<int> spawned = 0, driven = 0;  ///< Units that wait for a thread, and that have one.
    std::atomic<int> parked = 0;               ///< Streams that another thread will resume.
    std::atomic<bool> has_failed = false;
    std::exception_ptr failure;
    std::size_t slots = 0;  ///< Of the executor, that have been given out.
  };

  /// With `outer`, for a body of its `command`.
  Controller(const Schedule& schedule, StreamSet& streams, std::size_t units,
             std::shared_ptr<Executor> executor, Controller* outer, std::size_t command);

  void start(const Frame& frame);
  void finish();
  [[nodiscard]] bool pass_decision(std::size_t command, Decision& decision);
  [[nodiscard]] ExecutionUnit& unit_of(std::size_t command);
  void post(std::size_t command);
  void drive(ExecutionUnit& unit);
  void advance(std::size_t command);
  [[nodiscard]] bool pass_gate(std::size_t command);
  void linger(std::size_t command) const;
  [[nodiscard]] bool drains_soon(std::size_t command);
  void park(std::size_t stream, std::size_t next);
  void await_completion(std::size_t command);
  void hand_over(std::size_t command);
  void issue_on_the_side(std::size_t command);
  void note_failure(std::exception_ptr error);

  const std::vector<Command>& commands_;
  StreamSet& streams_;
  std::vector<std::size_t> first_;                 ///< Each stream's first command.
  std::vector<std::size_t> next_;                  ///< The next command on the same stream.
  std::vector<std::vector<std::size_t>> waiters_;  ///< Each event's wait commands.
  std::vector<ExecutionUnit> units_;
  bool lingers_;
  Controller* outer_;
  std::size_t outer_command_;
  std::map<std::size_t, std::vector<std::unique_ptr<Controller>>> bodies_;  ///< By command.

  // The state of one run.
  const Frame* frame_ = nullptr;
  std::span<const std::unique_ptr<Graph>> graphs_;
  std::vector<std::atomic<int>> arrivals_;  ///< At each command's gate.
  std::shared_ptr<Run> run_;

  std::shared_ptr<Executor> executor_;
  std::size_t first_slot_;
  SideThread side_thread_;
};

}  // namespace braid::scheduler
