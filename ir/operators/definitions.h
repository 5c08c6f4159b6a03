#pragma once

// Each opcode has an Operator of its name, in its family's file in this folder. Braid does not link
// without it.

#include <braid/ir/operator.h>

namespace braid::definitions {

using enum Family;
using enum Rounding;
using enum Growth;
using enum Gradient;

constexpr std::size_t many = 1 << 20;

#define BRAID_DECLARE(opcode, ...) extern const Operator opcode;
BRAID_OPCODES(BRAID_DECLARE)
#undef BRAID_DECLARE

}  // namespace braid::definitions
