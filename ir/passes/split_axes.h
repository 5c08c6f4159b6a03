#pragma once

#include <braid/ir/program.h>

#include <vector>

namespace braid::passes {

/// `carry_all_over` for `operand`, which is one of the host's. If its axes cannot describe `views`,
/// as a group norm's rows cannot describe channels and pixels, elementwise work, a reduction or a
/// norm first splits them in all its operands. That never changes what the host computes.
bool split_and_carry_over(Instruction& host, const View& operand, const View& whole,
                          std::vector<View>& views);

}  // namespace braid::passes
