#include <braid/ir/interrupt.h>
#include <braid/scheduler/execution/executor.h>

#include <tbb/global_control.h>
#include <tbb/task_arena.h>
#include <tbb/task_group.h>

#include <algorithm>
#include <mutex>
#include <vector>

namespace braid::scheduler {
namespace {

/// A task that obeys the interrupts of the thread that it works for, on whichever thread it runs.
struct ScopedTask {
  InterruptScope* scope;
  Executor::Task task;

  void operator()() const {
    const InterruptScopeGuard guard(scope);
    task();
  }
};

class TbbExecutor final : public Executor {
 public:
  TbbExecutor(std::size_t threads, std::size_t slots) : arena_(clamp(threads)), parked_(slots) {
    arena_.initialize();
  }

  /// A run can end while the thread that resumed its last task is still inside the arena's code.
  ~TbbExecutor() noexcept override { const std::scoped_lock wait_for_resumers(resuming_); }

  void run(const Task& first) override {
    scope_ = InterruptScope::current();
    arena_.execute([&] { group_.run_and_wait(first); });
  }

  void spawn(Task task) override { group_.run(ScopedTask{scope_, std::move(task)}); }

  void park(std::size_t slot, Task task) override {
    parked_[slot] = group_.defer(ScopedTask{scope_, std::move(task)});
  }

  void resume(std::size_t slot) override {
    const std::scoped_lock lock(resuming_);
    // The task may park another in this slot before `enqueue` has let go of its argument.
    tbb::task_handle task = std::move(parked_[slot]);
    arena_.enqueue(std::move(task));
  }

 private:
  /// A larger arena gets no more threads, only a warning on standard error.
  static int clamp(std::size_t threads) {
    using Control = tbb::global_control;
    return static_cast<int>(
        std::min(threads, Control::active_value(Control::max_allowed_parallelism)));
  }

  tbb::task_arena arena_;
  // Isolated, so that a run is not cancelled halfway along with a caller's own parallel loop.
  tbb::task_group_context context_{tbb::task_group_context::isolated};
  tbb::task_group group_{context_};
  std::vector<tbb::task_handle> parked_;
  std::mutex resuming_;
  InterruptScope* scope_ = nullptr;  ///< Of the run under way.
};

}  // namespace

std::unique_ptr<Executor> make_tbb_executor(std::size_t threads, std::size_t slots) {
  return std::make_unique<TbbExecutor>(threads, slots);
}

}  // namespace braid::scheduler
