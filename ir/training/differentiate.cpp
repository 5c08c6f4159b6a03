#include <braid/ir/require.h>
#include <braid/ir/training/differentiate.h>
#include <braid/ir/training/gradient_paths.h>
#include <braid/ir/training/rules/rules.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <map>

namespace braid::training {
namespace {

const std::map<Opcode, Rule>& all_rules() {
  static const auto all = [] {
    std::map<Opcode, Rule> rules;
    for (const auto& family :
         {elementwise_rules(), matmul_rules(), movement_rules(), row_rules(), window_rules()}) {
      for (const Rule& rule : family) rules.emplace(rule.opcode, rule);
    }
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

}  // namespace

std::vector<Value> differentiate(Extension& program, const View& loss,
                                 const std::vector<TensorId>& parameters) {
  const Program& forward = program.base();
  Builder& builder = program.builder();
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
      all_rules()
          .at(instruction.opcode)
          .apply({instruction, adjoints.total(instruction.outputs[0]), wanted, adjoints});
    } catch (const UnsupportedError& error) {
      fail<UnsupportedError>("{} '{}' lies between a parameter and the loss, but {}",
                             to_string(instruction.opcode), instruction.name, error.what());
    }
  }

  std::vector<Value> gradients;
  for (const TensorId id : parameters) {
    const View whole = program.whole(id).view();
    gradients.push_back(
        adjoints.has_any(id)
            ? adjoints.total(whole)
            : builder.scalar(0, arithmetic_type(whole.dtype)).broadcast_to(whole.shape));
  }
  return gradients;
}

}  // namespace braid::training
