#pragma once

#include <atomic>
#include <chrono>
#include <csignal>

namespace braid::apps {

/// While it lives, SIGINT and SIGTERM are noted instead of ending the process. A further one, after
/// a second or more, does end it. One may live at a time.
class StopRequest {
 public:
  StopRequest() {
    first_signal = 0;
    struct sigaction action {};
    action.sa_handler = note_signal;
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, &on_interrupt_);
    sigaction(SIGTERM, &action, &on_terminate_);
  }
  StopRequest(const StopRequest&) = delete;
  StopRequest& operator=(const StopRequest&) = delete;
  ~StopRequest() {
    sigaction(SIGINT, &on_interrupt_, nullptr);
    sigaction(SIGTERM, &on_terminate_, nullptr);
  }

  /// The signal that came, or 0.
  [[nodiscard]] int signal() const { return first_signal; }

 private:
  using Clock = std::chrono::steady_clock;

  /// Some senders, such as `timeout`, deliver one request twice.
  static void note_signal(int number) {
    if (first_signal == 0) {
      first_arrival = Clock::now();
      first_signal = number;
    } else if (Clock::now() - first_arrival.load() >= std::chrono::seconds(1)) {
      std::signal(number, SIG_DFL);
      std::raise(number);
    }
  }

  static inline std::atomic<int> first_signal;
  static inline std::atomic<Clock::time_point> first_arrival;
  struct sigaction on_interrupt_ {};
  struct sigaction on_terminate_ {};
};

}  // namespace braid::apps
