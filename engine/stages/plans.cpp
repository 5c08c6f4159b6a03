#include <braid/cpu/device.h>
#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/stages/plans.h>
#include <braid/ir/functions.h>
#include <braid/ir/key.h>

#include <algorithm>
#include <utility>

namespace braid::stages {
namespace {

using onnx_import::Given;
using onnx_import::ImportedStage;
using onnx_import::Stage;

Given given_in(const Scope& scope, const std::string& name) {
  const auto found = scope.find(name);
  if (found == scope.end() || std::holds_alternative<std::monostate>(found->second)) return {};
  const Held* tensor = std::get_if<Held>(&found->second);
  if (tensor == nullptr) return {.kind = Given::Kind::Sequence};
  return {Given::Kind::Tensor, tensor->type, tensor->is_known ? tensor->value : std::nullopt};
}

std::string key_of(const onnx_import::Strings& names, const Scope& scope) {
  Key key;
  for (const std::string& name : names) {
    const auto [kind, type, value] = given_in(scope, name);
    key.add(kind, type.dtype, type.shape, value.has_value());
    if (value) key.add(value->bytes());
  }
  return key.take();
}

bool has_effects(const Program& program) {
  const auto is_task = [](const Instruction& one) { return one.host_task || one.device_task; };
  return !program.outputs.empty() || std::ranges::any_of(program.instructions, is_task) ||
         std::ranges::count(program.tensors, Role::State, &Tensor::role) > 0;
}

}  // namespace

Plans::Plans(Model::Parts& model)
    : model_(model),
      compile_cache_(scheduler::OpenSizes::Any, model.compile_cache.weights),
      stages_(cpu::evaluator()) {}

Plans::~Plans() {
  for (const auto& [stage, tables] : tables_) model_.runtime->cache.drop_all_of(stage);
  model_.runtime->cache.drop_all_of(this);
  model_.runtime->callers.free_dropped_plans();
}

Step Plans::step_for(const Stage& stage, const Scope& scope) {
  if (std::optional<Step> step = find(stage, scope)) return std::move(*step);
  const std::scoped_lock compiling(compiling_);
  if (std::optional<Step> step = find(stage, scope)) return std::move(*step);

  const auto ask = [&](const std::string& name) {
    Given given = given_in(scope, name);
    // The plan keeps this value, which may lie in an input that the caller will change or free.
    if (given.value) given.value = given.value->converted(given.value->dtype());
    return given;
  };
  auto imported = std::make_shared<ImportedStage>(stages_.import(stage, ask));
  Program program = std::exchange(imported->program, {});
  onnx_import::Strings asked = std::exchange(imported->asked, {});
  std::string key = key_of(asked, scope);
  Step step{.imported = std::move(imported)};
  // Each stage owns its plans, so the cache keeps the latest of each, and does not count its
  // weights.
  if (has_effects(program)) step.plan = compile(std::move(program), &stage);
  const std::scoped_lock lock(mutex_);
  tables_[&stage][std::move(asked)].add(std::move(key),
                                        {step.imported, step.plan, step.plan != nullptr});
  return step;
}

std::shared_ptr<CachedPlan> Plans::concat_for(const std::vector<TensorType>& types,
                                              std::int64_t axis) {
  Key parts;
  parts.add(axis);
  for (const TensorType& type : types) parts.add(type.dtype, type.shape);
  std::string key = parts.take();
  std::unique_lock lock(mutex_);
  if (const std::optional<Step> step = find(concats_, key)) return step->plan;
  lock.unlock();

  Builder builder;
  std::vector<Value> inputs;
  inputs.reserve(types.size());
  for (const TensorType& type : types)
    inputs.push_back(builder.input(std::to_string(inputs.size()), type));
  builder.output("whole", concat(inputs, axis));
  const std::scoped_lock compiling(compiling_);
  std::shared_ptr<CachedPlan> plan = compile(builder.finish(), this);
  lock.lock();
  concats_.add(std::move(key), {nullptr, plan, true});
  return plan;
}

void Plans::Table::add(std::string key, Entry entry) {
  constexpr std::size_t most_without_plans = 1024;
  if (entries.size() >= sweep_at) {
    std::erase_if(entries, [](const auto& each) { return each.second.plan.expired(); });
    sweep_at = entries.size() + most_without_plans;
  }
  entries.insert_or_assign(std::move(key), std::move(entry));
}

std::optional<Step> Plans::find(Table& table, const std::string& key) {
  const auto found = table.entries.find(key);
  if (found == table.entries.end()) return std::nullopt;
  Step step{found->second.imported, found->second.plan.lock()};
  if (!found->second.has_plan) return step;
  if (!step.plan || step.plan->is_dropped) return std::nullopt;
  model_.runtime->cache.touch(*step.plan);
  return step;
}

std::optional<Step> Plans::find(const Stage& stage, const Scope& scope) {
  const std::scoped_lock lock(mutex_);
  for (auto& [asked, table] : tables_[&stage]) {
    if (std::optional<Step> step = find(table, key_of(asked, scope))) return step;
  }
  return std::nullopt;
}

std::shared_ptr<CachedPlan> Plans::compile(Program program, const void* owner) {
  validate(program);
  Plan plan = Plan::Parts::compile(std::move(program), model_.options, compile_cache_).seal();
  return model_.runtime->cache.add(std::move(plan), owner);
}

}  // namespace braid::stages
