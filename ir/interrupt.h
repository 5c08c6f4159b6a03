#pragma once

// Stopping long work early, as for Ctrl-C.

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <thread>

namespace braid {

/// Thrown by work that was asked to stop. It is no `Error`, because nothing has gone wrong.
class Interrupted : public std::exception {
 public:
  [[nodiscard]] const char* what() const noexcept override { return "interrupted"; }
};

/// While it lives, long calls on this thread ask `should_stop` now and then, on this same thread.
/// Once it has said yes, they throw Interrupted. A call that is shorter than `period` never asks.
class InterruptScope {
 public:
  static constexpr std::chrono::milliseconds period{20};

  explicit InterruptScope(std::function<bool()> should_stop);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  /// The one that this thread's work obeys, or null.
  [[nodiscard]] static InterruptScope* current();

  /// Any thread may ask, but the others only learn what the scope's own thread has found.
  [[nodiscard]] bool is_stopped();

 private:
  std::function<bool()> should_stop_;
  InterruptScope* outer_;
  std::thread::id thread_ = std::this_thread::get_id();
  std::chrono::nanoseconds next_poll_{0};
  std::atomic<bool> is_stopped_ = false;
};

/// While it lives, this thread obeys `scope`, for whose thread it is working. With null, nothing
/// interrupts it.
class InterruptScopeGuard {
 public:
  explicit InterruptScopeGuard(InterruptScope* scope);
  InterruptScopeGuard(const InterruptScopeGuard&) = delete;
  InterruptScopeGuard& operator=(const InterruptScopeGuard&) = delete;
  ~InterruptScopeGuard();

 private:
  InterruptScope* outer_;
};

/// Throws Interrupted if this thread's work should stop. It takes a few nanoseconds.
void check_interrupt();

}  // namespace braid
