#pragma once

#include <braid/engine/runtime/model_parts.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

namespace braid {

/// How far the state of a model has grown.
struct Extent {
  Dims rows;  ///< By the name of each state that grows. Empty at the start.
  std::int64_t capacity = 0;
};

/// The plan for one call of a model whose state grows.
struct Step {
  Model::Parts::Compiled compiled;
  Extent after;
  InputTypes padded;  ///< The inputs that the plan takes from state, and their types there.
};

/// Chooses a plan for a range of lengths wherever that is proved right, and otherwise one for the
/// true length. A model and its forks share one, from any number of threads.
class StepPlans {
 public:
  explicit StepPlans(std::shared_ptr<Model::Parts> model) : model_(std::move(model)) {}

  /// `given` has the types of all inputs but the state. Unless it `may_compile`, there is a result
  /// only for a plan that it has had before.
  [[nodiscard]] std::optional<Step> choose(const InputTypes& given, const NamedArrays& values,
                                           const Extent& extent, bool may_compile);

 private:
  [[nodiscard]] std::optional<Model::Parts::Compiled> plan_for(const PlanKey& key,
                                                               bool may_compile);

  /// `exact` is the key for the true length, at which all the state has this many `rows`.
  [[nodiscard]] std::optional<Step> choose_range(const PlanKey& exact, std::int64_t rows,
                                                 std::int64_t first_capacity, bool may_compile);

  /// The rows that such a call appends, or 0 if its state does not grow evenly.
  [[nodiscard]] std::int64_t rows_added(const PlanKey& exact, std::int64_t rows, bool may_compile);

  /// The same call, when the state has `more` rows than in `types`.
  [[nodiscard]] InputTypes longer(InputTypes types, std::int64_t more) const;

  std::shared_ptr<Model::Parts> model_;
  std::mutex mutex_;
  std::optional<bool> is_on_host_;
  std::map<std::string, std::int64_t> added_;  ///< By the types at length 0.
  std::map<std::string, bool> is_refused_;     ///< By the types and the range.
};

}  // namespace braid
