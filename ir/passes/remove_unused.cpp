#include <braid/ir/operator.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace braid::passes {
namespace {

/// Whether each instruction does nothing but define values, as in most models.
bool is_functional(const Program& program) {
  const auto is_value = [](const Tensor& tensor) { return !tensor.is_mutable && !tensor.on_host; };
  const auto is_pure = [](const Instruction& instruction) {
    return instruction.after.empty() && !is_opaque(instruction) && instruction.opcode != op::update;
  };
  return std::ranges::all_of(program.tensors, is_value) &&
         std::ranges::all_of(program.instructions, is_pure);
}

/// Counting reads is enough for such a program, and several times cheaper than a Rewrite.
void remove_unread_values(Program& program) {
  std::vector<std::size_t> reads(program.tensors.size(), 0);
  for (const Instruction& instruction : program.instructions) {
    for (const View& input : instruction.inputs) ++reads[input.tensor];
  }
  const auto is_unread = [&](const View& output) {
    return (program.tensors[output.tensor].role == Role::Temporary && reads[output.tensor] == 0) ||
           output.size() == 0;
  };
  for (InstructionId id = program.instructions.size(); id-- > 0;) {
    Instruction& instruction = program.instructions[id];
    if (!std::ranges::all_of(instruction.outputs, is_unread)) continue;
    for (const View& input : instruction.inputs) --reads[input.tensor];
    instruction.outputs.clear();
  }
  std::erase_if(program.instructions, [](const Instruction& one) { return one.outputs.empty(); });
}

Program remove_unread_instructions(Program program) {
  Rewrite rewrite(std::move(program));
  const auto is_unread = [&](const View& output) {
    return output.size() == 0 || (rewrite.tensor(output.tensor).role == Role::Temporary &&
                                  rewrite.readers(output.tensor).empty());
  };
  std::vector<InstructionId> ids = rewrite.ids();
  std::ranges::reverse(ids);
  for (const InstructionId id : ids) {
    if (rewrite.is_pure(id) && std::ranges::all_of(rewrite[id].outputs, is_unread))
      rewrite.erase(id);
  }
  return rewrite.finish();
}

}  // namespace

Program remove_unused(Program program) {
  if (is_functional(program)) {
    remove_unread_values(program);
  } else {
    program = remove_unread_instructions(std::move(program));
  }
  const auto for_each_view = [&](auto visit) {
    for (Instruction& instruction : program.instructions) {
      std::ranges::for_each(instruction.inputs, visit);
      std::ranges::for_each(instruction.outputs, visit);
    }
  };
  std::vector<bool> is_touched(program.tensors.size(), false);
  for_each_view([&](const View& view) { is_touched[view.tensor] = true; });

  TensorId kept = 0;
  std::vector<TensorId> new_id(program.tensors.size());
  for (TensorId id = 0; id < program.tensors.size(); ++id) {
    const Role role = program.tensors[id].role;
    if (!is_touched[id] && (role == Role::Constant || role == Role::Temporary)) continue;
    if (kept != id) program.tensors[kept] = std::move(program.tensors[id]);
    new_id[id] = kept++;
  }
  if (kept == program.tensors.size()) return program;
  program.tensors.resize(kept);
  for_each_view([&](View& view) { view.tensor = new_id[view.tensor]; });
  for (TensorId& id : program.inputs) id = new_id[id];
  for (TensorId& id : program.outputs) id = new_id[id];
  return program;
}

}  // namespace braid::passes
