#pragma once

#include <braid/engine/staged_calls.h>
#include <braid/engine/stages/staged_model.h>
#include <braid/engine/state/model_state.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

namespace braid {

struct StagedInstance::Parts {
  /// Must call `run`, which runs the plan at that index of `plans` on `instance`, and waits for it.
  using Watch = std::function<void(std::size_t plan, Instance::Parts& instance,
                                   const std::function<void()>& run)>;

  Parts(Model& source, std::optional<Options> schedule);

  [[nodiscard]] Outputs run(const NamedArrays& inputs, const Watch& watch = {});
  void reset();

  std::vector<Plan> plans;  ///< Of the latest call.

 private:
  [[nodiscard]] const std::shared_ptr<CachedPlan>& copy_of(const std::shared_ptr<CachedPlan>& plan);

  std::shared_ptr<Model::Parts> model_;
  stages::StagedModel& staged_;
  std::optional<Options> schedule_;
  std::map<std::shared_ptr<CachedPlan>, std::shared_ptr<CachedPlan>> copies_;  ///< By the model's.
  Model::State state_;
  Caller caller_;  ///< For the plans that have no state.
};

}  // namespace braid
