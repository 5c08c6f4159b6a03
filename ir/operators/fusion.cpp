#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/attention.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/require.h>

#include <numeric>

namespace braid {
namespace {

/// Whether the result has the type of the epilogue's last step, and not that of the core's.
bool has_typed_epilogue(const Instruction& whole) {
  if (whole.epilogue.empty()) return false;
  return is_integer_product(whole) || (!is_product(whole) && is_floating(whole.inputs[0].dtype) &&
                                       is_eight_bit(whole.epilogue.steps.back().dtype));
}

void check_expression(const Instruction& whole, std::size_t operand, const TensorType& value) {
  const Expression& part = expression_on(whole, operand);
  const bool is_epilogue = operand == whole.inputs.size();
  const std::string_view name = is_epilogue ? "epilogue" : "prologue";
  std::vector<DType> types = {value.dtype};
  for (const std::size_t extra : extras_of(whole, operand)) {
    BRAID_REQUIRE(whole.inputs[extra].shape == value.shape,
                  "the {}'s inputs must have the shape {}", name, to_string(value.shape));
    types.push_back(whole.inputs[extra].dtype);
  }
  static_cast<void>(arithmetic_types(part, types));
  if (is_epilogue && has_typed_epilogue(whole)) return;
  const bool rectifies = is_epilogue && is_product(whole) && is_relu(part);
  BRAID_REQUIRE(rectifies || (!part.empty() && is_floating(value.dtype) &&
                              is_floating(part.steps.back().dtype)),
                "the {} must take floating values to floating values", name);
}

/// A gate halves the `result`.
void check_norm_and_gate(const Instruction& matmul, TensorType& result) {
  BRAID_REQUIRE(is_floating(result.dtype), "a norm or a gate needs floating factors");
  if (norm_of(matmul))
    BRAID_REQUIRE(attribute(matmul, attr::epsilon) >= 0, "epsilon cannot be negative");
  if (!matmul.attributes.contains(attr::gate.name)) return;
  const std::int64_t gate = attribute(matmul, attr::gate);
  BRAID_REQUIRE((gate == 1 || gate == 2) && result.shape.back() % 2 == 0,
                "the gate must be 1 or 2, of an even number of columns");
  BRAID_REQUIRE(
      matmul.epilogue.inputs == 1 && core_of(matmul).inputs.size() <= first_addend(matmul) + 1,
      "a gate takes no residual, and no inputs to the epilogue");
  result.shape.back() /= 2;
}

}  // namespace

std::size_t first_addend(const Instruction& product) {
  return product.opcode == op::block_matmul ? zeros_input + 1 : bias_input;
}

Instruction core_of(Instruction instruction) {
  const auto drop_extras = [&inputs = instruction.inputs](const Expression& part) {
    BRAID_REQUIRE(part.inputs - 1 < inputs.size(), "it has too few inputs for its expressions");
    inputs.resize(inputs.size() - (part.inputs - 1));
  };
  drop_extras(instruction.epilogue);
  for (const auto& [input, prologue] : instruction.prologues) drop_extras(prologue);
  instruction.prologues.clear();
  instruction.epilogue = {};
  if (has_norm_or_gate(instruction)) {
    for (const char* name : {attr::norm.name, attr::epsilon.name, attr::gate.name})
      instruction.attributes.erase(name);
  }
  return instruction;
}

const Expression& expression_on(const Instruction& whole, std::size_t operand) {
  static const Expression none;
  if (operand == whole.inputs.size()) return whole.epilogue;
  return whole.prologues.contains(operand) ? whole.prologues.at(operand) : none;
}

std::vector<std::size_t> extras_of(const Instruction& whole, std::size_t operand) {
  std::size_t first = whole.inputs.size();
  for (std::size_t later = operand; later <= whole.inputs.size(); ++later)
    first -= expression_on(whole, later).inputs - 1;
  std::vector<std::size_t> extras(expression_on(whole, operand).inputs - 1);
  std::iota(extras.begin(), extras.end(), first);
  return extras;
}

std::optional<Opcode> norm_of(const Instruction& matmul) {
  if (!matmul.attributes.contains(attr::norm.name)) return std::nullopt;
  const std::optional<Opcode> norm = parse_opcode(attribute(matmul, attr::norm));
  BRAID_REQUIRE(norm == op::rms_norm || norm == op::layer_norm,
                "the norm must be rms_norm or layer_norm");
  return norm;
}

bool has_norm_or_gate(const Instruction& instruction) {
  return (instruction.opcode == op::matmul || instruction.opcode == op::block_matmul) &&
         (instruction.attributes.contains(attr::norm.name) ||
          instruction.attributes.contains(attr::gate.name));
}

bool is_wrapped(const Instruction& instruction) {
  if (!instruction.prologues.empty() || has_norm_or_gate(instruction)) return true;
  if (instruction.opcode == op::fused || instruction.opcode == op::update) return false;
  return instruction.epilogue.inputs != 1 ||
         (!instruction.epilogue.empty() && !is_product(instruction));
}

bool is_for_gpus(const Instruction& instruction) {
  return is_wrapped(instruction) || instruction.opcode == op::cached_attention ||
         instruction.opcode == op::normed_matmul ||
         (instruction.opcode == op::attention && find_spans(instruction));
}

std::vector<TensorType> infer_around_core(const Instruction& whole) {
  const std::size_t most = traits_of(whole).wrapped_inputs;
  BRAID_REQUIRE(most > 0, "it takes no prologue or epilogue");
  std::vector<TensorType> results = infer_results(core_of(whole));
  for (const auto& [input, prologue] : whole.prologues) {
    BRAID_REQUIRE(input < most, "it takes no prologue on input {}", input);
    check_expression(whole, input, whole.inputs[input].type());
  }
  if (whole.epilogue != Expression()) check_expression(whole, whole.inputs.size(), results[0]);
  if (has_norm_or_gate(whole)) check_norm_and_gate(whole, results[0]);
  if (has_typed_epilogue(whole)) results[0].dtype = whole.epilogue.steps.back().dtype;
  return results;
}

Activation activation_of(const Instruction& product) {
  if (product.epilogue.empty()) return Activation::None;
  return is_relu(product.epilogue) ? Activation::Relu : Activation::Other;
}

Expression relu_for(const Instruction& product) {
  // The type of the sums, which outlasts any narrowing of the factors.
  const DType dtype = product.inputs[0].dtype;
  return {.steps = {{op::relu, {0}, is_floating(dtype) ? arithmetic_type(product) : dtype}}};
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

Expression rest_of_epilogue(const Instruction& whole, std::size_t kept) {
  Expression epilogue = whole.epilogue;
  if (is_product(whole) && is_relu(epilogue)) epilogue.steps[0].dtype = whole.inputs[0].dtype;
  const Expression add{2, {}, {{op::add, {0, 1}, whole.outputs[0].dtype}}};
  while (kept + epilogue.inputs <= whole.inputs.size()) epilogue = chain(add, epilogue);
  return epilogue;
}

}  // namespace braid
