#pragma once

#include <braid/ir/error.h>
#include <braid/ir/interrupt.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

namespace braid {

/// A thread must not wait for itself. Python runs its signal handlers in the middle of long work.
inline void refuse_if_own(std::thread::id holder) {
  if (holder == std::this_thread::get_id())
    throw RunError("a signal handler or callback cannot use the model whose call it is part of");
}

/// For a lock that is held during long work: the wait for it can be interrupted.
class InterruptibleMutex {
 public:
  void lock() {
    if (!mutex_.try_lock()) wait();
    holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  }

  void unlock() {
    holder_.store({}, std::memory_order_relaxed);
    mutex_.unlock();
  }

 private:
  void wait() {
    refuse_if_own(holder_.load(std::memory_order_relaxed));
    // On the system clock, since ThreadSanitizer does not see a timed lock on any other.
    while (!mutex_.try_lock_until(std::chrono::system_clock::now() + InterruptScope::period))
      check_interrupt();
  }

  std::timed_mutex mutex_;
  std::atomic<std::thread::id> holder_;
};

}  // namespace braid
