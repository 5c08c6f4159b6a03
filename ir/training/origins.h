#pragma once

// An exporter turns a module's parameters, buffers and literals all into constants, and then merges
// and folds them. This is what its file still says of each.

#include <braid/ir/program.h>

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace braid::training {

/// What one constant was in the module.
struct Origin {
  enum class Kind : std::uint8_t {
    Parameter,
    Buffer,  ///< Saved with the parameters, but not trained.
    Fixed,   ///< Neither saved nor trained.
  };

  Kind kind = Kind::Parameter;
  bool is_recovered = false;         ///< The file has no tensor for it alone.
  std::string merged_into;           ///< The equal tensor that the file has in its place.
  std::string transpose_of;          ///< The matrix of the module that it is the transpose of.
  std::vector<std::string> sources;  ///< The parameters that it was otherwise computed from.
  std::string doubt;                 ///< Why to train it may not be to train the module.
};

/// A tensor of the module that no constant stands for. With neither field, it is just not used.
struct Omission {
  std::string tied_to;  ///< Another name of the same tensor.
  std::string cause;    ///< Why it cannot be given a value.
};

struct Origins {
  std::map<std::string, Origin, std::less<>> constants;  ///< By the tensor's name.
  std::map<std::string, Omission, std::less<>> omitted;
  std::set<std::string, std::less<>> compiled_in;  ///< Constants that decided a shape or a branch.
  std::string doubt;                               ///< About the model as a whole.
};

/// Empty if the program has none.
[[nodiscard]] inline const Origins& origins_of(const Program& program) {
  static const Origins none;
  return program.origins ? *program.origins : none;
}

/// Null if nothing is recorded.
[[nodiscard]] inline const Origin* find_origin(const Program& program, TensorId constant) {
  const auto& constants = origins_of(program).constants;
  const auto found = constants.find(program.tensors[constant].name);
  return found == constants.end() ? nullptr : &found->second;
}

/// Batch norm's count of batches, which is in every `state_dict` and in no export.
[[nodiscard]] inline bool is_batch_count(std::string_view name) {
  return name.ends_with("num_batches_tracked");
}

}  // namespace braid::training
