#include <braid/cuda/runtime/completion.h>
#include <braid/ir/require.h>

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

std::future<void> CompletionWatcher::when_drained(StreamView stream) {
  const auto promise = std::make_shared<std::promise<void>>();
  std::future<void> future = promise->get_future();
  try {
    const Context::Scope scope(context_);
    if (stream.is_capturing()) fail<RunError>("cannot wait for a stream that is capturing");
    const std::shared_ptr<Event> event = take_spare_event();
    stream.record(*event);
    watch(*event, [this, event, promise](const std::exception_ptr& failure) {
      if (failure) return promise->set_exception(failure);
      const std::scoped_lock lock(mutex_);
      spare_events_.push_back(event);
      promise->set_value();
    });
  } catch (const RunError&) {
    promise->set_exception(std::current_exception());
  }
  return future;
}

std::shared_ptr<Event> CompletionWatcher::take_spare_event() {
  if (const std::scoped_lock lock(mutex_); !spare_events_.empty()) {
    std::shared_ptr<Event> event = std::move(spare_events_.back());
    spare_events_.pop_back();
    return event;
  }
  return std::make_shared<Event>();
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
