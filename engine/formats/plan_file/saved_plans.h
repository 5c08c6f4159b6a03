#pragma once

#include <braid/engine/formats/plan_file/format.h>
#include <braid/engine/model.h>

#include <filesystem>
#include <vector>

namespace braid::plan_file {

/// The plans of a file, for a Model to choose from.
class SavedPlans {
 public:
  /// Keeps those whose sizes agree with `dims`. Throws InputError if none does.
  SavedPlans(const std::filesystem::path& path, const Dims& dims);

  /// The first that takes inputs of these `types` and `values`, which may be only some of its own,
  /// or none. If there is just one plan, that is for any types, since its signature gives the
  /// better message. Throws InputError.
  [[nodiscard]] const StoredPlan& find(const InputTypes& types, const NamedArrays& values) const;

  /// The first that has these sizes. Throws InputError.
  [[nodiscard]] const StoredPlan& find(const Dims& sizes) const;

  [[nodiscard]] const std::vector<StoredPlan>& plans() const { return plans_; }

  /// A size that differs among the plans is open.
  [[nodiscard]] std::vector<Port> inputs() const;
  [[nodiscard]] std::vector<Port> outputs() const;

  /// Whether it has all the plans of its file.
  [[nodiscard]] bool is_whole() const { return is_whole_; }

 private:
  std::vector<StoredPlan> plans_;
  SizeNames size_names_;
  bool is_whole_ = true;
};

/// What a file of `plans` must hold for SavedPlans to name its open sizes as in `outputs`.
[[nodiscard]] SizeNames size_names_for(const std::vector<StoredPlan>& plans,
                                       const std::vector<Port>& outputs);

}  // namespace braid::plan_file
