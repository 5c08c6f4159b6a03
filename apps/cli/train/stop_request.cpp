#include "cli/train/stop_request.h"

#include <array>
#include <atomic>
#include <csignal>
#include <ctime>

namespace braid::apps {
namespace {

constexpr std::array signals = {SIGINT, SIGTERM};
std::array<struct sigaction, signals.size()> earlier_actions;
std::atomic<int> first_signal = 0;
std::atomic<long> first_arrival_ms = 0;

/// Some senders, such as `timeout`, deliver one request twice.
void note_signal(int number) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const long now_ms = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  if (first_signal == 0) {
    first_arrival_ms = now_ms;
    first_signal = number;
  } else if (now_ms - first_arrival_ms >= 1000) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

}  // namespace

StopRequest::StopRequest() {
  first_signal = 0;
  struct sigaction action {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < signals.size(); ++i)
    sigaction(signals[i], &action, &earlier_actions[i]);
}

StopRequest::~StopRequest() {
  for (std::size_t i = 0; i < signals.size(); ++i)
    sigaction(signals[i], &earlier_actions[i], nullptr);
}

int StopRequest::signal() const { return first_signal; }

}  // namespace braid::apps
