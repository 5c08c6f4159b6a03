#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>

#include <algorithm>

namespace braid::passes {
namespace {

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
  program = remove_unread_instructions(std::move(program));
  const auto for_each_view = [&](auto visit) {
    for (Instruction& instruction : program.instructions) {
      std::ranges::for_each(instruction.inputs, visit);
      std::ranges::for_each(instruction.outputs, visit);
    }
  };
  std::vector<bool> is_touched(program.tensors.size(), false);
  for_each_view([&](const View& view) { is_touched[view.tensor] = true; });

  std::vector<Tensor> kept;
  std::vector<TensorId> new_id(program.tensors.size());
  for (TensorId id = 0; id < program.tensors.size(); ++id) {
    const Role role = program.tensors[id].role;
    if (!is_touched[id] && (role == Role::Constant || role == Role::Temporary)) continue;
    new_id[id] = kept.size();
    kept.push_back(std::move(program.tensors[id]));
  }
  program.tensors = std::move(kept);
  for_each_view([&](View& view) { view.tensor = new_id[view.tensor]; });
  for (TensorId& id : program.inputs) id = new_id[id];
  for (TensorId& id : program.outputs) id = new_id[id];
  return program;
}

}  // namespace braid::passes
