#include <braid/ir/operator.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

/// Whether a relu of `part` would need a kernel of its own, as far as can be told before fusing.
bool needs_kernel(const Rewrite& rewrite, const View& part) {
  const auto id = rewrite.producer(part.tensor);
  if (!id || !rewrite.sole_consumer(*id) || !rewrite.is_whole(part)) return true;
  return rewrite[*id].opcode != op::add && !traits_of(rewrite[*id]).absorbs_relu;
}

void split(Rewrite& rewrite, InstructionId concat_id, InstructionId relu_id) {
  Instruction concat = rewrite[concat_id];
  const Instruction& relu = rewrite[relu_id];
  const auto is_costly = [&](const View& part) { return needs_kernel(rewrite, part); };
  const auto changes_type = [&](const View& view) { return view.dtype != relu.outputs[0].dtype; };
  if (!same_elements(relu.inputs[0], concat.outputs[0]) || rewrite.is_mutable(relu.outputs[0]) ||
      !rewrite.can_run_at(relu_id, concat) ||
      std::ranges::any_of(operands_of(concat), changes_type) ||
      std::ranges::count_if(concat.inputs, is_costly) > 1) {
    return;
  }
  for (View& part : concat.inputs) {
    const View rectified = rewrite.add_temporary(part.type(), storage_order(part));
    rewrite.insert_before(relu_id, {op::relu, {part}, {rectified}});
    part = rectified;
  }
  concat.outputs = relu.outputs;
  rewrite.erase(concat_id);
  rewrite.replace(relu_id, std::move(concat));
}

}  // namespace

Program split_relus(Program program) {
  if (!contains(program, op::concat)) return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    if (rewrite[id].opcode != op::concat) continue;
    const auto follower = rewrite.sole_consumer(id);
    if (follower && rewrite[*follower].opcode == op::relu) split(rewrite, id, *follower);
  }
  // A part may have had a relu already, for its other readers.
  return share_duplicates(rewrite.finish());
}

}  // namespace braid::passes
