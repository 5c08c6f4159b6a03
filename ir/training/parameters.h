#pragma once

#include <braid/ir/program.h>

#include <string>
#include <string_view>
#include <vector>

namespace braid::training {

// Of a snapshot's keys.
constexpr std::string_view parameter_prefix = "parameters/";
constexpr std::string_view state_prefix = "state/";

/// The key of the count of runs, which a snapshot has unless it holds parameters alone.
constexpr std::string_view runs_key = "runs";

/// The key of what a Trainer's tuning found, which a Step passes over.
constexpr std::string_view tuning_key = "tuning";

[[nodiscard]] inline std::string parameter_key(std::string_view name) {
  return std::string(parameter_prefix).append(name);
}

/// A constant that could be trained.
struct NamedConstant {
  std::string name;
  std::vector<TensorId> tensors;  ///< Several if they have one name and share their elements.
};

/// The named floating constants that an instruction reads, in order. A scalar is among them only if
/// it has an origin. If any two have one name, all names start with the scope of the first reader.
[[nodiscard]] std::vector<NamedConstant> named_constants(const Program& program);

/// Whether it is one of the model's parameters or buffers, and not a literal or a mask.
[[nodiscard]] bool is_weight(const Program& program, const NamedConstant& constant);

/// Whether it is a weight that is not known to be a buffer.
[[nodiscard]] bool is_parameter(const Program& program, const NamedConstant& constant);

/// Whether `name` matches one of the `patterns`, in which `*` stands for any text.
[[nodiscard]] bool matches_any(const std::vector<std::string>& patterns, std::string_view name);

/// The parameters that are not frozen, and that the gradient of an output reaches. Throws
/// InputError for a pattern that matches nothing.
[[nodiscard]] std::vector<NamedConstant> trainable_constants(
    const Program& program, const std::vector<std::string>& frozen);

/// The names of the other weights, and of the floating scalars that may be meant as parameters.
[[nodiscard]] std::vector<std::string> untrained_names(const Program& program,
                                                       const std::vector<std::string>& trained);

}  // namespace braid::training
