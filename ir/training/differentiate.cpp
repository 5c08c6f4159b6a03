#include <braid/ir/require.h>
#include <braid/ir/training/differentiate.h>
#include <braid/ir/training/rules/rules.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::training {
namespace {

const Rules& all_rules() {
  static const Rules all = [] {
    Rules rules = elementwise_rules();
    for (Rules family : {matmul_rules(), movement_rules(), row_rules(), window_rules()})
      rules.merge(family);
    return rules;
  }();
  return all;
}

/// Rules read an instruction's operands after the whole forward pass.
void require_lasting_operands(const Program& program, const Instruction& instruction,
                              const std::vector<bool>& is_written_from_here) {
  for (const View& operand : operands_of(instruction)) {
    if (program.tensors[operand.tensor].is_mutable && is_written_from_here[operand.tensor]) {
      fail<UnsupportedError>("it has no gradient, because {} is overwritten",
                             describe_tensor(program, operand.tensor));
    }
  }
}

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

std::vector<Value> differentiate(Builder& builder, const Program& forward, const View& loss,
                                 const std::vector<TensorId>& parameters) {
  const std::vector<bool> varies = find_varying(forward, parameters);
  Adjoints adjoints({parameters.begin(), parameters.end()});
  builder.set_category(Category::Gradient);
  adjoints.add(loss, builder.scalar(1, arithmetic_type(loss.dtype)).broadcast_to(loss.shape));

  std::vector<bool> is_written_from_here(forward.tensors.size(), false);
  for (InstructionId id = forward.instructions.size(); id-- > 0;) {
    const Instruction& instruction = forward.instructions[id];
    for (const View& output : instruction.outputs) is_written_from_here[output.tensor] = true;
    if (stops_gradient(instruction)) continue;
    std::vector<bool> wanted;
    for (const View& input : instruction.inputs)
      wanted.push_back(varies[input.tensor] && input.size() > 0);
    const auto matters = [&](const View& y) { return y.size() > 0 && adjoints.has_any(y.tensor); };
    if (std::ranges::count(wanted, true) == 0 || std::ranges::none_of(instruction.outputs, matters))
      continue;
    try {
      if (definition_of(instruction.opcode).gradient != Gradient::Rule)
        fail<UnsupportedError>("it has no gradient");
      require_lasting_operands(forward, instruction, is_written_from_here);
      const Builder::Scope scope(builder, instruction.name);
      const auto rule = all_rules().at(instruction.opcode);
      rule({instruction, adjoints.total(instruction.outputs[0]), wanted, adjoints});
    } catch (const UnsupportedError& error) {
      fail<UnsupportedError>("{} '{}' lies between a parameter and the loss, but {}",
                             to_string(instruction.opcode), instruction.name, error.what());
    }
  }

  std::vector<Value> gradients;
  for (const TensorId id : parameters) {
    const View whole = builder.whole(id).view();
    gradients.push_back(
        adjoints.has_any(id)
            ? adjoints.total(whole)
            : builder.scalar(0, arithmetic_type(whole.dtype)).broadcast_to(whole.shape));
  }
  return gradients;
}

}  // namespace braid::training
