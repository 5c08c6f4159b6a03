#pragma once

#include <braid/engine/stages/carried.h>
#include <braid/engine/state/step_plans.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace braid {

/// The one instance on which the plans that have state run, for a model or a fork. Its calls take
/// turns. Only a family of programs does without, until it is forked.
class Model::State {
 public:
  using Use = std::function<void(Instance::Parts& instance)>;

  explicit State(const std::shared_ptr<Parts>& model, Caller caller = {});

  [[nodiscard]] std::shared_ptr<State> fork();
  void reset();
  void synchronize();

  /// Calls `use`, which must not run the plan, unless the plan does not fit the state as it is.
  void prepare(const std::shared_ptr<CachedPlan>& plan, const Use& use);

  // Where the state does not grow, the inputs alone decide the plan.
  [[nodiscard]] Outputs run(const Parts::Compiled& compiled, const NamedArrays& inputs);
  void run_on(const std::shared_ptr<CachedPlan>& plan, std::span<const CallerBuffer> inputs,
              std::span<const CallerBuffer> outputs, CUstream_st* stream);

  void run_with(const std::shared_ptr<CachedPlan>& plan, const Use& run);

  // Where it does, each call has to choose its plan.
  [[nodiscard]] std::shared_ptr<Variant> next_variant(const InputTypes& given,
                                                      const NamedArrays& values, bool may_compile);
  [[nodiscard]] Outputs run_next(const NamedArrays& inputs);

  /// `like` was the next variant for these `ports`, which say what `inputs` are.
  void run_next_on(const Variant& like, const std::vector<SizedPort>& ports,
                   std::span<const CallerBuffer> inputs, std::span<const CallerBuffer> outputs,
                   CUstream_st* stream);

  /// For a call in stages, which may use `run_with`. The state first moves out of the instance, and
  /// stays out until it is reset.
  void carry(const std::function<void(stages::Carried& carried)>& call);

 private:
  [[nodiscard]] std::unique_ptr<stages::Carried> move_out();
  void require_at_home() const;

  /// Moves the state to where the plan needs it. If that fails, the state stays as it was.
  [[nodiscard]] Instance::Parts& instance_for(const std::shared_ptr<CachedPlan>& plan,
                                              std::span<const CallerBuffer> inputs = {});

  /// Issues the copy of an input that grows to the state in which the step's plan finds it.
  void pad(const Step& step, const SizedPort& input, const std::byte* from);

  std::shared_ptr<Parts> model_;
  std::shared_ptr<StepPlans> plans_;
  InterruptibleMutex carrying_;  ///< Taken before `turn_`.
  InterruptibleMutex turn_;
  std::unique_ptr<stages::Carried> carried_;  ///< Set under both.
  Caller caller_;
  std::shared_ptr<CachedPlan> latest_;  ///< The state fits it.
  Extent extent_;
  bool is_fresh_ = true;
};

}  // namespace braid
