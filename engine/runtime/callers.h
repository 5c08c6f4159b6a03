#pragma once

#include <braid/engine/runtime/graph_budget.h>
#include <braid/engine/runtime/instance_parts.h>
#include <braid/engine/runtime/plan_cache.h>
#include <braid/ir/error.h>
#include <braid/ir/interrupt.h>

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <unordered_map>

namespace braid {

/// What serves one call of a Model at a time: a workspace, and a runner in it for each plan.
class Caller {
 public:
  Caller() = default;
  explicit Caller(std::shared_ptr<scheduler::Workspace> workspace)
      : workspace_(std::move(workspace)) {}

  /// Null until it has had a plan.
  [[nodiscard]] scheduler::Workspace* workspace() const { return workspace_.get(); }

  [[nodiscard]] Instance::Parts& instance_for(const std::shared_ptr<CachedPlan>& plan,
                                              std::span<const CallerBuffer> inputs = {});

  /// Before a run of a plan that is one of many sizes, once it has an instance.
  void choose_graphs_for(CachedPlan& plan);

  /// Brings the plan's `instance_bytes` up to date, and says whether they have grown.
  [[nodiscard]] bool count_bytes_of(CachedPlan& plan);

  void free_dropped_plans();
  void forget_state();
  void synchronize();

  /// Calls `work`. If that fails while it, or an earlier run that is still under way, writes state,
  /// the state needs a reset: unless `work` is refused before it starts, or is interrupted, which
  /// undoes a run.
  template <class Work>
  void guarding_state(bool writes_state, Work&& work) {
    if (writes_state) require_intact();
    is_writing_state_ =
        writes_state || (is_writing_state_ && workspace_ && workspace_->has_enqueued_runs());
    try {
      work();
    } catch (const InputError&) {
      throw;
    } catch (const scheduler::InterruptedOnDevice&) {
      is_intact_ = is_intact_ && !(is_writing_state_ && has_fragile_state());
      throw;
    } catch (const Interrupted&) {
      throw;
    } catch (...) {
      is_intact_ = is_intact_ && !(is_writing_state_ && has_fragile_state());
      throw;
    }
  }

  [[nodiscard]] bool is_intact() const { return is_intact_; }
  void require_intact() const;
  void reset_state();

  /// Another, with a copy of the state.
  [[nodiscard]] Caller fork();

 private:
  struct Entry {
    Entry(std::shared_ptr<CachedPlan> cached, std::shared_ptr<scheduler::Workspace> workspace,
          std::span<const CallerBuffer> inputs)
        : plan(std::move(cached)), instance(plan->plan, std::move(workspace), inputs) {}

    std::shared_ptr<CachedPlan> plan;
    Instance::Parts instance;
    std::size_t counted_bytes = 0;
  };

  /// Any place in a random sequence is as good as another, and nothing reads the state of a check.
  [[nodiscard]] bool has_fragile_state() const;

  std::shared_ptr<scheduler::Workspace> workspace_;
  std::unordered_map<const CachedPlan*, Entry> entries_;
  GraphBudget graphs_;
  bool is_writing_state_ = false;
  bool is_intact_ = true;
};

/// Gives each call a Caller that no other has, and makes them only as calls overlap.
class CallerPool {
  struct Slot;

 public:
  /// The stream on which a call leaves its work, or nothing if it waits for that.
  using Stream = std::optional<CUstream_st*>;

  class Lease {
   public:
    Lease(CallerPool& pool, Slot& slot) : pool_(pool), slot_(slot) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { pool_.release(slot_); }

    Caller& operator*() const { return slot_.caller; }
    Caller* operator->() const { return &slot_.caller; }

   private:
    CallerPool& pool_;
    Slot& slot_;
  };

  explicit CallerPool(std::size_t most) : most_(most), slots_(1) {}

  /// The waits can be interrupted. The first Caller has the model's state.
  [[nodiscard]] Lease any(Stream stream);
  [[nodiscard]] Lease at(std::size_t index);
  [[nodiscard]] std::size_t size();

  /// At once in each Caller that is free, and in the others as their calls end.
  void free_dropped_plans();

 private:
  struct Slot {
    Caller caller;
    std::thread::id holder;
    std::thread::id last_thread;
    Stream last_stream;
    bool has_dropped_plans = false;

    [[nodiscard]] bool is_free() const { return holder == std::thread::id(); }
  };

  [[nodiscard]] Slot* choose(Stream stream);

  /// Waits until `find`, which is called under the lock, gives a slot.
  template <class Find>
  [[nodiscard]] Lease acquire(Find&& find);
  void release(Slot& slot);

  const std::size_t most_;
  std::mutex mutex_;
  std::condition_variable has_free_;
  std::deque<Slot> slots_;
};

}  // namespace braid
