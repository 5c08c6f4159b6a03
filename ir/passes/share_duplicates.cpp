#include <braid/ir/key.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>

#include <string>
#include <unordered_map>

namespace braid::passes {

Program share_duplicates(Program program) {
  Rewrite rewrite(std::move(program));
  std::unordered_map<std::string, InstructionId> firsts;
  for (const InstructionId id : rewrite.ids()) {
    if (!rewrite.defines_temporary(id)) continue;
    const Instruction& later = rewrite[id];
    Key key;
    key.add_operation(later);
    key.add(later.category, later.outputs[0].dtype);
    for (const View& input : later.inputs) key.add(input.tensor, input);
    const InstructionId twin = firsts.try_emplace(key.take(), id).first->second;
    if (twin != id && rewrite.redirect_readers(later.outputs[0], rewrite[twin].outputs[0]))
      rewrite.erase(id);
  }
  return rewrite.finish();
}

}  // namespace braid::passes
