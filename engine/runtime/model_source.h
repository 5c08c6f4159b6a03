#pragma once

#include <braid/engine/compile/compile_cache.h>
#include <braid/engine/formats/given_weights.h>
#include <braid/engine/formats/plan_file/saved_plans.h>
#include <braid/engine/model.h>
#include <braid/engine/runtime/interruptible_mutex.h>
#include <braid/engine/runtime/signature.h>
#include <braid/engine/state/bindings.h>
#include <braid/ir/onnx/import.h>
#include <braid/ir/onnx/restoration.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <variant>
#include <vector>

namespace braid {

/// What a plan is asked for by.
struct PlanKey {
  Dims sizes;          ///< For a ProgramFamily, or for state that grows.
  InputTypes types;    ///< For any other source.
  NamedArrays values;  ///< Of inputs. Only those that decide a shape matter.

  /// For writing the program. It does not tell plans apart.
  onnx_import::Pinning pinning = onnx_import::Pinning::Any;
};

/// In the sizes of a key for state that grows. The last three are those of a RowRange, if it has
/// one.
inline constexpr const char* capacity_key = "capacity";
inline constexpr const char* fewest_key = "fewest rows";
inline constexpr const char* most_key = "most rows";
inline constexpr const char* added_key = "added rows";

/// The state from which a plan for a RowRange takes an input that grows, padded to `type`.
[[nodiscard]] std::string padded_state(const std::string& input, const TensorType& type);

/// A program that is written, and has yet to be compiled.
struct Draft {
  NamedArrays pinned;  ///< The values of the key that it was written for.
  std::function<Plan(const Options& options, CompileCache& cache)> compile;
  Dims rows;  ///< As in a KeepingProgram.
};

/// Where a Model's programs come from. Any number of threads may ask it for them.
class ModelSource {
 public:
  using Content = std::variant<onnx_import::Graph, Program, plan_file::SavedPlans, ProgramFamily>;

  /// Whichever kind the file holds.
  [[nodiscard]] static Content open(const std::filesystem::path& path, const Options& options,
                                    const Dims& dims);

  ModelSource(Content content, const Options& options, const Dims& dims);

  /// Null unless it is a file of those.
  [[nodiscard]] const plan_file::SavedPlans* saved_plans() const {
    return std::get_if<plan_file::SavedPlans>(&content_);
  }

  /// Null unless it is an ONNX model that can run in stages: one with no given weights.
  [[nodiscard]] const onnx_import::Graph* graph_for_stages() const {
    return weights_ ? nullptr : std::get_if<onnx_import::Graph>(&content_);
  }

  /// Whether `draft` calls the user's function, which must stay on the user's thread.
  [[nodiscard]] bool is_family() const { return std::holds_alternative<ProgramFamily>(content_); }

  [[nodiscard]] std::vector<std::filesystem::path> weight_files(
      const std::filesystem::path& own_file) const;
  [[nodiscard]] const Signature& signature() const { return signature_; }
  [[nodiscard]] std::vector<Port> outputs() const;
  [[nodiscard]] const StateBindings& state() const { return state_; }
  [[nodiscard]] scheduler::OpenSizes open_sizes() const;

  void use_weights(GivenWeights weights);

  /// These throw InputError if the model takes no such inputs, or they leave a size open.
  [[nodiscard]] PlanKey key_for(const NamedArrays& inputs) const;
  [[nodiscard]] PlanKey key_for(const Dims& sizes, const NamedArrays& like) const;
  [[nodiscard]] PlanKey family_key(const InputTypes& given) const;
  [[nodiscard]] InputTypes types_for(const Dims& sizes) const;

  [[nodiscard]] Draft draft(const PlanKey& key);

  /// With what training needs to know of it.
  [[nodiscard]] Program whole_program(const PlanKey& key);

 private:
  /// With those that are state.
  [[nodiscard]] std::vector<Port> all_outputs() const;
  [[nodiscard]] StateBindings bind_state(const Options& options) const;

  [[nodiscard]] onnx_import::Imported import_graph(const onnx_import::Graph& graph,
                                                   const PlanKey& key) const;

  /// `restored` takes the place of an ONNX model's own graph.
  [[nodiscard]] onnx_import::Imported write(const PlanKey& key,
                                            const std::optional<onnx_import::Graph>& restored);

  /// With its state. The last argument gets the `rows` of a KeepingProgram.
  [[nodiscard]] onnx_import::Imported write_keeping(PlanKey key, Dims& rows);

  const Content content_;
  Signature signature_;
  const StateBindings state_;
  InterruptibleMutex weights_mutex_;
  std::optional<GivenWeights> weights_;
  std::optional<onnx_import::Graph> with_named_weights_;  ///< For `weights_` to fit.
};

}  // namespace braid
