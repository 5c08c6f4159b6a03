#pragma once

#include <braid/ir/program.h>

#include <string>
#include <string_view>
#include <vector>

namespace braid::training {

// Of a snapshot's keys.
constexpr std::string_view parameter_prefix = "parameters/";
constexpr std::string_view state_prefix = "state/";

/// The key of what a Trainer's tuning found, which a Step passes over.
constexpr std::string_view tuning_key = "tuning";

/// A constant that could be trained.
struct NamedConstant {
  std::string name;
  std::vector<TensorId> tensors;  ///< Several if they have one name and share their elements.
};

/// The named floating constants that have an axis and that an instruction reads, in order. If any
/// two have one name, all names start with the scope of the first reader.
[[nodiscard]] std::vector<NamedConstant> named_constants(const Program& program);

/// Whether PyTorch's exporter gave the name, to a tensor that `forward` spells out.
[[nodiscard]] bool is_literal(std::string_view name);

/// The named constants that are neither literals nor masks.
[[nodiscard]] std::vector<NamedConstant> weights_of(const Program& program);

/// The names of the floating scalars that are not known to be literals. Any may be meant as a
/// parameter, but none is trained.
[[nodiscard]] std::vector<std::string> fixed_numbers(const Program& program);

/// The weights that are neither frozen nor statistics. Throws InputError for a pattern that
/// matches nothing.
[[nodiscard]] std::vector<NamedConstant> trainable_constants(
    const Program& program, const std::vector<std::string>& frozen);

}  // namespace braid::training
