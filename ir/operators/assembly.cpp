#include <braid/ir/operators/assembly.h>
#include <braid/ir/operators/definitions.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid {
namespace {

std::vector<TensorType> infer_concat(const Instruction& instruction) {
  const View& first = instruction.inputs[0];
  const std::int64_t axis = axis_of(instruction);
  TensorType result = first.type();
  result.shape[axis] = 0;
  for (const View& input : instruction.inputs) {
    require_compatible(first.dtype, input.dtype);
    Shape expected = first.shape;
    if (input.rank() == first.rank()) expected[axis] = input.shape[axis];
    BRAID_REQUIRE(input.shape == expected, "{} and {} cannot be joined along axis {}",
                  to_string(first.shape), to_string(input.shape), axis);
    result.shape[axis] += input.shape[axis];
  }
  return {result};
}

std::vector<TensorType> infer_pad(const Instruction& instruction) {
  const View& value = instruction.inputs[1];
  TensorType result = instruction.inputs[0].type();
  require_compatible(result.dtype, value.dtype);
  BRAID_REQUIRE(value.rank() == 0, "the value must be a scalar, not {}", to_string(value.shape));
  const Padding padding = padding_of(instruction);
  for (std::size_t axis = 0; axis < result.shape.size(); ++axis) {
    const std::int64_t gaps = std::max<std::int64_t>(result.shape[axis] - 1, 0);
    result.shape[axis] +=
        padding.before[axis] + element_count({gaps, padding.between[axis]}) + padding.after[axis];
  }
  return {result};
}

}  // namespace

std::vector<View> concat_parts(const Instruction& instruction) {
  const std::int64_t axis = axis_of(instruction);
  std::vector<View> parts;
  std::int64_t start = 0;
  for (const View& input : instruction.inputs) {
    parts.push_back(slice(instruction.outputs[0], axis, start, input.shape[axis]));
    start += input.shape[axis];
  }
  return parts;
}

Padding padding_of(const Instruction& instruction) {
  const std::size_t rank = instruction.inputs[0].shape.size();
  const auto counts = [&](const TypedKey<Shape>& key) {
    auto values = attribute(instruction.attributes, key.name, Shape(rank, 0));
    const auto in_range = [](std::int64_t count) { return count >= 0 && count <= INT32_MAX; };
    BRAID_REQUIRE(values.size() == rank && std::ranges::all_of(values, in_range),
                  "'{}' must be {} counts from 0 to 2^31 - 1, not {}", key.name, rank,
                  to_string(values));
    return values;
  };
  return {counts(attr::before), counts(attr::after), counts(attr::between)};
}

View padded_part(const Instruction& instruction) {
  const Padding padding = padding_of(instruction);
  View part = instruction.outputs[0];
  for (std::int64_t axis = 0; axis < part.rank(); ++axis) {
    part = slice(part, axis, padding.before[axis], instruction.inputs[0].shape[axis],
                 padding.between[axis] + 1);
  }
  return part;
}

namespace definitions {

// clang-format off
const Operator concat = {Concat, 1, many, {attr::axis}, Tolerant, Steady, Rule, infer_concat};
const Operator pad =
    {Pad, 2, 2, {attr::before, attr::after, attr::between}, Tolerant, Steady, Rule, infer_pad};
// clang-format on

}  // namespace definitions
}  // namespace braid
