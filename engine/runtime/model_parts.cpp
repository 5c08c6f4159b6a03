#include <braid/engine/runtime/model_parts.h>
#include <braid/engine/stages/staged_model.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/parallel_for.h>
#include <braid/ir/require.h>

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

namespace braid {
namespace {

constexpr std::size_t default_instances = 8;
constexpr std::size_t most_idle_variants = 1024;

constexpr auto has_compiled = [](const auto& entry) { return entry->second->has_compiled; };

bool has_values(const PlanKey& key, const NamedArrays& pinned) {
  return std::ranges::all_of(pinned, [&](const auto& pin) {
    const auto value = key.values.find(pin.first);
    return value != key.values.end() && value->second == pin.second;
  });
}

/// The first alone, since it prepares the weights. Each of the others spans the whole range, so
/// that kernels which only some sizes need are compiled side by side.
std::vector<std::vector<std::size_t>> in_batches(std::size_t count) {
  constexpr std::size_t most = 64;
  std::vector<std::vector<std::size_t>> batches(1 + (count + most - 2) / most);
  batches[0] = {0};
  for (std::size_t index = 1; index < count; ++index)
    batches[1 + index % (batches.size() - 1)].push_back(index);
  return batches;
}

/// Says which of many plans an error in `work` is about.
template <class Work>
void naming(const PlanKey& key, const Signature& signature, Work&& work) {
  try {
    work();
  } catch (const UnsupportedError&) {
    throw;
  } catch (const InputError& error) {
    const Dims sizes = key.sizes.empty() ? signature.sizes_in(key.types) : key.sizes;
    if (sizes.empty()) throw;
    fail("with {}: {}", to_string(sizes), error.what());
  }
}

}  // namespace

bool Model::Parts::ByTypes::operator()(const PlanKey* a, const PlanKey* b) const {
  if (a->sizes != b->sizes) return a->sizes < b->sizes;
  const auto parts = [](const InputTypes::value_type& input) {
    return std::tie(input.second.shape, input.second.dtype, input.first);
  };
  return std::ranges::lexicographical_compare(a->types, b->types, {}, parts, parts);
}

Model::Parts::Runtime::Runtime(const Options& options)
    : cache(options.plan_cache),
      callers(options.instances > 0 ? options.instances : default_instances) {}

Model::Parts::Parts(ModelSource::Content content, Options settings, const Dims& dims,
                    const Parts* beside)
    : source(std::move(content), settings, dims),
      options(std::move(settings)),
      compile_cache(source.open_sizes()),
      runtime(beside != nullptr ? beside->runtime : std::make_shared<Runtime>(options)) {
  BRAID_REQUIRE(beside == nullptr || beside->options.device == options.device,
                "a model for {} cannot be beside one for {}", options.device,
                beside->options.device);
  options.files.keep(FileRole::Costs, options.costs);
}

Model::Parts::~Parts() { drop_plans(); }

void Model::Parts::note_read(FileRole role, const std::filesystem::path& file) {
  options.files.keep(role, file);
  files.push_back(absolute(file));
}

std::shared_ptr<Model::Variant> Model::Parts::find(const PlanKey& key) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Variant> variant = search(key);
  return variant != nullptr && variant->has_compiled ? variant : nullptr;
}

Model::Parts::Compiled Model::Parts::compiled_for(const PlanKey& key) {
  if (const std::shared_ptr<Variant> known = find(key)) return {known, plan_of(*known)};
  Draft draft = source.draft(key);
  return finish(key, draft);
}

std::optional<Model::Parts::Compiled> Model::Parts::compiled_for_call(PlanKey key) {
  if (source.graph_for_stages() == nullptr || find(key)) return compiled_for(key);
  if (staged() != nullptr) return std::nullopt;
  key.pinning = onnx_import::Pinning::Sizes;
  try {
    return compiled_for(key);
  } catch (const DependsOnDataError&) {
    use_stages();
    return std::nullopt;
  }
}

bool Model::Parts::needs_stages(const PlanKey& key) {
  if (source.graph_for_stages() == nullptr) return false;
  bool has_plan = false;
  naming(key, source.signature(), [&] { has_plan = compiled_for_call(key).has_value(); });
  return !has_plan;
}

void Model::Parts::use_stages() {
  auto made = std::make_unique<stages::StagedModel>(*this);
  const std::scoped_lock lock(mutex_);
  if (!staged_) staged_ = std::move(made);
}

stages::StagedModel* Model::Parts::staged() {
  const std::scoped_lock lock(mutex_);
  return source.graph_for_stages() != nullptr ? staged_.get() : nullptr;
}

std::shared_ptr<CachedPlan> Model::Parts::plan_of(Variant& variant) {
  if (std::shared_ptr<CachedPlan> plan = cached(variant)) return plan;
  Draft draft = source.draft(variant.key);
  return finish(variant.key, draft).cached;
}

