#pragma once

#include <braid/engine/stages/call.h>
#include <braid/engine/stages/carried.h>

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace braid::stages {

/// The calls of an ONNX model in which sizes depend on data. Any number of threads may make them.
class StagedModel {
 public:
  explicit StagedModel(Model::Parts& model);

  /// As those of a Model. Plans with state run on `state`.
  [[nodiscard]] Outputs run(const NamedArrays& inputs, Model::State& state) {
    return run(inputs, state, on_instances(state));
  }
  void run_on(const InputTypes& types, std::span<const CallerBuffer> inputs,
              const Model::AllocateOutput& allocate, CUstream_st* stream, Model::State& state);

  /// With the caller's own way to run a plan.
  [[nodiscard]] Outputs run(const NamedArrays& inputs, Model::State& state,
                            const RunPlan& run_plan);

  /// The usual way, which is on the model's instances.
  [[nodiscard]] RunPlan on_instances(Model::State& state);

  /// That of the first stage, for such inputs. Null if the stage has nothing to compute.
  [[nodiscard]] std::shared_ptr<CachedPlan> first_plan(const InputTypes& types);

 private:
  /// Gives room for an output, on the device or on the host.
  using Destination = std::function<std::byte*(std::size_t index, const TensorType& type)>;

  void call(Scope inputs, const Destination& destination, Model::State& state,
            const RunPlan& run_plan);
  void run_from(const onnx_import::Stage& first, Scope scope, const Destination& destination,
                const RunPlan& run_plan, Carried* carried);
  [[nodiscard]] const onnx_import::Stage& first_stage(const Scope& inputs);
  [[nodiscard]] std::shared_ptr<Memory> borrow_memory();

  Model::Parts& model_;
  const onnx_import::Graph& graph_;
  std::vector<std::string> output_names_;  ///< Without those that are state.
  std::shared_ptr<scheduler::Device> device_;
  Plans plans_;
  const onnx_import::Stage& whole_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Memory>> spare_memories_;
  std::size_t memories_ = 0;
};

/// Throws InputError unless some call of the model has needed them.
[[nodiscard]] StagedModel& stages_of(Model::Parts& model);

}  // namespace braid::stages
