#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>

#include <algorithm>
#include <map>

namespace braid::passes {

Program share_duplicates(Program program) {
  Rewrite rewrite(std::move(program));
  std::map<std::vector<std::pair<TensorId, std::int64_t>>, std::vector<InstructionId>> by_sources;
  for (const InstructionId id : rewrite.ids()) {
    if (!rewrite.defines_temporary(id)) continue;
    const Instruction& later = rewrite[id];
    std::vector<std::pair<TensorId, std::int64_t>> sources;
    for (const View& input : later.inputs) sources.emplace_back(input.tensor, input.offset);

    std::vector<InstructionId>& candidates = by_sources[sources];
    const auto twin = std::ranges::find_if(candidates, [&](InstructionId other) {
      const Instruction& earlier = rewrite[other];
      return earlier.opcode == later.opcode && earlier.inputs == later.inputs &&
             earlier.attributes == later.attributes && earlier.category == later.category &&
             earlier.outputs[0].dtype == later.outputs[0].dtype;
    });
    if (twin != candidates.end() &&
        rewrite.redirect_readers(later.outputs[0], rewrite[*twin].outputs[0])) {
      rewrite.erase(id);
    } else {
      candidates.push_back(id);
    }
  }
  return rewrite.finish();
}

}  // namespace braid::passes
