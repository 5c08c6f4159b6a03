#include <braid/engine/model.h>
#include <braid/engine/plan_file.h>
#include <braid/engine/runtime/model_parts.h>
#include <braid/engine/stages/staged_model.h>
#include <braid/engine/state/model_state.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/require.h>

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <set>

namespace braid {
namespace {

using stages::stages_of;

Program validated(Program program) {
  validate(program);
  return program;
}

/// Integers are 0 or 1, which any table of indices has, and a mask hides nothing.
Array random_input(const std::string& name, const TensorType& type, std::uint64_t seed) {
  try {
    if (is_floating(type.dtype)) return Array::random(type, seed);
    return Array::random(type, seed, name.ends_with("attention_mask") ? 1 : 0, 2);
  } catch (const std::bad_alloc&) {
    fail("input '{}' is {}, which is too large for this machine's memory", name, to_string(type));
  }
}

template <class AnyPort>
std::vector<std::string> names_of(const std::vector<AnyPort>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const AnyPort& port : ports) names.push_back(port.name);
  return names;
}

/// An empty input has no data for a size to depend on, so the first key may not tell.
bool runs_in_stages(Model::Parts& model, const std::vector<PlanKey>& keys) {
  const auto is_empty = [](const auto& input) { return input.second.bytes() == 0; };
  return model.needs_stages(keys.front()) ||
         (std::ranges::any_of(keys.front().types, is_empty) && model.needs_stages(keys.back()));
}

[[noreturn]] void refuse_to_save_stages() {
  fail<DependsOnDataError>(
      "the model's sizes depend on data, so it runs in stages, whose plans are compiled as their "
      "sizes come and cannot be saved; run the ONNX file itself, and keep its settings in a "
      "config");
}

/// Calls `save` with the keys of the plans for a file, unless no file could stand for the model.
template <class Save>
void saving(Model::Parts& model, const std::vector<Dims>& sizes, const NamedArrays& like,
            Save save) {
  if (model.source.state().grows()) {
    fail<UnsupportedError>(
        "a plan file cannot hold state that grows; run the ONNX file itself, and keep its settings "
        "in a config");
  }
  // Even if some calls had a single plan, since a file of those would refuse the others.
  if (model.staged() != nullptr && sizes.empty() && like.empty()) refuse_to_save_stages();
  const std::vector<PlanKey> keys = model.keys_for(sizes, like);
  try {
    save(keys);
  } catch (const InputError&) {
    // What it lacks may be data, which the error would ask for as if that could help.
    if (runs_in_stages(model, keys)) refuse_to_save_stages();
    throw;
  }
}

/// Only the data can tell the sizes of the later stages.
std::vector<std::weak_ptr<CachedPlan>> compile_first_stages(Model::Parts& model,
                                                            const std::vector<PlanKey>& keys,
                                                            const Model::Progress& on_progress) {
  std::vector<std::weak_ptr<CachedPlan>> plans;
  for (std::size_t index = 0; index < keys.size(); ++index) {
    check_interrupt();
    if (const auto plan = stages_of(model).first_plan(keys[index].types)) plans.emplace_back(plan);
    if (on_progress) on_progress(index + 1, keys.size());
  }
  return plans;
}

/// State has one home, so once a call has needed stages, all do.
bool keeps_state_in_stages(Model::Parts& model) {
  return !model.source.state().kept().empty() && model.staged() != nullptr;
}

/// The result of `work`, which needs a single plan, or nothing if the call has to run in stages.
template <class Work>
auto unless_staged(Model::Parts& model, Work work) -> std::optional<decltype(work())> {
  try {
    return work();
  } catch (const DependsOnDataError&) {
    if (model.source.graph_for_stages() == nullptr) throw;
    model.use_stages();
    return std::nullopt;
  }
}

Outputs run_plain(Model::Parts& model, Model::State* state, const Model::Parts::Compiled& compiled,
                  const NamedArrays& inputs) {
  if (state != nullptr && compiled.cached->has_state) return state->run(compiled, inputs);
  std::vector<Array> results;
  model.with_instance(compiled.cached, std::nullopt, [&](Instance::Parts& instance) {
    results = instance.runner.run(instance.in_order(inputs));
  });
  return {std::move(results), compiled.variant->outputs};
}

}  // namespace

