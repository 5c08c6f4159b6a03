// The operators of scalar.h, and `fused`, which chains them. All operands have one shape.

#include <braid/ir/expression.h>
#include <braid/ir/operators/definitions.h>
#include <braid/ir/require.h>

namespace braid {
namespace {

std::vector<TensorType> infer_elementwise(const Instruction& instruction) {
  const Shape& shape = instruction.inputs[0].shape;
  for (const View& input : instruction.inputs) {
    BRAID_REQUIRE(input.shape == shape, "its inputs have the shapes {} and {}", to_string(shape),
                  to_string(input.shape));
  }
  return {{expression_of(instruction).steps.back().dtype, shape}};
}

double count_operations(const Instruction& instruction) {
  return static_cast<double>(instruction.inputs[0].size()) *
         static_cast<double>(expression_of(instruction).steps.size());
}

}  // namespace

std::vector<Operator> elementwise_operators() {
  std::vector<Operator> all = {{"fused",
                                Family::Elementwise,
                                1,
                                Operator::any_number,
                                {"expression"},
                                ResultOrder::LikeInput,
                                infer_elementwise,
                                count_operations}};
  for (const ScalarOperator& scalar : scalar_operators()) {
    all.push_back({scalar.opcode,
                   Family::Elementwise,
                   scalar.inputs,
                   scalar.inputs,
                   {},
                   ResultOrder::LikeInput,
                   infer_elementwise});
  }
  return all;
}

}  // namespace braid
