#pragma once

// Matches the names of a snapshot, or of a module's `state_dict`, with a program's constants.

#include <braid/ir/training/step.h>

#include <cstdint>
#include <string>
#include <vector>

namespace braid::training {

/// They differ in what a name means once an exporter has merged or folded the tensor.
enum class SavedBy : std::uint8_t {
  Braid,   ///< It is the constant of that name.
  Module,  ///< It is the tensor that the module had.
};

struct Fitted {
  /// The same computation. Each transposed weight is the module's own matrix again, unless the
  /// snapshot has it as it was exported.
  Program program;

  Snapshot snapshot;                 ///< With the program's names.
  std::vector<std::string> missing;  ///< The weights that might be expected, and were not given.
};

/// Throws InputError, with the cause, if a parameter is unknown or cannot take the given value.
[[nodiscard]] Fitted fit(Program program, const Snapshot& snapshot, SavedBy saved_by);

/// Puts the parameters and state of a snapshot that has been fitted into its program.
[[nodiscard]] Program with_values(Program program, const Snapshot& fitted);

}  // namespace braid::training