const Array& Outputs::operator[](std::string_view name) const {
  const auto found = std::ranges::find(*ports_, name, &SizedPort::name);
  BRAID_REQUIRE(found != ports_->end(), "there is no output named '{}', only '{}'", name,
                fmt::join(names_of(*ports_), "', '"));
  return at(found - ports_->begin());
}

Model::Model(const std::filesystem::path& path, Options options, const Dims& dims) {
  ModelSource::Content content = ModelSource::open(path, options, dims);
  parts_ = std::make_shared<Parts>(std::move(content), std::move(options), dims);
  // Saving a file's plans again updates the file, but only if none of them has been left out.
  const plan_file::SavedPlans* saved = parts_->source.saved_plans();
  parts_->note_read(saved != nullptr && saved->is_whole() ? FileRole::Plan : FileRole::Model, path);
  for (const std::filesystem::path& file : parts_->source.weight_files(path))
    parts_->note_read(FileRole::Model, file);
  state_ = std::make_shared<State>(parts_);
}

Model::Model(Program program, Options options)
    : parts_(std::make_shared<Parts>(validated(std::move(program)), std::move(options), Dims{})),
      state_(std::make_shared<State>(parts_)) {}

Model::Model(ProgramFamily family, Options options, const Model* beside) {
  BRAID_REQUIRE(family.write, "the family of programs has no function to write them");
  parts_ = std::make_shared<Parts>(std::move(family), std::move(options), Dims{},
                                   beside != nullptr ? beside->parts_.get() : nullptr);
  if (beside != nullptr) state_ = beside->state_;
}

Model::Model(std::shared_ptr<Parts> parts, std::shared_ptr<State> state)
    : parts_(std::move(parts)), state_(std::move(state)) {}

Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

void Model::use_weights(const std::filesystem::path& file,
                        std::function<void(std::string_view)> on_missing) {
  BRAID_REQUIRE(!is_compiled(),
                "a saved plan's weights are fixed; for those of {}, compile the model again",
                file.string());
  parts_->source.use_weights(GivenWeights(file, std::move(on_missing)));
  parts_->note_read(FileRole::Weights, file);
  parts_->drop_plans();
  parts_->runtime->callers.at(0)->forget_state();
  if (state_) state_ = std::make_shared<State>(parts_);
}

bool Model::is_compiled() const { return parts_->source.saved_plans() != nullptr; }

std::vector<std::filesystem::path> Model::files() const { return parts_->files; }

std::vector<Port> Model::inputs() const {
  const Signature& signature = parts_->source.signature();
  std::vector<Port> ports = signature.required();
  for (Port& port : ports) port = signature.with_dims(port);
  return ports;
}

std::vector<Port> Model::outputs() const { return parts_->source.outputs(); }

std::vector<std::string> Model::input_names() const { return names_of(inputs()); }

std::vector<std::string> Model::output_names() const { return names_of(outputs()); }

NamedArrays Model::random_inputs(std::uint64_t seed, const Dims& sizes) const {
  const InputTypes types = parts_->source.types_for(sizes);
  std::mt19937_64 seeds(seed);
  NamedArrays inputs;
  for (const std::string& name : input_names()) {
    inputs[name] = random_input(name, types.at(name), seeds());
  }
  if (!is_compiled()) return inputs;
  // A saved plan takes no other values for these.
  for (const auto& [name, pinned] : parts_->source.key_for(sizes, {}).values)
    inputs[name] = pinned.converted(pinned.dtype());
  return inputs;
}

Plan Model::plan(const NamedArrays& inputs) {
  if (has_growing_state()) return sized_like(inputs).plan();
  return parts_->compiled_for(parts_->source.key_for(inputs)).cached->plan;
}

std::vector<std::string> Model::pinned_inputs(const NamedArrays& inputs) {
  return sized_like(inputs).pinned_inputs();
}

Program Model::program(const NamedArrays& inputs) const {
  return parts_->source.whole_program(parts_->source.key_for(inputs));
}

