#pragma once

#include <braid/cuda/kernel.h>

#include <map>
#include <memory>
#include <mutex>

namespace braid::cuda {

/// Lanes go back here instead of being destroyed: destroying a library's handle can synchronise the
/// whole device, which would spoil another thread's capture.
class LanePool {
 public:
  /// In the current context. The pool must outlive the result.
  [[nodiscard]] std::shared_ptr<Lane> borrow(int priority) {
    std::unique_lock lock(mutex_);
    auto spare = idle_.extract(priority);
    lock.unlock();
    auto lane =
        spare ? std::move(spare.mapped()) : std::make_unique<Lane>(Stream::with_priority(priority));
    return {lane.release(), [this, priority](Lane* returned) {
              const std::scoped_lock held(mutex_);
              idle_.emplace(priority, returned);
            }};
  }

 private:
  std::mutex mutex_;
  std::multimap<int, std::unique_ptr<Lane>> idle_;
};

}  // namespace braid::cuda
