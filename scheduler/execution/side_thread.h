#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace braid::scheduler {

/// A thread outside oneTBB, which serves numbered jobs in the order of their arrival. It starts
/// with the first job, and sleeps while there is none.
class SideThread {
 public:
  /// `serve` must not throw. Posting allocates nothing while at most `capacity` jobs wait.
  SideThread(std::size_t capacity, std::function<void(std::size_t job)> serve);

  void post(std::size_t job);

 private:
  void serve_until(const std::stop_token& stop);

  std::function<void(std::size_t)> serve_;
  std::mutex mutex_;
  std::condition_variable_any has_jobs_;
  std::vector<std::size_t> jobs_;
  std::jthread thread_;
};

}  // namespace braid::scheduler
