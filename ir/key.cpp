// Each of these names every member, so that a new one cannot be left out of the key.

#include <braid/ir/key.h>

#include <algorithm>
#include <variant>

namespace braid {

void Key::append(const View& view) {
  const auto& [tensor, dtype, shape, strides, offset] = view;
  add(dtype, shape, strides, offset);
}

void Key::append(const Expression::Step& step) {
  const auto& [opcode, arguments, dtype] = step;
  add(opcode, arguments, dtype);
}

void Key::append(const Expression& expression) {
  const auto& [inputs, literals, steps] = expression;
  add(inputs, literals, steps);
}

void Key::add_operation(const Instruction& instruction) {
  const auto& [opcode, inputs, outputs, attributes, name, category, after, host_task, device_task,
               prologues, epilogue, bodies] = instruction;
  bytes_.reserve(bytes_.size() + 128 * (1 + inputs.size() + outputs.size()));
  add(opcode, host_task.get(), device_task.get(), epilogue, attributes.size());
  for (const auto& [key, value] : attributes) {
    add(key, value.index());
    std::visit([this](const auto& content) { add(content); }, value);
  }
  for (const auto& body : bodies) add(body.get());
  add(prologues.size());
  for (const auto& [input, prologue] : prologues) add(input, prologue);
}

void Key::append(const Instruction& instruction) {
  const std::vector<View>& inputs = instruction.inputs;
  add_operation(instruction);
  add(inputs, instruction.outputs);

  constexpr std::size_t most_compared = 32;
  for (const std::vector<View>* views : {&inputs, &instruction.outputs}) {
    for (const View& view : *views) {
      if (inputs.size() > most_compared) {
        add(view.tensor - inputs[0].tensor);
      } else {
        add(std::ranges::find(inputs, view.tensor, &View::tensor) - inputs.begin());
      }
    }
  }
}

}  // namespace braid
