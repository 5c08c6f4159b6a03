#include <braid/cuda/runtime/completion.h>

#include <algorithm>
#include <chrono>
#include <iterator>

namespace braid::cuda {

void CompletionWatcher::watch(const Event& event, Callback done) {
  const std::scoped_lock lock(mutex_);
  if (!thread_.joinable())
    thread_ = std::jthread([this](const std::stop_token& stop) { poll(stop); });
  arrivals_.push_back({&event, std::move(done)});
  has_arrivals_.notify_one();
}

void CompletionWatcher::poll(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds spin(200);
  constexpr std::chrono::microseconds nap(100);
  std::vector<Watch> watches;
  Clock::time_point last_arrival;
  while (!stop.stop_requested()) {
    {
      std::unique_lock lock(mutex_);
      const auto any_arrived = [&] { return !arrivals_.empty(); };
      if (watches.empty()) {
        has_arrivals_.wait(lock, stop, any_arrived);
      } else if (Clock::now() - last_arrival > spin) {
        has_arrivals_.wait_for(lock, stop, nap, any_arrived);
      }
      if (any_arrived()) last_arrival = Clock::now();
      std::ranges::move(arrivals_, std::back_inserter(watches));
      arrivals_.clear();
    }
    std::erase_if(watches, [&](const Watch& watch) { return report_if_over(watch); });
  }
}

bool CompletionWatcher::report_if_over(const Watch& watch) const {
  std::exception_ptr failure;
  try {
    const Context::Scope scope(context_);
    if (!watch.event->is_done()) return false;
  } catch (...) {
    failure = std::current_exception();
  }
  watch.done(failure);
  return true;
}

}  // namespace braid::cuda
