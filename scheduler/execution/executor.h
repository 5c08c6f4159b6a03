#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace braid::scheduler {

/// The threads behind a controller. It is an interface so that ThreadSanitizer, which cannot see
/// into oneTBB, can check the controller on plain threads.
class Executor {
 public:
  using Task = std::function<void()>;  ///< It neither throws nor waits for another task.

  virtual ~Executor() = default;

  /// Runs `first`, and helps with the tasks that follow from it until none is left.
  virtual void run(const Task& first) = 0;

  /// From a task: starts another.
  virtual void spawn(Task task) = 0;

  /// From a task: parks another in `slot`. `run` does not return until it has been resumed.
  virtual void park(std::size_t slot, Task task) = 0;

  /// From any thread: starts the task in `slot`.
  virtual void resume(std::size_t slot) = 0;
};

/// Uses at most `threads` threads, the caller's included.
[[nodiscard]] std::unique_ptr<Executor> make_tbb_executor(std::size_t threads, std::size_t slots);

}  // namespace braid::scheduler