void Model::prepare(const std::vector<Dims>& sizes, const NamedArrays& like,
                    const Progress& on_progress) {
  const std::vector<PlanKey> keys = parts_->keys_for(sizes, like);
  std::vector<std::weak_ptr<CachedPlan>> plans;
  if (!sizes.empty() && runs_in_stages(*parts_, keys)) {
    plans = compile_first_stages(*parts_, keys, on_progress);
  } else {
    plans.resize(keys.size());
    parts_->compile_all(keys, on_progress, [&](std::size_t index, const Parts::Compiled& compiled) {
      plans[index] = compiled.cached;
    });
  }
  // The last are likely to be the largest, so that memory is allocated once.
  std::ranges::reverse(plans);
  const auto for_each_kept = [&](const std::function<void(Instance::Parts&)>& use) {
    for (const std::weak_ptr<CachedPlan>& kept : plans) {
      check_interrupt();
      const std::shared_ptr<CachedPlan> plan = kept.lock();
      if (!plan || plan->is_dropped) continue;
      state_ && plan->has_state ? state_->prepare(plan, use)
                                : parts_->with_instance(plan, std::nullopt, use);
    }
  };
  for_each_kept([](Instance::Parts& instance) { instance.runner.reserve_staging(); });
  // No memory moves any more, so these graphs last.
  for_each_kept([](Instance::Parts& instance) { instance.runner.capture(); });

  const auto lost = std::ranges::count_if(plans, &std::weak_ptr<CachedPlan>::expired);
  if (lost == 0 || !parts_->options.on_warning) return;
  parts_->options.on_warning(
      fmt::format("{} of the {} prepared plans do not fit in the cache, and are compiled again "
                  "when they are called; to keep them, raise plan_cache",
                  lost, plans.size()));
}

std::vector<Plan> Model::plans(const std::vector<Dims>& sizes, const NamedArrays& like,
                               const Progress& on_progress) {
  std::map<std::size_t, Plan> in_order;
  saving(*parts_, sizes, like, [&](const std::vector<PlanKey>& keys) {
    parts_->compile_all(keys, on_progress, [&](std::size_t index, const Parts::Compiled& compiled) {
      in_order.emplace(index, compiled.cached->plan);
    });
  });
  std::vector<Plan> plans;
  plans.reserve(in_order.size());
  for (const auto& [index, plan] : in_order) plans.push_back(plan);
  return plans;
}

void Model::save(const std::filesystem::path& path) {
  saving(*parts_, {}, {}, [&](const std::vector<PlanKey>& keys) {
    const auto plan_at = [&](std::size_t index) {
      return parts_->compiled_for(keys[index]).cached->plan;
    };
    save_plans(path, keys.size(), plan_at, outputs());
  });
}

Outputs Model::run(const NamedArrays& inputs) {
  if (keeps_state_in_stages(*parts_)) return parts_->staged()->run(inputs, *state_);
  if (has_growing_state()) {
    auto outputs = unless_staged(*parts_, [&] { return state_->run_next(inputs); });
    return outputs ? *std::move(outputs) : parts_->staged()->run(inputs, *state_);
  }
  const PlanKey given{.types = types_of(inputs), .values = inputs};
  if (const auto known = parts_->source.is_family() ? nullptr : parts_->find(given))
    return run_plain(*parts_, state_.get(), {known, parts_->plan_of(*known)}, inputs);
  parts_->source.signature().require_all(given.types);
  if (const std::optional<Parts::Compiled> compiled =
          parts_->compiled_for_call(parts_->source.key_for(inputs)))
    return run_plain(*parts_, state_.get(), *compiled, inputs);
  return parts_->staged()->run(inputs, *state_);
}

bool Model::has_stages() const { return parts_->staged() != nullptr; }

std::optional<SizedModel> Model::sized_for_call(const NamedArrays& inputs) {
  if (keeps_state_in_stages(*parts_)) return std::nullopt;
  if (has_growing_state()) return unless_staged(*parts_, [&] { return sized_like(inputs); });
  const std::optional<Parts::Compiled> compiled =
      parts_->compiled_for_call(parts_->source.key_for(inputs));
  if (!compiled) return std::nullopt;
  return SizedModel(parts_, state_, compiled->variant);
}

void Model::run_stages_on(const InputTypes& types, std::span<const CallerBuffer> inputs,
                          const AllocateOutput& allocate, CUstream_st* stream) {
  stages_of(*parts_).run_on(types, inputs, allocate, stream, *state_);
}

