#include <braid/ir/operator.h>
#include <braid/ir/training/gradient_paths.h>

#include <algorithm>

namespace braid::training {
namespace {

/// Marks the floating `targets` if any of the `sources` is marked.
void spread(const std::vector<View>& sources, const std::vector<View>& targets,
            std::vector<bool>& marks) {
  if (std::ranges::none_of(sources, [&](const View& x) { return marks[x.tensor]; })) return;
  for (const View& target : targets) marks[target.tensor] = is_floating(target.dtype);
}

}  // namespace

bool stops_gradient(const Instruction& instruction) {
  return instruction.opcode == op::detach && !instruction.attributes.contains(attr::doubt.name);
}

std::vector<bool> find_varying(const Program& program, const std::vector<TensorId>& parameters) {
  std::vector<bool> varies(program.tensors.size(), false);
  for (const TensorId id : parameters) varies[id] = true;
  for (const Instruction& instruction : program.instructions) {
    if (!stops_gradient(instruction)) spread(instruction.inputs, instruction.outputs, varies);
  }
  return varies;
}

std::vector<bool> find_reached(const Program& program) {
  std::vector<bool> is_reached(program.tensors.size(), false);
  for (const TensorId id : program.outputs) is_reached[id] = true;
  for (InstructionId id = program.instructions.size(); id-- > 0;) {
    const Instruction& instruction = program.instructions[id];
    if (!stops_gradient(instruction)) spread(instruction.outputs, instruction.inputs, is_reached);
  }
  return is_reached;
}

}  // namespace braid::training
