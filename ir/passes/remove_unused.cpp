#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>

#include <algorithm>

namespace braid::passes {
namespace {

/// A quick look, which errs towards yes.
bool may_have_unread_results(const Program& program) {
  std::vector<std::uint8_t> is_read(program.tensors.size(), 0);
  for (const Instruction& instruction : program.instructions) {
    for (const View& input : instruction.inputs) is_read[input.tensor] = 1;
  }
  const auto may_be_unread = [&](const View& output) {
    const Tensor& tensor = program.tensors[output.tensor];
    return tensor.is_mutable || (tensor.role == Role::Temporary && is_read[output.tensor] == 0) ||
           output.size() == 0;
  };
  return std::ranges::any_of(program.instructions, [&](const Instruction& instruction) {
    return std::ranges::all_of(instruction.outputs, may_be_unread);
  });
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
  if (may_have_unread_results(program)) program = remove_unread_instructions(std::move(program));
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
