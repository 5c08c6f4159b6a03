#include <braid/ir/operators/definitions.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <cmath>

namespace braid {
namespace {

void require_numbers(const Instruction& instruction) {
  BRAID_REQUIRE(instruction.inputs[0].dtype != DType::Bool, "it does not take bool");
}

std::vector<TensorType> infer_extreme(const Instruction& instruction) {
  TensorType result = instruction.inputs[0].type();
  for (const std::int64_t axis : row_axes(instruction)) result.shape[axis] = 1;
  return {result};
}

std::vector<TensorType> infer_total(const Instruction& instruction) {
  require_numbers(instruction);
  return infer_extreme(instruction);
}

std::vector<TensorType> infer_position(const Instruction& instruction) {
  BRAID_REQUIRE(select_axes(instruction.inputs[0], row_axes(instruction)).size() > 0,
                "an empty row has no extreme element");
  return {{DType::Int64, infer_extreme(instruction)[0].shape}};
}

std::vector<TensorType> infer_normalize(const Instruction& instruction) {
  const View& x = instruction.inputs[0];
  static_cast<void>(row_axes(instruction));
  BRAID_REQUIRE(std::isfinite(attribute(instruction, attr::epsilon)), "epsilon must be finite");
  for (const View& input : instruction.inputs) {
    BRAID_REQUIRE(is_floating(input.dtype), "it does not take {}", to_string(input.dtype));
    BRAID_REQUIRE(input.shape == x.shape, "its inputs have the shapes {} and {}",
                  to_string(x.shape), to_string(input.shape));
  }
  return {x.type()};
}

std::vector<TensorType> infer_scan(const Instruction& instruction) {
  require_numbers(instruction);
  static_cast<void>(row_axes(instruction));
  return {instruction.inputs[0].type()};
}

std::vector<TensorType> infer_top_k(const Instruction& instruction) {
  require_numbers(instruction);
  TensorType values = instruction.inputs[0].type();
  std::int64_t& length = values.shape[axis_of(instruction)];
  const auto k = attribute(instruction, attr::k);
  BRAID_REQUIRE(k >= 0 && k <= length, "k is {}, but a row has {} elements", k, length);
  const auto largest = attribute(instruction, attr::largest);
  BRAID_REQUIRE(largest == 0 || largest == 1, "'largest' must be 0 or 1");
  length = k;
  return {values, {DType::Int64, values.shape}};
}

}  // namespace

std::int64_t axis_of(const Instruction& instruction) {
  return normalize_axis(attribute(instruction, attr::axis), instruction.inputs[0].rank());
}

Axes row_axes(const Instruction& instruction) {
  if (instruction.opcode == op::top_k) return {axis_of(instruction)};
  return normalize_axes(attribute(instruction, attr::axes), instruction.inputs[0].rank());
}

Rows rows_of(const Instruction& instruction) {
  const Axes axes = row_axes(instruction);
  const Axes kept = other_axes(axes, instruction.inputs[0].rank());
  Rows rows;
  for (const View& operand : operands_of(instruction)) {
    rows.across.push_back(select_axes(operand, kept));
    View& along = rows.along.emplace_back(select_axes(operand, axes));
    along.offset = 0;
    coalesce({&along, 1});
  }
  coalesce_unordered(rows.across);
  return rows;
}

namespace definitions {

// clang-format off
const Operator reduce_sum = {Reduce, 1, 1, {attr::axes}, Tolerant, Summed, Rule, infer_total};
const Operator reduce_mean = {Reduce, 1, 1, {attr::axes}, Tolerant, Summed, Rule, infer_total};
const Operator reduce_prod = {Reduce, 1, 1, {attr::axes}, Sensitive, Fast, Rule, infer_total};
const Operator reduce_max = {Reduce, 1, 1, {attr::axes}, Tolerant, Steady, Rule, infer_extreme};
const Operator reduce_min = {Reduce, 1, 1, {attr::axes}, Tolerant, Steady, Rule, infer_extreme};
const Operator arg_max = {Reduce, 1, 1, {attr::axes}, Sensitive, Steady, NoRule, infer_position};
const Operator arg_min = {Reduce, 1, 1, {attr::axes}, Sensitive, Steady, NoRule, infer_position};
const Operator softmax =
    {Normalize, 1, 1, {attr::axes, attr::masked_to_zero}, Tolerant, Bounded, Rule, infer_normalize};
const Operator log_softmax =
    {Normalize, 1, 1, {attr::axes}, Sensitive, Steady, Rule, infer_normalize};
const Operator layer_norm =
    {Normalize, 1, 3, {attr::axes, attr::epsilon}, Tolerant, Normalized, Rule, infer_normalize};
const Operator rms_norm =
    {Normalize, 1, 3, {attr::axes, attr::epsilon}, Tolerant, Normalized, Rule, infer_normalize};
const Operator cumsum = {Scan, 1, 1, {attr::axes}, Sensitive, Fast, Rule, infer_scan};
const Operator top_k =
    {TopK, 1, 1, {attr::axis, attr::k, attr::largest}, Sensitive, Steady, Rule, infer_top_k};
// clang-format on

}  // namespace definitions
}  // namespace braid
