#include <braid/engine/runtime/backends.h>
#include <braid/engine/stages/staged_model.h>
#include <braid/engine/state/model_state.h>
#include <braid/ir/require.h>
#include <braid/scheduler/device/capturable_stream.h>
#include <braid/scheduler/planning/buffers.h>

#include <algorithm>
#include <utility>

namespace braid::stages {
namespace {

InputTypes types_in(const Scope& inputs) {
  InputTypes types;
  for (const auto& [name, item] : inputs) types[name] = std::get<Held>(item).type;
  return types;
}

void add_state(Scope& inputs, const StateBindings& state, const Carried::Tensors& carried) {
  const InputTypes first = state.first_types(types_in(inputs));
  for (const Kept& kept : state.kept()) {
    TensorType type = first.at(kept.input);
    const auto found = carried.find(kept.input);
    if (found == carried.end()) {
      inputs[kept.input] = Held{.type = type, .value = Array(type)};
      continue;
    }
    const Held& held = found->second;
    if (kept.axis) type.shape[*kept.axis] = held.type.shape[*kept.axis];
    BRAID_REQUIRE(held.type == type,
                  "the state '{}' is {}, but these inputs need {}; reset the model first",
                  kept.input, to_string(held.type), to_string(type));
    inputs[kept.input] = held;
  }
}

}  // namespace

StagedModel::StagedModel(Model::Parts& model)
    : model_(model),
      graph_(*model.source.graph_for_stages()),
      device_(open_device(model.options.device)),
      plans_(model),
      whole_(plans_.stages().first(graph_, {})) {
  for (const Port& port : model.source.outputs()) output_names_.push_back(port.name);
}

Outputs StagedModel::run(const NamedArrays& inputs, Model::State& state, const RunPlan& run_plan) {
  Scope scope;
  for (const auto& [name, value] : inputs) scope[name] = Held{.type = value.type(), .value = value};
  std::vector<Array> results;
  auto ports = std::make_shared<std::vector<SizedPort>>();
  const auto destination = [&](std::size_t index, const TensorType& type) {
    ports->push_back({output_names_[index], type});
    return results.emplace_back(type).bytes().data();
  };
  call(std::move(scope), destination, state, run_plan);
  return {std::move(results), std::move(ports)};
}

RunPlan StagedModel::on_instances(Model::State& state) {
  return [this, &state](const std::shared_ptr<CachedPlan>& plan,
                        std::span<const scheduler::ExternalBuffer> buffers) {
    const auto run = [&](Instance::Parts& instance) { instance.runner.run_and_wait(buffers); };
    plan->has_state ? state.run_with(plan, run) : model_.with_instance(plan, std::nullopt, run);
  };
}

void StagedModel::run_on(const InputTypes& types, std::span<const CallerBuffer> inputs,
                         const Model::AllocateOutput& allocate, CUstream_st* stream,
                         Model::State& state) {
  BRAID_REQUIRE(inputs.size() == types.size(), "there are {} input types, but {} buffers",
                types.size(), inputs.size());
  const auto reachable = [&](const Tensor& tensor, void* memory) {
    auto* first = static_cast<std::byte*>(memory);
    if (tensor.type.bytes() > 0) scheduler::require_reachable(*device_, tensor, first);
    return first;
  };
  Scope scope;
  for (const auto& [name, type] : types) {
    const CallerBuffer& given = inputs[scope.size()];
    const Tensor tensor{.name = name, .type = type};
    scheduler::require_room(tensor, given.bytes);
    Held held{.type = type, .memory = {scheduler::Buffer(), reachable(tensor, given.memory)}};
    if (type.bytes() == 0) held.value = Array(type);
    scope[name] = std::move(held);
  }
  const std::unique_ptr<scheduler::Stream> callers = device_->borrow_stream(stream);
  BRAID_REQUIRE(callers || stream == nullptr, "a plan for {} cannot run on a CUDA stream",
                device_->info().name);
  const auto* capturable = dynamic_cast<const scheduler::CapturableStream*>(callers.get());
  if (capturable != nullptr && capturable->is_capturing())
    fail<UnsupportedError>("a model whose sizes depend on data cannot be captured in a CUDA graph");
  const auto wait_for_caller = [&] {
    if (callers) callers->synchronize();
  };
  wait_for_caller();
  const auto destination = [&](std::size_t index, const TensorType& type) {
    void* memory = allocate(index, type);
    wait_for_caller();  // An allocator may hand out memory that the stream is still using.
    return reachable({.name = output_names_[index], .type = type}, memory);
  };
  call(std::move(scope), destination, state, on_instances(state));
}

std::shared_ptr<CachedPlan> StagedModel::first_plan(const InputTypes& types) {
  Scope scope;
  for (const auto& [name, type] : types) scope[name] = Held{.type = type};
  const onnx_import::Stage& first = first_stage(scope);
  add_state(scope, model_.source.state(), {});
  return plans_.step_for(first, scope).plan;
}

void StagedModel::call(Scope inputs, const Destination& destination, Model::State& state,
                       const RunPlan& run_plan) {
  const onnx_import::Stage& first = first_stage(inputs);
  const StateBindings& bindings = model_.source.state();
  if (bindings.kept().empty())
    return run_from(first, std::move(inputs), destination, run_plan, nullptr);
  state.carry([&](Carried& carried) {
    Scope scope = std::move(inputs);  // So that it lets go of the state within this turn.
    add_state(scope, bindings, carried.tensors());
    run_from(first, std::move(scope), destination, run_plan, &carried);
  });
}

void StagedModel::run_from(const onnx_import::Stage& first, Scope scope,
                           const Destination& destination, const RunPlan& run_plan,
                           Carried* carried) {
  const std::vector<Kept>& bound = model_.source.state().kept();
  const InputTypes types = carried != nullptr ? types_in(scope) : InputTypes();
  const std::shared_ptr<Memory> memory = borrow_memory();
  const std::vector<Item> outputs = run_stages(first, std::move(scope), plans_, *memory, run_plan);
  const onnx_import::Strings names = onnx_import::output_names(graph_);
  Carried::Tensors next;
  for (std::size_t i = 0, given = 0; i < outputs.size(); ++i) {
    const Held* tensor = std::get_if<Held>(&outputs[i]);
    const onnx_import::Port& port = graph_.outputs[i];
    BRAID_REQUIRE(tensor != nullptr, "output '{}' is not a tensor", port.name);
    BRAID_REQUIRE(!port.dtype || *port.dtype == tensor->type.dtype,
                  "output '{}' is declared as {}, but the graph computes {}", port.name,
                  to_string(*port.dtype), to_string(tensor->type.dtype));
    for (const Kept& kept : bound) {
      if (kept.output != names[i]) continue;
      require_alike(types.at(kept.input), tensor->type, kept);
      next[kept.input] = *tensor;
    }
    if (std::ranges::count(bound, names[i], &Kept::output) > 0) continue;
    memory->copy(destination(given++, tensor->type), *tensor);
    memory->finish();
  }
  if (carried == nullptr) return;
  memory->finish();
  carried->replace(next);
}

/// Checks the inputs too.
const onnx_import::Stage& StagedModel::first_stage(const Scope& inputs) {
  const InputTypes types = types_in(inputs);
  onnx_import::Strings overridden;
  for (const auto& [name, type] : types) {
    if (graph_.initializers.contains(name)) overridden.push_back(name);
  }
  const Signature& signature = model_.source.signature();
  signature.require_all(types);
  static_cast<void>(signature.resolve(types));
  return overridden.empty() ? whole_ : plans_.stages().first(graph_, overridden);
}

std::shared_ptr<Memory> StagedModel::borrow_memory() {
  std::unique_lock lock(mutex_);
  if (spare_memories_.empty()) {
    spare_memories_.reserve(++memories_);  // So that giving one back cannot fail.
    spare_memories_.push_back(std::make_unique<Memory>(device_));
  }
  Memory* memory = spare_memories_.back().release();
  spare_memories_.pop_back();
  lock.unlock();
  return {memory, [this](Memory* used) {
            used->end_call();
            const std::scoped_lock relock(mutex_);
            spare_memories_.emplace_back(used);
          }};
}

StagedModel& stages_of(Model::Parts& model) {
  StagedModel* staged = model.staged();
  BRAID_REQUIRE(staged != nullptr,
                "the model has no stages that are known; ask `sized_for_call` first");
  return *staged;
}

}  // namespace braid::stages