std::vector<Plan> Model::stage_plans(const NamedArrays& inputs) {
  std::vector<Plan> plans;
  stages::StagedModel& staged = stages_of(*parts_);
  // On a copy of the state, so that the model's random draws go on as if there were no such call.
  const std::shared_ptr<State> state = state_->fork();
  const stages::RunPlan run_plan = staged.on_instances(*state);
  std::set<std::shared_ptr<CachedPlan>> seen;
  static_cast<void>(staged.run(inputs, *state, [&](const auto& plan, auto buffers) {
    if (seen.insert(plan).second) plans.push_back(plan->plan);
    run_plan(plan, buffers);
  }));
  return plans;
}

SizedModel Model::sized(const Dims& sizes) {
  if (has_growing_state()) return *next_call(parts_->source.key_for(sizes, {}).types, {}, true);
  return {parts_, state_, parts_->compiled_for(parts_->source.key_for(sizes, {})).variant};
}

SizedModel Model::sized_like(const NamedArrays& inputs) {
  if (has_growing_state()) return *next_call(types_of(inputs), inputs, true);
  return {parts_, state_, parts_->compiled_for(parts_->source.key_for(inputs)).variant};
}

std::optional<SizedModel> Model::find(const InputTypes& types, const NamedArrays& values) {
  if (keeps_state_in_stages(*parts_)) return std::nullopt;
  if (has_growing_state()) return next_call(types, values, false);
  const ModelSource& source = parts_->source;
  std::shared_ptr<Variant> variant =
      parts_->find(source.is_family() ? source.family_key(types) : PlanKey{{}, types, values});
  if (variant == nullptr) return std::nullopt;
  return SizedModel(parts_, state_, std::move(variant));
}

std::optional<SizedModel> Model::next_call(const InputTypes& given, const NamedArrays& values,
                                           bool may_compile) {
  InputTypes types = parts_->source.signature().resolve(given);
  std::shared_ptr<Variant> variant = state_->next_variant(types, values, may_compile);
  if (variant == nullptr) return std::nullopt;
  SizedModel sized(parts_, state_, std::move(variant));
  std::vector<SizedPort>& ports = sized.inputs_.emplace();
  for (const std::string& name : input_names())
    ports.push_back({name, types.extract(name).mapped()});
  for (const auto& [name, type] : types) ports.push_back({name, type});
  return sized;
}

void Model::reset() {
  if (state_) return state_->reset();
  parts_->runtime->callers.at(0)->reset_state();
}

Model Model::fork() const {
  if (state_) return {parts_, state_->fork()};
  return {parts_, std::make_shared<State>(parts_, parts_->runtime->callers.at(0)->fork())};
}

bool Model::has_growing_state() const { return parts_->source.state().grows(); }

void Model::synchronize() {
  if (state_) state_->synchronize();
  parts_->synchronize();
}

CacheUsage Model::cache_usage() const { return parts_->runtime->cache.usage(); }

const std::vector<SizedPort>& SizedModel::inputs() const {
  return inputs_ ? *inputs_ : variant_->inputs;
}

const std::vector<SizedPort>& SizedModel::outputs() const { return *variant_->outputs; }

std::vector<std::string> SizedModel::pinned_inputs() const {
  std::vector<std::string> names;
  for (const auto& pin : variant_->key.values) names.push_back(pin.first);
  return names;
}

const std::string& SizedModel::device() const { return variant_->device; }

Plan SizedModel::plan() const { return model_->plan_of(*variant_)->plan; }

Outputs SizedModel::run(const NamedArrays& inputs) const {
  if (inputs_) return state_->run_next(inputs);
  return run_plain(*model_, state_.get(), {variant_, model_->plan_of(*variant_)}, inputs);
}

void SizedModel::run_on(std::span<const CallerBuffer> inputs, std::span<const CallerBuffer> outputs,
                        CUstream_st* stream) const {
  if (inputs_) return state_->run_next_on(*variant_, *inputs_, inputs, outputs, stream);
  const std::shared_ptr<CachedPlan> plan = model_->plan_of(*variant_);
  if (state_ && plan->has_state) return state_->run_on(plan, inputs, outputs, stream);
  const CallerPool::Stream left_on = device() == "cpu" ? CallerPool::Stream() : stream;
  const auto run = [&](Instance::Parts& instance) { instance.run_on(inputs, outputs, stream); };
  model_->with_instance(plan, left_on, run, inputs);
}

void SizedModel::synchronize() const {
  if (state_) state_->synchronize();
  model_->synchronize();
}

std::vector<std::string> onnx_operators() { return onnx_import::supported_operators(); }

}  // namespace braid
