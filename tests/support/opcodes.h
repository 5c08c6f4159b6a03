#pragma once

#include <braid/ir/operator.h>

#include <array>

namespace braid::testing {

#define BRAID_LIST(opcode, ...) op::opcode,
constexpr std::array all_opcodes = {BRAID_OPCODES(BRAID_LIST)};
#undef BRAID_LIST

}  // namespace braid::testing
