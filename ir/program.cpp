#include <braid/ir/program.h>

#include <fmt/core.h>

#include <array>

namespace braid {

std::string_view to_string(Role role) {
  constexpr std::array names = {"input", "output", "constant", "state", "temporary"};
  return names.at(static_cast<std::size_t>(role));
}

std::string_view to_string(Category category) {
  constexpr std::array names = {"inference", "loss", "gradient", "optimisation"};
  return names.at(static_cast<std::size_t>(category));
}

std::string describe_instruction(const Program& program, InstructionId id) {
  const Instruction& instruction = program.instructions.at(id);
  if (instruction.name.empty())
    return fmt::format("instruction {} ({})", id, to_string(instruction.opcode));
  return fmt::format("instruction {} ({} '{}')", id, to_string(instruction.opcode),
                     instruction.name);
}

std::string describe_tensor(const Program& program, TensorId id) {
  const std::string& name = program.tensors.at(id).name;
  return name.empty() ? fmt::format("tensor {}", id) : fmt::format("tensor {} ('{}')", id, name);
}

}  // namespace braid
