#include <braid/scheduler/execution/side_thread.h>

namespace braid::scheduler {

SideThread::SideThread(std::size_t capacity, std::function<void(std::size_t)> serve)
    : serve_(std::move(serve)) {
  jobs_.reserve(capacity);
}

void SideThread::post(std::size_t job) {
  const std::scoped_lock lock(mutex_);
  if (!thread_.joinable())
    thread_ = std::jthread([this](const std::stop_token& stop) { serve_until(stop); });
  jobs_.push_back(job);
  has_jobs_.notify_one();
}

void SideThread::serve_until(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_jobs_.wait(lock, stop, [this] { return !jobs_.empty(); })) {
    const std::size_t job = jobs_.front();
    jobs_.erase(jobs_.begin());
    lock.unlock();
    serve_(job);
    lock.lock();
  }
}

}  // namespace braid::scheduler