void Model::Parts::compile_all(const std::vector<PlanKey>& keys, const Progress& on_progress,
                               const Visit& visit) {
  std::size_t ready = 0;
  for (const std::vector<std::size_t>& batch : in_batches(keys.size())) {
    std::vector<Compiled> compiled(batch.size());
    std::vector<std::optional<Draft>> drafts(batch.size());
    for (std::size_t i = 0; i < batch.size() && source.is_family(); ++i) {
      check_interrupt();
      const PlanKey& key = keys[batch[i]];
      compiled[i].variant = find(key);
      if (compiled[i].variant != nullptr) compiled[i].cached = cached(*compiled[i].variant);
      if (!compiled[i].cached)
        naming(key, source.signature(), [&] { drafts[i] = source.draft(key); });
    }
    const auto compile_one = [&](std::size_t i) {
      check_interrupt();
      if (compiled[i].cached) return;
      const PlanKey& key = keys[batch[i]];
      naming(key, source.signature(),
             [&] { compiled[i] = drafts[i] ? finish(key, *drafts[i]) : compiled_for(key); });
    };
    if (options.tune) {
      for (std::size_t i = 0; i < batch.size(); ++i) compile_one(i);
    } else {
      parallel_for(batch.size(), compile_one);
    }
    std::unique_lock lock(mutex_);
    for (const Compiled& each : compiled) each.variant->is_prepared = true;
    lock.unlock();
    for (std::size_t i = 0; i < batch.size(); ++i) visit(batch[i], compiled[i]);
    ready += batch.size();
    if (on_progress) on_progress(ready, keys.size());
  }
}

std::vector<PlanKey> Model::Parts::keys_for(const std::vector<Dims>& sizes,
                                            const NamedArrays& like) {
  std::vector<PlanKey> keys;
  keys.reserve(sizes.size());
  for (const Dims& each : sizes) keys.push_back(source.key_for(each, like));
  if (!keys.empty()) return keys;

  if (const plan_file::SavedPlans* saved = source.saved_plans()) {
    for (const plan_file::StoredPlan& plan : saved->plans()) {
      PlanKey& key = keys.emplace_back(PlanKey{.values = plan.heading.specialisation.pinned});
      for (const SizedPort& input : plan.heading.inputs) key.types[input.name] = input.type;
    }
    return keys;
  }
  const std::scoped_lock lock(mutex_);
  // The first that it met stays first, as a file's default. The rest do not depend on any race.
  const auto first = std::ranges::find_if(by_age_, has_compiled);
  if (first == by_age_.end()) return {source.key_for(like)};
  keys.push_back(*(*first)->first);
  for (const auto& [key, variant] : by_types_) {
    if (variant->has_compiled && variant != (*first)->second) keys.push_back(*key);
  }
  return keys;
}

void Model::Parts::drop_plans() {
  runtime->cache.drop_all_of(this);
  runtime->callers.free_dropped_plans();
}

void Model::Parts::synchronize() const {
  CallerPool& callers = runtime->callers;
  for (std::size_t index = 0; index < callers.size(); ++index) callers.at(index)->synchronize();
}

std::shared_ptr<Model::Variant> Model::Parts::search(const PlanKey& key) const {
  for (auto [each, end] = by_types_.equal_range(&key); each != end; ++each) {
    if (has_values(key, each->first->values)) return each->second;
  }
  return nullptr;
}

std::shared_ptr<Model::Variant> Model::Parts::add_variant(PlanKey key) {
  if (by_age_.size() >= forget_at_) forget_old_variants();
  auto variant = std::make_shared<Variant>(std::move(key));
  by_age_.push_back(by_types_.emplace(&variant->key, variant));
  return variant;
}

/// The first stays, as a file's default. Only under the lock can an idle one get a user.
void Model::Parts::forget_old_variants() {
  const auto first = std::ranges::find_if(by_age_, has_compiled);
  std::vector<Variants::iterator> kept;
  std::size_t idle = 0;
  for (auto each = by_age_.end(); each != by_age_.begin();) {
    const std::shared_ptr<Variant>& variant = (*--each)->second;
    const bool is_idle = each != first && variant.use_count() == 1 && !variant->is_prepared &&
                         variant->plan.expired();
    if (is_idle && ++idle > most_idle_variants) {
      by_types_.erase(*each);
    } else {
      kept.push_back(*each);
    }
  }
  by_age_.assign(kept.rbegin(), kept.rend());
  forget_at_ = by_age_.size() + by_age_.size() / 8 + 64;
}

std::shared_ptr<CachedPlan> Model::Parts::cached(const Variant& variant) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<CachedPlan> plan = variant.plan.lock();
  lock.unlock();
  if (!plan || plan->is_dropped) return nullptr;
  runtime->cache.touch(*plan);
  return plan;
}

/// Threads that want one plan each write its program, but only one compiles it. So none waits for
/// another while that is in the user's code, which may need a lock of the user's.
Model::Parts::Compiled Model::Parts::finish(const PlanKey& key, Draft& draft) {
  PlanKey own{key.sizes, key.types, std::move(draft.pinned)};
  std::unique_lock lock(mutex_);
  std::shared_ptr<Variant> variant = search(own);
  if (variant == nullptr) variant = add_variant(std::move(own));
  lock.unlock();

  std::unique_lock compiling(variant->compiling);
  std::shared_ptr<CachedPlan> plan = cached(*variant);
  if (plan) return {variant, plan};
  std::unique_lock tuning(tuning_, std::defer_lock);
  if (options.tune) tuning.lock();
  plan = runtime->cache.add(draft.compile(options, compile_cache), this);

  lock.lock();
  variant->plan = plan;
  if (!variant->has_compiled) {
    const Program& program = plan->plan.program();
    variant->device = plan->plan.options().device;
    variant->inputs = ports_of(program, program.inputs);
    variant->outputs = std::make_shared<std::vector<SizedPort>>(ports_of(program, program.outputs));
    variant->rows = std::move(draft.rows);
    variant->has_compiled = true;
  }
  lock.unlock();
  compiling.unlock();
  trim();  // Only now, so that the new plan has found the weights of the old ones.
  return {variant, plan};
}

void Model::Parts::trim() const {
  if (runtime->cache.trim()) runtime->callers.free_dropped_plans();
}

}  // namespace braid
