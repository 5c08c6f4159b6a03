#pragma once

#include <braid/ir/interrupt.h>
#include <braid/ir/program.h>

#include <utility>
#include <vector>

namespace braid::passes {

/// Has `replace(instruction, list)` append what takes each instruction's place. An explicit edge
/// then joins all the replacements of its two ends. Unlike Rewrite, this allows several writers
/// for what had one, so it is for the last passes.
template <class Replace>
void replace_each(Program& program, Replace replace) {
  std::vector<Instruction> list;
  list.reserve(program.instructions.size());
  std::vector<InstructionId> starts = {0};
  for (Instruction& instruction : program.instructions) {
    check_interrupt();
    for (const InstructionId earlier : std::exchange(instruction.after, {})) {
      for (InstructionId id = starts[earlier]; id < starts[earlier + 1]; ++id)
        instruction.after.push_back(id);
    }
    replace(std::move(instruction), list);
    starts.push_back(list.size());
  }
  program.instructions = std::move(list);
}

}  // namespace braid::passes
