#include <braid/engine/stages/staged_instance.h>

#include <unordered_map>
#include <utility>

namespace braid {

StagedInstance::Parts::Parts(Model& source, std::optional<Options> schedule)
    : model_(Model::Parts::of(source)),
      staged_(stages::stages_of(*model_)),
      schedule_(std::move(schedule)),
      state_(model_) {}

Outputs StagedInstance::Parts::run(const NamedArrays& inputs, const Watch& watch) {
  plans.clear();
  std::unordered_map<const CachedPlan*, std::size_t> indices;
  const auto run_plan = [&](const std::shared_ptr<CachedPlan>& original,
                            std::span<const scheduler::ExternalBuffer> buffers) {
    const std::shared_ptr<CachedPlan>& plan = copy_of(original);
    const std::size_t index = indices.try_emplace(plan.get(), plans.size()).first->second;
    if (index == plans.size()) plans.push_back(plan->plan);
    const auto use = [&](Instance::Parts& instance) {
      const auto run = [&] { instance.runner.run_and_wait(buffers); };
      watch ? watch(index, instance, run) : run();
    };
    plan->has_state ? state_.run_with(plan, use) : use(caller_.instance_for(plan));
  };
  return staged_.run(inputs, state_, run_plan);
}

void StagedInstance::Parts::reset() {
  state_.reset();
  // It keeps no more than the model's cache does.
  std::erase_if(copies_, [](const auto& entry) {
    const auto& [original, copy] = entry;
    copy->is_dropped = original->is_dropped.load();
    return copy->is_dropped.load();
  });
  caller_.free_dropped_plans();
}

const std::shared_ptr<CachedPlan>& StagedInstance::Parts::copy_of(
    const std::shared_ptr<CachedPlan>& plan) {
  if (const auto found = copies_.find(plan); found != copies_.end()) return found->second;
  auto copy = std::make_shared<CachedPlan>(
      schedule_ ? reschedule(plan->plan, *schedule_) : plan->plan, this);
  return copies_.emplace(plan, std::move(copy)).first->second;
}

StagedInstance::StagedInstance(Model& model, std::optional<Options> schedule)
    : parts_(std::make_unique<Parts>(model, std::move(schedule))) {}

StagedInstance::StagedInstance(StagedInstance&& other) noexcept = default;
StagedInstance& StagedInstance::operator=(StagedInstance&& other) noexcept = default;
StagedInstance::~StagedInstance() = default;

Outputs StagedInstance::run(const NamedArrays& inputs) { return parts_->run(inputs); }

void StagedInstance::reset() { parts_->reset(); }

std::vector<Plan> StagedInstance::plans() const { return parts_->plans; }

}  // namespace braid
