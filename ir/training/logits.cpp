#include <braid/ir/operator.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/require.h>
#include <braid/ir/training/losses.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <optional>

namespace braid::training {
namespace {

/// Null unless exactly one instruction writes the tensor.
Instruction* sole_writer(Program& program, TensorId tensor) {
  Instruction* writer = nullptr;
  for (Instruction& instruction : program.instructions) {
    if (std::ranges::count(instruction.outputs, tensor, &View::tensor) == 0) continue;
    if (writer != nullptr) return nullptr;
    writer = &instruction;
  }
  return writer;
}

std::ptrdiff_t count_readers(const Program& program, TensorId tensor) {
  return std::ranges::count_if(program.instructions, [&](const Instruction& instruction) {
    return std::ranges::count(instruction.inputs, tensor, &View::tensor) > 0;
  });
}

/// The axis of `written` that runs through its tensor as `axis` of `read` does.
std::optional<std::int64_t> same_axis(const View& read, std::int64_t axis, const View& written) {
  for (const std::int64_t other : all_axes(written.rank())) {
    if (written.shape[other] == read.shape[axis] && written.strides[other] == read.strides[axis])
      return other;
  }
  return std::nullopt;
}

}  // namespace

void require_classes_last(Program model) {
  const Tensor& output = model.tensors[model.outputs.at(0)];
  const Shape& shape = output.type.shape;
  if (shape.size() < 3 || shape[1] == 1 || shape[1] != shape.back()) return;
  View read = whole_view(model.outputs[0], output.type);
  std::optional<std::int64_t> axis = 1;
  while (const Instruction* writer = sole_writer(model, read.tensor)) {
    const View& written = writer->outputs[0];
    axis = same_axis(read, *axis, written);
    if (!axis || model.tensors[read.tensor].is_mutable) return;
    if (is_product(*writer)) {
      BRAID_REQUIRE(axis != (writer->opcode == op::conv ? 1 : written.rank() - 1),
                    "cross-entropy takes the classes on the last axis, but the output '{}', which "
                    "is {}, has its last layer's features on axis 1; permute it",
                    output.name, to_string(output.type));
      return;
    }
    if (!traits_of(*writer).keeps_axes) return;
    const auto source = std::ranges::find_if(writer->inputs, [&](const View& input) {
      return model.tensors[input.tensor].role == Role::Temporary &&
             input.rank() == written.rank() && input.strides[*axis] != 0;
    });
    if (source == writer->inputs.end()) return;
    read = *source;
  }
}

Program with_logits(Program model) {
  const Tensor& output = model.tensors[model.outputs.at(0)];
  if (output.type.shape.empty()) return model;
  View read = whole_view(model.outputs[0], output.type);
  std::optional<std::int64_t> classes = read.rank() - 1;
  bool is_plain = count_readers(model, read.tensor) == 0;
  Instruction* writer = nullptr;
  while ((writer = sole_writer(model, read.tensor)) != nullptr) {
    if (classes) classes = same_axis(read, *classes, writer->outputs[0]);
    if (writer->opcode != op::copy && writer->opcode != op::dropout) break;
    read = writer->inputs[0];
    if (model.tensors[read.tensor].is_mutable) return model;
    is_plain = is_plain && writer->opcode == op::copy && count_readers(model, read.tensor) == 1;
  }
  if (writer == nullptr || writer->opcode != op::softmax) return model;
  BRAID_REQUIRE(is_plain && classes && row_axes(*writer) == Axes{*classes},
                "cross-entropy takes logits with the classes on the last axis, but the output '{}' "
                "comes from a softmax that {}; end the model before the softmax",
                output.name,
                is_plain ? "runs along another axis" : "other work reads, such as dropout");
  // The logarithms of probabilities are logits of the same probabilities.
  writer->attributes = {attr::axes(row_axes(*writer))};
  writer->opcode = op::log_softmax;
  return model;
}

}  // namespace braid::training
