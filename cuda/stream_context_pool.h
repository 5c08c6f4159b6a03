#pragma once

#include <braid/cuda/kernel.h>

#include <map>
#include <memory>
#include <mutex>

namespace braid::cuda {

/// Keeps stream contexts for reuse. They are not destroyed, because destroying a library's handle
/// can synchronise the whole device, which would spoil another thread's capture.
class StreamContextPool {
 public:
  /// In the current context. The pool must outlive the result.
  [[nodiscard]] std::shared_ptr<StreamContext> borrow(int priority) {
    std::unique_lock lock(mutex_);
    auto spare = idle_.extract(priority);
    lock.unlock();
    auto stream_context = spare ? std::move(spare.mapped())
                                : std::make_unique<StreamContext>(Stream::with_priority(priority));
    return {stream_context.release(), [this, priority](StreamContext* returned) {
              const std::scoped_lock held(mutex_);
              idle_.emplace(priority, returned);
            }};
  }

 private:
  std::mutex mutex_;
  std::multimap<int, std::unique_ptr<StreamContext>> idle_;
};

}  // namespace braid::cuda
