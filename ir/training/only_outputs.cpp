#include <braid/ir/passes/passes.h>
#include <braid/ir/require.h>
#include <braid/ir/training/step.h>

#include <algorithm>

namespace braid::training {

Program only_outputs(Program program, const std::vector<std::string>& names) {
  validate(program);
  const auto name_of = [&](TensorId id) { return program.tensors[id].name; };
  for (const std::string& name : names) {
    BRAID_REQUIRE(std::ranges::count(program.outputs, name, name_of) > 0,
                  "the program has no output named '{}'", name);
  }
  const auto demote = [&](std::vector<TensorId>& list, const auto& is_dropped) {
    for (const TensorId id : list) {
      if (is_dropped(id)) program.tensors[id].role = Role::Temporary;
    }
    std::erase_if(list, is_dropped);
    program = passes::remove_unused(std::move(program));
  };
  demote(program.outputs, [&](TensorId id) { return std::ranges::count(names, name_of(id)) == 0; });

  std::vector<bool> is_touched(program.tensors.size(), false);
  for (const Instruction& instruction : program.instructions) {
    for (const View& view : instruction.inputs) is_touched[view.tensor] = true;
    for (const View& view : instruction.outputs) is_touched[view.tensor] = true;
  }
  demote(program.inputs, [&](TensorId id) { return !is_touched[id]; });
  return program;
}

}  // namespace braid::training
