#include <braid/ir/key.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <unordered_map>

namespace braid::passes {
namespace {

/// Whether two instructions may apply one operator to the same places. If none do, nothing is
/// shared, and so no others come to be alike either.
bool may_have_duplicates(const Program& program) {
  constexpr std::uint64_t multiplier = 0x9E3779B97F4A7C15;
  std::vector<std::uint64_t> hashes;
  hashes.reserve(program.instructions.size());
  for (const Instruction& instruction : program.instructions) {
    std::uint64_t& hash = hashes.emplace_back(static_cast<std::uint64_t>(instruction.opcode));
    for (const View& input : instruction.inputs)
      hash = (hash * multiplier + input.tensor) * multiplier + input.offset;
  }
  std::ranges::sort(hashes);
  return std::ranges::adjacent_find(hashes) != hashes.end();
}

}  // namespace

Program share_duplicates(Program program) {
  if (!may_have_duplicates(program)) return program;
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
