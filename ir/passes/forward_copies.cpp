#include <braid/ir/operator.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>

#include <algorithm>

namespace braid::passes {

Program forward_copies(Program program) {
  if (std::ranges::none_of(program.instructions, is_copy, &Instruction::opcode)) return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& copy = rewrite[id];
    if (!is_copy(copy.opcode) || !rewrite.defines_temporary(id)) continue;
    // `write_in_place` does better: it saves the source's memory too.
    if (rewrite.is_mutable(copy.outputs[0]) && rewrite.producer(copy.inputs[0].tensor)) continue;
    if (copy.inputs[0].dtype == copy.outputs[0].dtype &&
        rewrite.redirect_readers(copy.outputs[0], copy.inputs[0])) {
      rewrite.erase(id);
    }
  }
  return rewrite.finish();
}

}  // namespace braid::passes
