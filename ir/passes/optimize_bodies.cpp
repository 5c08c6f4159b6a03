#include <braid/ir/in_context.h>
#include <braid/ir/passes/optimize_bodies.h>

#include <memory>
#include <utility>
#include <vector>

namespace braid::passes {
namespace {

/// Moves into the bodies the inputs that have been folded, so that they are packed like any weight.
void move_constants_in(const Program& program, Instruction& instruction,
                       std::vector<Program>& bodies) {
  for (auto i = std::ssize(instruction.inputs) - 1; i > 0; --i) {
    const Tensor& tensor = program.tensors[instruction.inputs[i].tensor];
    if (tensor.role != Role::Constant) continue;
    for (Program& body : bodies) {
      body.tensors[body.inputs[i]] = tensor;
      body.inputs.erase(body.inputs.begin() + i);
    }
    instruction.inputs.erase(instruction.inputs.begin() + i);
  }
}

}  // namespace

Program optimize_bodies(Program program, const std::function<Program(Program)>& optimize) {
  for (InstructionId id = 0; id < program.instructions.size(); ++id) {
    Instruction& instruction = program.instructions[id];
    if (instruction.bodies.empty()) continue;
    std::vector<Program> bodies;
    bodies.reserve(instruction.bodies.size());
    for (const auto& body : std::exchange(instruction.bodies, {})) bodies.push_back(*body);
    move_constants_in(program, instruction, bodies);
    for (Program& body : bodies) {
      instruction.bodies.push_back(std::make_shared<const Program>(
          in_context([&] { return describe_instruction(program, id); },
                     [&] { return optimize(std::move(body)); })));
    }
  }
  return program;
}

}  // namespace braid::passes
