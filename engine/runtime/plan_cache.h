#pragma once

#include <braid/engine/model.h>
#include <braid/scheduler/device/device.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace braid {

/// A plan in a PlanCache. Whoever holds one lets go of it once it `is_dropped`.
struct CachedPlan {
  CachedPlan(Plan made, const void* model);

  const Plan plan;
  const void* const owner;
  const bool has_state;
  const bool takes_turns;       ///< Its runs see what earlier ones wrote.
  const std::size_t own_bytes;  ///< About what it takes on the host, without its constants.
  const std::size_t constant_bytes;
  std::atomic<std::size_t> instance_bytes = 0;  ///< Its frames and graphs, in all instances.
  std::atomic<std::uint64_t> last_used = 0;
  std::atomic<bool> is_dropped = false;
};

/// Owns the plans of one or more models, and drops the least recently used ones to stay within a
/// number of bytes. Each model keeps its latest plan whatever the limit, and with it its weights,
/// which do not count. Any thread may use it.
class PlanCache {
 public:
  explicit PlanCache(std::optional<std::size_t> limit) : limit_(limit) {}

  /// The cache may be over its limit until `trim`.
  [[nodiscard]] std::shared_ptr<CachedPlan> add(Plan plan, const void* owner);
  void touch(CachedPlan& plan) { plan.last_used = ++clock_; }

  /// Whether it has dropped any plan.
  [[nodiscard]] bool trim();
  void drop_all_of(const void* owner);

  [[nodiscard]] CacheUsage usage() const;

 private:
  using Plans = std::vector<std::shared_ptr<CachedPlan>>;

  struct Totals {
    std::size_t bytes = 0;    ///< Of all plans, with their weights.
    std::size_t weights = 0;  ///< The constants of each model's largest plan.
  };

  [[nodiscard]] Totals totals() const;

  /// Marks it as dropped, and gives the bytes that it alone held.
  std::size_t release(CachedPlan& plan);
  void keep_kernels_of(const CachedPlan& plan);

  /// For the caller to destroy, outside the lock.
  [[nodiscard]] Plans take_dropped();

  const std::optional<std::size_t> limit_;
  std::atomic<std::uint64_t> clock_ = 0;
  mutable std::mutex mutex_;
  std::shared_ptr<scheduler::Device> device_;  ///< It must outlive `kernels_`.
  std::map<std::string, std::shared_ptr<const scheduler::Kernel>> kernels_;
  Plans plans_;
  std::unordered_map<const std::byte*, std::size_t> users_;  ///< Of each constant.
  std::size_t constant_bytes_ = 0;
  std::size_t compiled_ = 0;
};

}  // namespace braid
