#pragma once

// When a result counts as right. docs/command-line.md gives the rule and its reasons.

#include <braid/engine/model.h>

#include <optional>
#include <string>
#include <vector>

namespace braid::apps {

/// How one output compares with the expected one.
struct Comparison {
  std::string name;
  double relative_error = 0;
  std::optional<double> bound;  ///< The relative error that passes, where one does.
  std::string fault;            ///< Empty if the output passes.
};

/// How a call was made, and is to be judged.
struct Judging {
  Precision precision = Precision::Float32;
  std::optional<double> tolerance;  ///< It replaces the default rule for floats.
  bool has_earlier_state = false;   ///< Earlier calls have changed the model's state.
};

/// One for each output that `model` gave for `inputs`.
[[nodiscard]] std::vector<Comparison> compare_outputs(const Model& model, const NamedArrays& inputs,
                                                      const std::vector<Array>& actual,
                                                      const std::vector<Array>& expected,
                                                      const Judging& judging);

[[nodiscard]] double largest_error(const std::vector<Comparison>& comparisons);

/// Empty if all pass.
[[nodiscard]] std::string first_fault(const std::vector<Comparison>& comparisons);

}  // namespace braid::apps
