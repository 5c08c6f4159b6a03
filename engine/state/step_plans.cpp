#include <braid/engine/runtime/backends.h>
#include <braid/engine/state/step_plans.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <utility>

namespace braid {
namespace {

std::string as_text(const InputTypes& types) {
  std::string text;
  for (const auto& [name, type] : types) text += name + to_string(type);
  return text;
}

/// The length of all of them, or 0 if they differ.
std::int64_t common_length(const Dims& rows) {
  const auto differ = [](const auto& a, const auto& b) { return a.second != b.second; };
  const bool is_even = !rows.empty() && std::ranges::adjacent_find(rows, differ) == rows.end();
  return is_even ? rows.begin()->second : 0;
}

}  // namespace

std::optional<Step> StepPlans::choose(const InputTypes& given, const NamedArrays& values,
                                      const Extent& extent, bool may_compile) {
  const StateBindings& state = model_->source.state();
  PlanKey key{.types = state.first_types(given), .values = values};
  if (model_->source.graph_for_stages() != nullptr) key.pinning = onnx_import::Pinning::Sizes;
  const std::int64_t first_capacity = state.first_capacity(key.types);
  for (const Kept& kept : state.kept()) {
    if (kept.axis && !extent.rows.empty())
      key.types[kept.input].shape[*kept.axis] = extent.rows.at(kept.input);
  }
  key.types.insert(given.begin(), given.end());
  key.sizes[capacity_key] = std::max(extent.capacity, first_capacity);

  if (const std::int64_t rows = common_length(extent.rows); rows > 0) {
    if (std::optional<Step> step = choose_range(key, rows, first_capacity, may_compile))
      return step;
  }
  const std::optional<Model::Parts::Compiled> compiled = plan_for(key, may_compile);
  if (!compiled) return std::nullopt;
  Extent after{compiled->variant->rows, key.sizes[capacity_key]};
  for (const auto& [name, rows] : after.rows) after.capacity = capacity_for(rows, after.capacity);
  return Step{*compiled, std::move(after)};
}

std::optional<Model::Parts::Compiled> StepPlans::plan_for(const PlanKey& key, bool may_compile) {
  if (!may_compile && model_->find(key) == nullptr) return std::nullopt;
  return model_->compiled_for(key);
}

std::optional<Step> StepPlans::choose_range(const PlanKey& exact, std::int64_t rows,
                                            std::int64_t first_capacity, bool may_compile) {
  const StateBindings& state = model_->source.state();
  for (const auto& [name, axis] : state.growing_inputs()) {
    const Shape& shape = exact.types.at(name).shape;
    if (axis >= std::ssize(shape) || shape[axis] < rows) return std::nullopt;
  }
  const std::int64_t added = rows_added(exact, rows, may_compile);
  if (added <= 0) return std::nullopt;

  std::unique_lock lock(mutex_);
  if (!is_on_host_) is_on_host_ = open_device(model_->options.device)->info().is_host;
  const RowRange range = range_around(rows, added, first_capacity, *is_on_host_);
  const std::int64_t capacity = std::max(exact.sizes.at(capacity_key), range.most + added);
  PlanKey key{{{capacity_key, capacity},
               {fewest_key, range.fewest},
               {most_key, range.most},
               {added_key, added}},
              longer(exact.types, range.most - rows),
              exact.values};
  for (const auto& [name, axis] : state.growing_inputs()) key.values.erase(name);
  bool& is_refused = is_refused_[as_text(key.types)];
  if (is_refused || range.fewest == range.most) return std::nullopt;
  lock.unlock();

  std::optional<Model::Parts::Compiled> compiled;
  try {
    compiled = plan_for(key, may_compile);
  } catch (const InputError&) {
    // If the call is wrong in itself, its true length will say so.
    lock.lock();
    is_refused = true;
  }
  if (!compiled) return std::nullopt;
  Step step{*compiled, {{}, capacity}};
  for (const Kept& kept : state.kept()) {
    if (kept.axis) step.after.rows[kept.input] = rows + added;
  }
  for (const auto& [name, axis] : state.growing_inputs()) step.padded[name] = key.types[name];
  return step;
}

std::int64_t StepPlans::rows_added(const PlanKey& exact, std::int64_t rows, bool may_compile) {
  const std::string call = as_text(longer(exact.types, -rows));
  std::unique_lock lock(mutex_);
  if (const auto known = added_.find(call); known != added_.end()) return known->second;
  if (!may_compile) return 0;
  lock.unlock();
  const std::int64_t added = common_length(model_->source.draft(exact).rows) - rows;
  lock.lock();
  return added_[call] = added;
}

InputTypes StepPlans::longer(InputTypes types, std::int64_t more) const {
  const StateBindings& state = model_->source.state();
  for (const Kept& kept : state.kept()) {
    if (kept.axis) types[kept.input].shape[*kept.axis] += more;
  }
  for (const auto& [name, axis] : state.growing_inputs()) types[name].shape[axis] += more;
  return types;
}

}  // namespace braid
