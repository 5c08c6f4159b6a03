#pragma once

#include <braid/cuda/runtime/context.h>
#include <braid/cuda/runtime/stream.h>

#include <condition_variable>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace braid::cuda {

/// One thread that reports on any number of events, and sleeps while there are none. It polls,
/// because a host function in the stream would never be called after a device fault.
class CompletionWatcher {
 public:
  using Callback = std::function<void(std::exception_ptr)>;

  explicit CompletionWatcher(const Context& context) : context_(context) {}

  /// Calls `done` on the watcher's thread when the work that `event` holds has finished, or with
  /// the error if it cannot. The event must stay as it is until then. `done` must not block.
  void watch(const Event& event, Callback done);

  /// Completes when the work now in `stream` has finished. Holds RunError if the device fails or
  /// the stream is capturing, and a broken promise if the watcher is destroyed first.
  [[nodiscard]] std::future<void> when_drained(StreamView stream);

 private:
  struct Watch {
    const Event* event;
    Callback done;
  };

  [[nodiscard]] std::shared_ptr<Event> take_spare_event();
  void poll(const std::stop_token& stop);
  [[nodiscard]] bool report_if_over(const Watch& watch) const;

  const Context& context_;
  std::mutex mutex_;
  std::condition_variable_any has_arrivals_;
  std::vector<Watch> arrivals_;
  std::vector<std::shared_ptr<Event>> spare_events_;
  std::jthread thread_;  ///< Started by the first watch.
};

}  // namespace braid::cuda
