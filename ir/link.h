#pragma once

#include <braid/ir/program.h>

namespace braid {

/// `first`, and then `second`. An output of `first` feeds the input of `second` that has its name,
/// and the two are then neither. State of the same name is one tensor. Throws InputError if the
/// types of such a pair differ.
[[nodiscard]] Program link(Program first, Program second);

/// Null if it has no tensor of that role and name.
[[nodiscard]] const Tensor* find_tensor(const Program& program, Role role, std::string_view name);

}  // namespace braid
