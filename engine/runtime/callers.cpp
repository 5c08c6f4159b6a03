#include <braid/engine/runtime/callers.h>
#include <braid/ir/compose/random.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/onnx/import.h>
#include <braid/ir/require.h>
#include <braid/scheduler/execution/state.h>

#include <algorithm>
#include <chrono>
#include <utility>

namespace braid {

Instance::Parts& Caller::instance_for(const std::shared_ptr<CachedPlan>& plan,
                                      std::span<const CallerBuffer> inputs) {
  if (!workspace_) workspace_ = workspace_for(plan->plan, true);
  auto entry = entries_.find(plan.get());
  if (entry != entries_.end()) return entry->second.instance;
  // Making an instance may wait for earlier runs, and so be the first to hear of their failure.
  guarding_state(false,
                 [&] { entry = entries_.try_emplace(plan.get(), plan, workspace_, inputs).first; });
  return entry->second.instance;
}

void Caller::choose_graphs_for(CachedPlan& plan) {
  const auto [is_whole, shortened] =
      graphs_.note_run(&plan, plan.plan.program().instructions.size());
  for (const GraphBudget::Id id : shortened) {
    Entry& idle = entries_.at(static_cast<const CachedPlan*>(id));
    idle.instance.runner.shorten_graphs(true);
    static_cast<void>(count_bytes_of(*idle.plan));
  }
  entries_.at(&plan).instance.runner.shorten_graphs(!is_whole);
}

bool Caller::count_bytes_of(CachedPlan& plan) {
  Entry& entry = entries_.at(&plan);
  const std::size_t bytes = entry.instance.runner.bytes();
  const std::size_t earlier = std::exchange(entry.counted_bytes, bytes);
  if (bytes != earlier) plan.instance_bytes += bytes - earlier;  // It wraps to a difference.
  return bytes > earlier;
}

void Caller::free_dropped_plans() {
  std::erase_if(entries_, [&](const auto& entry) {
    const bool is_dropped = entry.first->is_dropped;
    if (is_dropped) graphs_.forget(entry.first);
    return is_dropped;
  });
}

void Caller::forget_state() {
  if (workspace_) workspace_->forget_state();
  is_intact_ = true;
}

void Caller::synchronize() {
  if (workspace_) guarding_state(false, [&] { workspace_->check_enqueued_runs(); });
}

bool Caller::has_fragile_state() const {
  return workspace_ && std::ranges::any_of(workspace_->states(), [](const auto& entry) {
           const std::string& name = entry.second.tensor.name;
           return !name.starts_with(compose::random_state_prefix) &&
                  !name.starts_with(onnx_import::check_state_name(""));
         });
}

void Caller::require_intact() const {
  if (!is_intact_)
    fail<RunError>("an earlier call failed while it changed the state, so reset the model");
}

void Caller::reset_state() {
  is_intact_ = true;
  if (workspace_) guarding_state(true, [&] { scheduler::reset_state(*workspace_); });
}

Caller Caller::fork() {
  require_intact();
  synchronize();
  return workspace_ ? Caller(scheduler::copy_state(*workspace_)) : Caller();
}

template <class Find>
CallerPool::Lease CallerPool::acquire(Find&& find) {
  std::unique_lock lock(mutex_);
  Slot* slot = nullptr;
  while ((slot = find()) == nullptr) {
    for (const Slot& each : slots_) refuse_if_own(each.holder);
    // On the system clock, since ThreadSanitizer does not see a timed wait on any other.
    has_free_.wait_until(lock, std::chrono::system_clock::now() + InterruptScope::period);
    lock.unlock();
    check_interrupt();
    lock.lock();
  }
  slot->holder = std::this_thread::get_id();
  return {*this, *slot};
}

CallerPool::Lease CallerPool::any(Stream stream) {
  return acquire([&] {
    Slot* slot = choose(stream);
    if (slot != nullptr) {
      slot->last_thread = std::this_thread::get_id();
      slot->last_stream = stream;
    }
    return slot;
  });
}

CallerPool::Lease CallerPool::at(std::size_t index) {
  return acquire([&] { return slots_[index].is_free() ? &slots_[index] : nullptr; });
}

std::size_t CallerPool::size() {
  const std::scoped_lock lock(mutex_);
  return slots_.size();
}

/// A slot is free once its call has returned, but the device may still be working in its arena.
/// Another thread's stream would have to wait for that, and so gets a slot of its own.
CallerPool::Slot* CallerPool::choose(Stream stream) {
  Slot* idle = nullptr;
  Slot* free = nullptr;
  for (Slot& slot : slots_) {
    if (!slot.is_free()) continue;
    if (stream && slot.last_stream == stream) return &slot;
    const bool is_idle = !slot.last_stream || slot.last_thread == std::this_thread::get_id();
    if (idle == nullptr && is_idle) idle = &slot;
    if (free == nullptr) free = &slot;
  }
  if (idle != nullptr) return idle;
  return slots_.size() < most_ ? &slots_.emplace_back() : free;
}

void CallerPool::release(Slot& slot) {
  std::unique_lock lock(mutex_);
  while (std::exchange(slot.has_dropped_plans, false)) {
    lock.unlock();
    slot.caller.free_dropped_plans();
    lock.lock();
  }
  slot.holder = {};
  has_free_.notify_all();
}

void CallerPool::free_dropped_plans() {
  for (std::size_t index = 0; index < size(); ++index) {
    std::unique_lock lock(mutex_);
    Slot& slot = slots_[index];
    slot.has_dropped_plans = true;
    if (!slot.is_free()) continue;
    slot.holder = std::this_thread::get_id();
    lock.unlock();
    release(slot);
  }
}

}  // namespace braid
