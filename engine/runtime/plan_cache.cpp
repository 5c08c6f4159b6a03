#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/runtime/plan_cache.h>
#include <braid/ir/onnx/import.h>

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

namespace braid {
namespace {

constexpr std::size_t default_limit = std::size_t{1} << 30;

const scheduler::VerifiedPlan& verified(const Plan& plan) { return *Plan::Parts::of(plan).plan; }

/// The bytes of each constant, by its address on the device.
std::unordered_map<const std::byte*, std::size_t> constants_of(const Plan& whole) {
  const std::size_t copies = verified(whole).device->info().is_host ? 1 : 2;
  std::unordered_map<const std::byte*, std::size_t> constants;
  for_each_plan(verified(whole), [&](const scheduler::LoweredPlan& plan) {
    for (TensorId id = 0; id < plan.weights.size(); ++id) {
      const std::size_t bytes = plan.program.tensors[id].type.bytes();
      if (plan.weights[id] && bytes > 0) constants[plan.weights[id].get()] = copies * bytes;
    }
  });
  return constants;
}

std::size_t constant_bytes_of(const Plan& plan) {
  std::size_t total = 0;
  for (const auto& [address, bytes] : constants_of(plan)) total += bytes;
  return total;
}

/// Fitted to the heap's growth over the plans of an encoder.
std::size_t host_bytes_of(const Program& program) {
  constexpr std::size_t per_plan = 4096;
  constexpr std::size_t per_instruction = 2048;
  constexpr std::size_t per_tensor = 256;
  std::size_t bytes = per_plan + per_tensor * program.tensors.size();
  for (const Instruction& instruction : program.instructions) {
    bytes += per_instruction;
    for (const auto& body : instruction.bodies) bytes += host_bytes_of(*body);
  }
  return bytes;
}

/// State counts even if this plan only writes it, since another size may read it. The check of a
/// pinned input has state too, but nothing reads that.
bool keeps_state(const Plan& plan) {
  const NamedArrays& pinned = Plan::Parts::of(plan).specialisation.pinned;
  return std::ranges::any_of(plan.program().tensors, [&](const Tensor& tensor) {
    return tensor.role == Role::State && std::ranges::none_of(pinned, [&](const auto& pin) {
             return tensor.name == onnx_import::check_state_name(pin.first);
           });
  });
}

bool has_mutable_input(const Program& program) {
  return std::ranges::any_of(program.inputs,
                             [&](TensorId id) { return program.tensors[id].is_mutable; });
}

}  // namespace

CachedPlan::CachedPlan(Plan made, const void* model)
    : plan(std::move(made)),
      owner(model),
      has_state(keeps_state(plan)),
      takes_turns(has_state || has_mutable_input(plan.program())),
      own_bytes(host_bytes_of(plan.program())),
      constant_bytes(constant_bytes_of(plan)) {}

std::shared_ptr<CachedPlan> PlanCache::add(Plan plan, const void* owner) {
  auto cached = std::make_shared<CachedPlan>(std::move(plan), owner);
  const auto constants = constants_of(cached->plan);
  touch(*cached);
  const std::scoped_lock lock(mutex_);
  for (const auto& [address, bytes] : constants) {
    if (users_[address]++ == 0) constant_bytes_ += bytes;
  }
  ++compiled_;
  return plans_.emplace_back(std::move(cached));
}

bool PlanCache::trim() {
  Plans dropped;
  const std::scoped_lock lock(mutex_);
  auto [bytes, weights] = totals();
  const std::size_t limit = limit_.value_or(default_limit + weights);
  const auto fits = [&, weights = weights](std::size_t all) {
    return all <= weights || all - weights <= limit;
  };
  if (fits(bytes)) return false;

  // Calls go on meanwhile, so the order is taken once.
  std::multimap<std::uint64_t, CachedPlan*> by_age;
  std::map<const void*, std::size_t> left;
  for (const auto& plan : plans_) {
    by_age.emplace(plan->last_used, plan.get());
    ++left[plan->owner];
  }
  for (const auto& [age, plan] : by_age) {
    if (fits(bytes) || --left[plan->owner] == 0) continue;
    keep_kernels_of(*plan);
    bytes -= std::min(bytes, release(*plan));
  }
  dropped = take_dropped();
  return !dropped.empty();
}

void PlanCache::drop_all_of(const void* owner) {
  Plans dropped;
  const std::scoped_lock lock(mutex_);
  for (const auto& plan : plans_) {
    if (plan->owner == owner) release(*plan);
  }
  dropped = take_dropped();
}

CacheUsage PlanCache::usage() const {
  const std::scoped_lock lock(mutex_);
  const auto [bytes, weights] = totals();
  return {plans_.size(), bytes - std::min(bytes, weights), compiled_};
}

PlanCache::Totals PlanCache::totals() const {
  Totals totals{.bytes = constant_bytes_};
  std::map<const void*, std::size_t> largest;
  for (const auto& plan : plans_) {
    totals.bytes += plan->own_bytes + plan->instance_bytes;
    std::size_t& most = largest[plan->owner];
    most = std::max(most, plan->constant_bytes);
  }
  for (const auto& [owner, bytes] : largest) totals.weights += bytes;
  // Models may have weights in common.
  totals.weights = std::min(totals.weights, constant_bytes_);
  return totals;
}

std::size_t PlanCache::release(CachedPlan& plan) {
  std::size_t freed = 0;
  for (const auto& [address, bytes] : constants_of(plan.plan)) {
    if (--users_[address] > 0) continue;
    users_.erase(address);
    freed += bytes;
  }
  constant_bytes_ -= std::min(constant_bytes_, freed);
  plan.is_dropped = true;
  return freed + plan.own_bytes + plan.instance_bytes;
}

/// A GPU unloads code that no kernel refers to, and the next size would have to load it again.
void PlanCache::keep_kernels_of(const CachedPlan& plan) {
  const scheduler::VerifiedPlan& lowered = verified(plan.plan);
  if (lowered.device->info().is_host) return;
  device_ = lowered.device;
  for (InstructionId id = 0; id < lowered.kernels.size(); ++id) {
    // That of a branch or a loop would keep its bodies' weights.
    if (const auto& kernel = lowered.kernels[id]; kernel && bodies_of(lowered, id).empty())
      kernels_.try_emplace(fmt::format("{} {} {}", id, kernel->name, kernel->choice), kernel);
  }
}

PlanCache::Plans PlanCache::take_dropped() {
  const auto rest = std::partition(plans_.begin(), plans_.end(),
                                   [](const auto& one) { return !one->is_dropped; });
  Plans dropped(std::make_move_iterator(rest), std::make_move_iterator(plans_.end()));
  plans_.erase(rest, plans_.end());
  return dropped;
}

}  // namespace braid
