#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/epilogue.h>
#include <braid/ir/require.h>

#include <algorithm>

namespace braid {

Activation activation_of(const Instruction& product) {
  const auto text = attribute(product, attr::activation);
  if (text == "none") return Activation::None;
  return text == "relu" ? Activation::Relu : Activation::Other;
}

Expression activation_expression(const Instruction& product) {
  const Activation kind = activation_of(product);
  if (kind == Activation::None) return {};
  const DType dtype = product.inputs[0].dtype;
  const std::string text = kind == Activation::Relu ? fmt::format("relu {} 0", to_string(dtype))
                                                    : attribute(product, attr::activation);
  Expression expression = parse_expression(text, {dtype});
  BRAID_REQUIRE(kind == Activation::Relu ||
                    (is_floating(dtype) && is_floating(expression.steps.back().dtype)),
                "an activation must take floating values to floating values");
  return expression;
}

View addend_of(const Instruction& product, std::size_t input) {
  View addend = product.inputs[input];
  if (product.opcode == op::conv && input == bias_input) {
    const std::int64_t stride = addend.strides[0];
    addend.shape = product.outputs[0].shape;
    addend.strides.assign(addend.shape.size(), 0);
    addend.strides[1] = stride;
  }
  return addend;
}

Expression rest_of_epilogue(const Instruction& product, std::size_t first_addend) {
  const Expression activation = activation_expression(product);
  const std::size_t addends = std::max(product.inputs.size(), first_addend) - first_addend;
  const DType dtype = product.outputs[0].dtype;
  const ScalarOperator* add = &scalar_operator(op::add);

  Expression rest{.literals = activation.literals};
  std::vector<std::size_t> values = {0};
  for (std::size_t i = 0; i < rest.literals.size(); ++i) values.push_back(1 + addends + i);
  for (std::size_t i = 1; i <= addends; ++i) {
    rest.steps.push_back({add, {values[0], i}, arithmetic_type(dtype), dtype});
    values[0] = addends + rest.literals.size() + i;
  }
  append_steps(rest, 1 + addends, activation, values);
  return rest;
}

}  // namespace braid
