#include <braid/ir/interrupt.h>

#include <ctime>
#include <utility>

namespace braid {
namespace {

thread_local InterruptScope* current_scope = nullptr;

/// Good to a few milliseconds, and several times cheaper than the steady clock.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

InterruptScope::InterruptScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)), outer_(std::exchange(current_scope, this)) {}

InterruptScope::~InterruptScope() { current_scope = outer_; }

InterruptScope* InterruptScope::current() { return current_scope; }

bool InterruptScope::is_stopped() {
  if (is_stopped_ || std::this_thread::get_id() != thread_) return is_stopped_;
  const std::chrono::nanoseconds now = coarse_time();
  if (now < next_poll_) return false;
  // The first check only starts the wait, so that making a scope need not read the clock.
  if (next_poll_.count() > 0) {
    const InterruptScopeGuard no_scope(nullptr);  // The function may itself call Braid.
    is_stopped_ = should_stop_();
  }
  next_poll_ = coarse_time() + period;
  return is_stopped_;
}

InterruptScopeGuard::InterruptScopeGuard(InterruptScope* scope)
    : outer_(std::exchange(current_scope, scope)) {}

InterruptScopeGuard::~InterruptScopeGuard() { current_scope = outer_; }

void check_interrupt() {
  if (current_scope != nullptr && current_scope->is_stopped()) throw Interrupted();
}

}  // namespace braid
