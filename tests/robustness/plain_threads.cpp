// Takes the place of scheduler/execution/tbb_executor.cpp and ir/parallel_for.cpp when linked,
// because ThreadSanitizer cannot see the order that an uninstrumented oneTBB gives its tasks.

#include <braid/ir/parallel_for.h>
#include <braid/scheduler/execution/executor.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace braid::scheduler {
namespace {

class PlainExecutor final : public Executor {
 public:
  PlainExecutor(std::size_t threads, std::size_t slots) : parked_(slots) {
    while (workers_.size() + 1 < threads)
      workers_.emplace_back([this] { work_until([this] { return is_closing_; }); });
  }

  ~PlainExecutor() override {
    change([this] { is_closing_ = true; });
  }

  void run(const Task& first) override {
    spawn(first);
    work_until([this] { return unfinished_ == 0; });
  }

  void spawn(Task task) override {
    change([&] {
      ++unfinished_;
      ready_.push_back(std::move(task));
    });
  }

  void park(std::size_t slot, Task task) override {
    // Outside the lock, as in the real executor: the controller must order this before `resume`.
    parked_[slot] = std::move(task);
    change([this] { ++unfinished_; });
  }

  void resume(std::size_t slot) override {
    Task task = std::move(parked_[slot]);
    change([&] { ready_.push_back(std::move(task)); });
  }

 private:
  void change(const std::function<void()>& action) {
    const std::scoped_lock lock(mutex_);
    action();
    changed_.notify_all();
  }

  void work_until(const std::function<bool()>& is_done) {
    while (const Task task = take_unless(is_done)) {
      task();
      change([this] { --unfinished_; });
    }
  }

  Task take_unless(const std::function<bool()>& is_done) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !ready_.empty() || is_done(); });
    if (ready_.empty()) return nullptr;
    Task task = std::move(ready_.front());
    ready_.pop_front();
    return task;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> ready_;
  std::vector<Task> parked_;
  std::size_t unfinished_ = 0;
  bool is_closing_ = false;
  std::vector<std::jthread> workers_;  ///< Last, so that they end first.
};

}  // namespace

std::unique_ptr<Executor> make_tbb_executor(std::size_t threads, std::size_t slots) {
  return std::make_unique<PlainExecutor>(threads, slots);
}

}  // namespace braid::scheduler

namespace braid {

void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body) {
  const auto every_other = [&](std::size_t first) {
    for (std::size_t index = first; index < count; index += 2) body(index);
  };
  std::future<void> odd = std::async(std::launch::async, every_other, 1);
  every_other(0);
  odd.get();
}

}  // namespace braid
