#include <braid/ir/passes/likeness.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>

#include <map>

namespace braid::passes {

Program share_duplicates(Program program) {
  Rewrite rewrite(std::move(program));
  std::map<Likeness, InstructionId> firsts;
  for (const InstructionId id : rewrite.ids()) {
    if (!rewrite.defines_temporary(id)) continue;
    const Instruction& later = rewrite[id];
    std::optional<Likeness> likeness = Likeness::of(later);
    if (!likeness) continue;
    for (const View& input : later.inputs) likeness->add_view(input);
    const InstructionId twin = firsts.try_emplace(std::move(*likeness), id).first->second;
    if (twin != id && rewrite.redirect_readers(later.outputs[0], rewrite[twin].outputs[0]))
      rewrite.erase(id);
  }
  return rewrite.finish();
}

}  // namespace braid::passes
