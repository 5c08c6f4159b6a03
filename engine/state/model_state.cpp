#include <braid/engine/runtime/backends.h>
#include <braid/engine/state/model_state.h>
#include <braid/ir/require.h>
#include <braid/scheduler/device/capturable_stream.h>
#include <braid/scheduler/device/drain.h>
#include <braid/scheduler/execution/state.h>

#include <algorithm>
#include <mutex>
#include <utility>

namespace braid {
namespace {

bool is_capturing(CUstream_st* handle, const std::string& device_name) {
  const std::shared_ptr<scheduler::Device> device = open_device(device_name);
  const std::unique_ptr<scheduler::Stream> stream = device->borrow_stream(handle);
  const auto* capturable = dynamic_cast<const scheduler::CapturableStream*>(stream.get());
  return capturable != nullptr && capturable->is_capturing();
}

}  // namespace

Model::State::State(const std::shared_ptr<Parts>& model, Caller caller)
    : model_(model), plans_(std::make_shared<StepPlans>(model)), caller_(std::move(caller)) {}

std::shared_ptr<Model::State> Model::State::fork() {
  const std::scoped_lock outer(carrying_);
  const std::scoped_lock lock(turn_);
  auto other = std::make_shared<State>(model_, caller_.fork());
  if (carried_) {
    other->carried_ = std::make_unique<stages::Carried>(open_device(model_->options.device));
    other->carried_->replace(carried_->tensors());
  }
  other->plans_ = plans_;
  other->extent_ = extent_;
  other->is_fresh_ = is_fresh_;
  return other;
}

void Model::State::reset() {
  const std::scoped_lock outer(carrying_);
  const std::scoped_lock lock(turn_);
  caller_.reset_state();
  carried_.reset();
  extent_.rows.clear();
  is_fresh_ = true;
}

void Model::State::synchronize() {
  const std::scoped_lock lock(turn_);
  caller_.synchronize();
}

void Model::State::prepare(const std::shared_ptr<CachedPlan>& plan, const Use& use) {
  const std::scoped_lock lock(turn_);
  const scheduler::Workspace* workspace = caller_.workspace();
  if (!caller_.is_intact() ||
      (workspace != nullptr && !scheduler::retyped_state(*workspace, plan->plan.program()).empty()))
    return;
  Instance::Parts& instance = instance_for(plan);
  use(instance);
}

Outputs Model::State::run(const Parts::Compiled& compiled, const NamedArrays& inputs) {
  const std::scoped_lock lock(turn_);
  require_at_home();
  Instance::Parts& instance = instance_for(compiled.cached);
  std::vector<Array> results;
  caller_.guarding_state(true, [&] { results = instance.runner.run(instance.in_order(inputs)); });
  is_fresh_ = false;
  return {std::move(results), compiled.variant->outputs};
}

void Model::State::run_on(const std::shared_ptr<CachedPlan>& plan,
                          std::span<const CallerBuffer> inputs,
                          std::span<const CallerBuffer> outputs, CUstream_st* stream) {
  const std::scoped_lock lock(turn_);
  require_at_home();
  Instance::Parts& instance = instance_for(plan, inputs);
  caller_.guarding_state(true, [&] { instance.run_on(inputs, outputs, stream); });
  is_fresh_ = false;
}

void Model::State::run_with(const std::shared_ptr<CachedPlan>& plan, const Use& run) {
  const std::scoped_lock lock(turn_);
  Instance::Parts& instance = instance_for(plan);
  caller_.guarding_state(true, [&] { run(instance); });
  is_fresh_ = false;
}

std::shared_ptr<Model::Variant> Model::State::next_variant(const InputTypes& given,
                                                           const NamedArrays& values,
                                                           bool may_compile) {
  const std::scoped_lock lock(turn_);
  caller_.require_intact();
  const std::optional<Step> step = plans_->choose(given, values, extent_, may_compile);
  return step ? step->compiled.variant : nullptr;
}

Outputs Model::State::run_next(const NamedArrays& inputs) {
  const Signature& signature = model_->source.signature();
  const InputTypes given = types_of(inputs);
  signature.require_all(given);
  const std::scoped_lock lock(turn_);
  caller_.require_intact();
  require_at_home();
  Step step = *plans_->choose(signature.resolve(given), inputs, extent_, true);
  Instance::Parts& instance = instance_for(step.compiled.cached);
  NamedArrays rest = inputs;
  std::erase_if(rest, [&](const auto& input) { return step.padded.contains(input.first); });
  const std::vector<Array> ordered = instance.in_order(rest);
  std::vector<Array> results;
  caller_.guarding_state(true, [&] {
    scheduler::issue_or_drain(caller_.workspace()->origin(), [&] {
      for (const auto& [name, type] : step.padded)
        pad(step, {name, inputs.at(name).type()}, inputs.at(name).bytes().data());
      results = instance.runner.run(ordered);
    });
  });
  extent_ = std::move(step.after);
  is_fresh_ = false;
  return {std::move(results), step.compiled.variant->outputs};
}

void Model::State::run_next_on(const Variant& like, const std::vector<SizedPort>& ports,
                               std::span<const CallerBuffer> inputs,
                               std::span<const CallerBuffer> outputs, CUstream_st* stream) {
  BRAID_REQUIRE(inputs.size() == ports.size(), "the model needs {} input buffers, not {}",
                ports.size(), inputs.size());
  InputTypes given;
  for (const SizedPort& port : ports) given[port.name] = port.type;
  const auto buffer_for = [&](const std::string& name) {
    return inputs[std::ranges::find(ports, name, &SizedPort::name) - ports.begin()];
  };
  const std::scoped_lock lock(turn_);
  caller_.require_intact();
  require_at_home();
  if (stream != nullptr && is_capturing(stream, like.device))
    fail<UnsupportedError>("a model whose state grows cannot be captured in a CUDA graph");
  Step step = *plans_->choose(given, like.key.values, extent_, true);
  const Variant& variant = *step.compiled.variant;
  BRAID_REQUIRE(
      std::ranges::equal(*variant.outputs, *like.outputs, {}, &SizedPort::type, &SizedPort::type),
      "the outputs have grown with the state, so ask the model for their sizes again");
  Instance::Parts& instance = instance_for(step.compiled.cached);
  scheduler::Workspace& workspace = *caller_.workspace();
  for (const auto& [name, type] : step.padded) {
    const CallerBuffer buffer = buffer_for(name);
    BRAID_REQUIRE(buffer.bytes >= given[name].bytes() &&
                      workspace.device()->can_reach(static_cast<std::byte*>(buffer.memory)),
                  "the buffer for '{}' must hold {} on {}", name, to_string(given[name]),
                  variant.device);
  }
  std::vector<CallerBuffer> rest;
  for (const SizedPort& port : variant.inputs) rest.push_back(buffer_for(port.name));

  scheduler::Stream* own = variant.device == "cpu" ? nullptr : &workspace.caller_stream(stream);
  caller_.guarding_state(true, [&] {
    scheduler::issue_or_drain(workspace.origin(), [&] {
      if (own != nullptr && !step.padded.empty()) {
        own->record(workspace.caller_event());
        workspace.origin().wait(workspace.caller_event());
      }
      for (const auto& [name, type] : step.padded)
        pad(step, {name, given[name]}, static_cast<const std::byte*>(buffer_for(name).memory));
      // A run waits for this event, so it must hold the copies.
      if (own != nullptr) workspace.origin().record(workspace.caller_event());
      instance.run_on(rest, outputs, stream);
    });
  });
  extent_ = std::move(step.after);
  is_fresh_ = false;
}

void Model::State::carry(const std::function<void(stages::Carried&)>& call) {
  const std::scoped_lock outer(carrying_);
  if (!carried_) {
    const std::scoped_lock lock(turn_);
    carried_ = move_out();
  }
  call(*carried_);
}

std::unique_ptr<stages::Carried> Model::State::move_out() {
  auto carried = std::make_unique<stages::Carried>(open_device(model_->options.device));
  caller_.require_intact();
  if (is_fresh_) return carried;
  caller_.synchronize();
  for (const Kept& kept : model_->source.state().kept()) {
    const auto* state = caller_.workspace()->find_state(kept.input);
    if (state == nullptr) continue;
    carried->take(kept.input, {.type = state->tensor.type, .memory = state->memory}, kept.axis,
                  kept.axis ? extent_.rows[kept.input] : 0);
  }
  return carried;
}

void Model::State::require_at_home() const {
  BRAID_REQUIRE(!carried_, "the model now runs in stages, so ask it for this call's plan again");
}

Instance::Parts& Model::State::instance_for(const std::shared_ptr<CachedPlan>& plan,
                                            std::span<const CallerBuffer> inputs) {
  caller_.require_intact();
  if (plan == latest_) return caller_.instance_for(plan);
  const std::vector<Kept>& bound = model_->source.state().kept();
  // Making an instance waits for earlier runs, and so may be the first to hear of their failure.
  caller_.synchronize();
  if (scheduler::Workspace* workspace = caller_.workspace()) {
    std::vector<Tensor> retyped = scheduler::retyped_state(*workspace, plan->plan.program());
    if (model_->source.is_family()) retyped.clear();  // It has a state for each type.
    const auto axis_of = [&](const Tensor& tensor) {
      const auto kept = std::ranges::find(bound, tensor.name, &Kept::input);
      return kept != bound.end() ? kept->axis : std::nullopt;
    };
    for (const Tensor& tensor : retyped) {
      TensorType held = workspace->find_state(tensor.name)->tensor.type;
      TensorType needed = tensor.type;
      if (const auto axis = axis_of(tensor))
        held.shape[*axis] = needed.shape[*axis] =
            extent_.rows.empty() ? 0 : extent_.rows[tensor.name];
      BRAID_REQUIRE(is_fresh_ || held == needed,
                    "the state '{}' is {}, but these inputs need {}; reset the model first",
                    tensor.name, to_string(held), to_string(needed));
    }
    if (!retyped.empty())
      caller_ = is_fresh_ ? Caller() : Caller(scheduler::copy_state(*workspace, retyped));
    for (const Tensor& tensor : retyped) {  // Even if this call is yet refused.
      if (const auto axis = axis_of(tensor)) extent_.capacity = tensor.type.shape[*axis];
    }
  }
  latest_.reset();
  caller_.free_dropped_plans();
  Instance::Parts& instance = caller_.instance_for(plan, inputs);
  static_cast<void>(caller_.count_bytes_of(*plan));
  latest_ = plan;
  return instance;
}

void Model::State::pad(const Step& step, const SizedPort& input, const std::byte* from) {
  scheduler::Workspace& workspace = *caller_.workspace();
  const TensorType& type = step.padded.at(input.name);
  std::byte* to = workspace.find_state(padded_state(input.name, type))->memory.get();
  scheduler::copy_into_longer(workspace.origin(), to, type, from, input.type);
}

}  // namespace braid
