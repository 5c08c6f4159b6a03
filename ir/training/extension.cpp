#include <braid/ir/training/extension.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::training {

Extension::Extension(Program base) : base_(std::move(base)) {
  // These only hold the ids of the base's tensors.
  for (const Tensor& tensor : base_.tensors) builder_.mutable_buffer(tensor.type);
}

Value Extension::whole(TensorId tensor) {
  return value(whole_view(tensor, builder_.program().tensors[tensor].type));
}

void Extension::output(std::string name, const Value& value, DType dtype) {
  const Value copy = builder_.buffer({dtype, value.shape()});
  builder_.assign(copy, value);
  builder_.output(std::move(name), copy);
}

Program Extension::finish() const {
  const Program& added = builder_.program();
  Program program = base_;
  program.tensors.insert(program.tensors.end(), added.tensors.begin() + std::ssize(base_.tensors),
                         added.tensors.end());
  program.inputs.insert(program.inputs.end(), added.inputs.begin(), added.inputs.end());
  program.outputs.insert(program.outputs.end(), added.outputs.begin(), added.outputs.end());
  for (Instruction instruction : added.instructions) {
    for (InstructionId& earlier : instruction.after) earlier += base_.instructions.size();
    program.instructions.push_back(std::move(instruction));
  }
  return program;
}

}  // namespace braid::training
