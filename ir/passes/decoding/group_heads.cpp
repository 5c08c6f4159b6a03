#include <braid/ir/operator.h>
#include <braid/ir/passes/decoding/formula.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

/// How often the copy that made `keys` repeats its input.
std::int64_t repeats_in(const Rewrite& rewrite, const View& keys) {
  const std::optional<InstructionId> id = rewrite.producer(keys.tensor);
  if (!id || rewrite[*id].opcode != op::copy) return 1;
  const View& input = rewrite[*id].inputs[0];
  std::int64_t repeats = 1;
  for (std::int64_t axis = 0; axis < input.rank(); ++axis) {
    if (input.strides[axis] == 0) repeats *= input.shape[axis];
  }
  return repeats;
}

template <class Change>
void change_operands(Instruction& attention, Change change) {
  for (std::size_t i = 0; i < attention.inputs.size(); ++i)
    change(attention.inputs[i], i == 1 || i == 2);
  change(attention.outputs[0], false);
}

/// Lets it read keys and values from before they were repeated for each head of a group.
void read_unrepeated(Rewrite& rewrite, InstructionId id) {
  Instruction attention = rewrite[id];
  const std::int64_t heads = attention.inputs[0].rank() - 3;
  const std::int64_t group = repeats_in(rewrite, attention.inputs[1]);
  if (group <= 1 || attention.inputs[0].shape[heads] % group != 0) return;
  bool is_shared = true;
  change_operands(attention, [&](View& view, bool is_repeated) {
    view.shape.insert(view.shape.begin() + heads, view.shape[heads] / group);
    view.strides.insert(view.strides.begin() + heads, view.strides[heads] * group);
    view.shape[heads + 1] = group;
    if (!is_repeated) return;
    const View source = *Formula(rewrite, view).source();
    is_shared = is_shared && source.strides[heads + 1] == 0 && source.dtype == view.dtype;
    view = source;
  });
  if (is_shared && rewrite.can_run_at(id, attention)) rewrite.replace(id, std::move(attention));
}

/// Heads that share their keys, and have one query each, become the queries of one head.
void stack_single_queries(Rewrite& rewrite, InstructionId id) {
  Instruction attention = rewrite[id];
  const std::int64_t rank = attention.inputs[0].rank();
  if (attention.inputs[0].shape[rank - 2] != 1 || attention.inputs[1].strides[rank - 3] != 0 ||
      attention.inputs[2].strides[rank - 3] != 0 || attribute(attention, attr::causal))
    return;
  change_operands(attention, [&](View& view, bool is_shared) {
    view = select_axes(view, other_axes({is_shared ? rank - 3 : rank - 2}, rank));
  });
  rewrite.replace(id, std::move(attention));
}

}  // namespace

Program group_heads(Program program) {
  const auto may_change = [](const Instruction& instruction) {
    return instruction.opcode == op::attention && instruction.inputs[0].rank() > 2 &&
           instruction.outputs[0].size() > 0;
  };
  if (std::ranges::none_of(program.instructions, may_change)) return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    if (!may_change(rewrite[id]) || !rewrite.is_pure(id)) continue;
    read_unrepeated(rewrite, id);
    stack_single_queries(rewrite, id);
  }
  return rewrite.finish();
}

}  // namespace braid::passes
