#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace braid::scheduler {

/// The sole right to submit to some streams, and so to use their library handles. oneTBB does not
/// pin tasks to threads, so the right passes from thread to thread, but only one has it at a time.
class alignas(64) ExecutionUnit {
 public:
  void reserve(std::size_t streams) { ready_.reserve(streams); }

  /// Notes that one of its streams can go on from `command`. True if nobody is driving the unit,
  /// and the caller must see that someone does.
  [[nodiscard]] bool post(std::size_t command) {
    const std::scoped_lock lock(mutex_);
    ready_.push_back(command);
    std::ranges::push_heap(ready_, std::greater{});
    return !std::exchange(is_driven_, true);
  }

  /// Whether some command that comes before `end` is ready.
  [[nodiscard]] bool has_ready(std::size_t end) {
    const std::scoped_lock lock(mutex_);
    return !ready_.empty() && ready_.front() < end;
  }

  /// For the driver: the most urgent ready command. If there is none, the driver's turn is over.
  [[nodiscard]] std::optional<std::size_t> take() {
    const std::scoped_lock lock(mutex_);
    is_driven_ = !ready_.empty();
    if (!is_driven_) return std::nullopt;
    std::ranges::pop_heap(ready_, std::greater{});
    const std::size_t command = ready_.back();
    ready_.pop_back();
    return command;
  }

 private:
  std::mutex mutex_;
  std::vector<std::size_t> ready_;
  bool is_driven_ = false;
};

}  // namespace braid::scheduler
