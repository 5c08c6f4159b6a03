#include <braid/ir/operator.h>
#include <braid/ir/operators/wrapping.h>
#include <braid/ir/require.h>

namespace braid {
namespace {

/// Removes the count of extra inputs, and those inputs, from the end of `core`.
std::vector<std::size_t> take_extras(Instruction& core, const std::string& part) {
  const auto count = attribute<std::int64_t>(core.attributes, part + "_inputs", 0);
  BRAID_REQUIRE(count >= 0 && count < std::ssize(core.inputs) &&
                    (count == 0 || core.attributes.contains(part)),
                "'{}_inputs' cannot be {}", part, count);
  std::vector<std::size_t> extras;
  for (std::size_t i = core.inputs.size() - count; i < core.inputs.size(); ++i) extras.push_back(i);
  core.inputs.resize(core.inputs.size() - count);
  core.attributes.erase(part + "_inputs");
  core.attributes.erase(part);
  return extras;
}

Expression read_part(const Instruction& whole, const std::string& part, const TensorType& value,
                     const std::vector<std::size_t>& extras) {
  if (!whole.attributes.contains(part)) return {};
  std::vector<DType> types = {value.dtype};
  for (const std::size_t extra : extras) {
    BRAID_REQUIRE(whole.inputs[extra].shape == value.shape,
                  "the {}'s inputs must have the shape {}", part, to_string(value.shape));
    types.push_back(whole.inputs[extra].dtype);
  }
  Expression expression = parse_expression(attribute<std::string>(whole.attributes, part), types);
  BRAID_REQUIRE(is_floating(value.dtype) && is_floating(expression.steps.back().dtype) &&
                    expression.literals.empty(),
                "the {} must take a floating value to another, and hold no number", part);
  return expression;
}

}  // namespace

bool is_wrapped(const Instruction& instruction) {
  return instruction.attributes.contains(attr::prologue.name) ||
         instruction.attributes.contains(attr::epilogue.name);
}

Wrapping unwrap(const Instruction& instruction) {
  Wrapping parts{instruction};
  if (!is_wrapped(instruction)) return parts;
  BRAID_REQUIRE(traits_of(instruction).can_be_wrapped, "it takes no prologue or epilogue");
  parts.epilogue.extras = take_extras(parts.core, attr::epilogue.name);
  parts.prologue.extras = take_extras(parts.core, attr::prologue.name);
  const TensorType result = infer_results(parts.core)[0];
  parts.prologue.expression = read_part(instruction, attr::prologue.name,
                                        instruction.inputs[0].type(), parts.prologue.extras);
  parts.epilogue.expression =
      read_part(instruction, attr::epilogue.name, result, parts.epilogue.extras);
  return parts;
}

}  // namespace braid
