#include <braid/ir/operator.h>
#include <braid/ir/operators/assembly.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/bounds.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/ranges.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cmath>

namespace braid::passes {
namespace {

constexpr double unknown = HUGE_VAL;
constexpr double largest_bfloat16 = 3.38e38;

bool is_norm(const Instruction& instruction) {
  return instruction.opcode == op::layer_norm || instruction.opcode == op::rms_norm;
}

/// For each row of `view`, which is of the product's result, the row of its first factor.
std::optional<View> rows_behind(const View& view, const Instruction& product) {
  const View& factor = product.inputs[0];
  const View starts = broadcast(slice(factor, factor.rank() - 1, 0, 1), product.outputs[0].shape);
  std::optional<View> rows = carry_over(view, product.outputs[0], starts);
  if (!rows || rows->strides.back() != 0) return std::nullopt;
  rows->shape.back() = factor.shape.back();
  rows->strides.back() = factor.strides.back();
  return rows;
}

}  // namespace

NormBounds::Bound NormBounds::bound(const View& view, int depth) {
  constexpr int deepest = 32;
  if (!is_floating(view.dtype)) return {view.dtype == DType::Bool ? 1 : 0x1p64, false};
  if (const auto found = known_.find(view.tensor); found != known_.end()) return found->second;

  Bound result{unknown, true};
  if (rewrite_.is_constant(view)) {
    const Magnitude magnitude = magnitude_of(rewrite_.tensor(view.tensor).value);
    if (magnitude.is_finite) result = {magnitude.largest, false};
  } else if (const auto id = rewrite_.producer(view.tensor); id && depth < deepest) {
    const Instruction& writer = rewrite_[*id];
    const double size = bound_result(writer, depth + 1);
    const auto has_norm = [&](const View& input) { return bound(input, depth + 1).has_norm; };
    if (size <= (view.dtype == DType::Float16 ? largest_float16 : largest_bfloat16))
      result = {size, is_norm(writer) || std::ranges::any_of(writer.inputs, has_norm)};
  }
  return known_[view.tensor] = result;
}

/// It is NaN where nothing is known of what is multiplied by zero.
double NormBounds::bound_result(const Instruction& writer, int depth) {
  const std::vector<View>& inputs = writer.inputs;
  const auto of = [&](std::size_t input, double absent = 0) {
    return input < inputs.size() ? bound(inputs[input], depth).largest : absent;
  };
  if (is_wrapped(writer) || !writer.epilogue.empty()) return unknown;
  if (is_norm(writer)) return std::sqrt(rows_of(writer).length()) * of(1, 1) + of(2);
  switch (writer.opcode) {
    case op::copy:
    case op::neg:
    case op::gather:
      return of(0);
    case op::add:
    case op::sub:
      return of(0) + of(1);
    case op::mul:
      return of(0) * of(1);
    case op::div:
      return of(0) / std::fabs(rewrite_.scalar_value(inputs[1]).value_or(0));
    case op::sin:
    case op::cos:
      return of(0) < unknown ? 1 : unknown;
    case op::concat: {
      double size = 0;
      for (std::size_t i = 0; i < inputs.size(); ++i) size = std::max(size, of(i));
      return size;
    }
    case op::matmul:
      if (of(0) == unknown) return unknown;  // Without reading the weights.
      return static_cast<double>(inputs[0].shape.back()) * mean_size(inputs[0], depth, 6) * of(1) +
             of(bias_input) + of(residual_input);
    default:
      return unknown;
  }
}

/// Of the elements in any row of a bounded view. After a norm, it is far less than their largest.
double NormBounds::mean_size(const View& rows, int depth, int most_steps) {
  const Bound each = bound(rows, depth);
  const std::optional<InstructionId> id = rewrite_.producer(rows.tensor);
  if (!id || !each.has_norm || most_steps == 0) return each.largest;
  const Instruction& writer = rewrite_[*id];
  std::vector<View> inputs = writer.inputs;
  if (!carry_all_over(rows, writer.outputs[0], inputs)) return each.largest;
  const auto mean = [&](std::size_t i) { return mean_size(inputs[i], depth, most_steps - 1); };
  const auto most = [&](std::size_t input, double absent = 0) {
    return input < inputs.size() ? bound(inputs[input], depth).largest : absent;
  };
  if (is_norm(writer)) {
    const View row = select_axes(writer.outputs[0], row_axes(writer));
    // Such a row lies within two of the norm's.
    if (row.shape == Shape{rows.shape.back()} && row.strides[0] == rows.strides.back())
      return std::sqrt(2) * most(1, 1) + most(2);
  }
  if (writer.opcode == op::copy) return mean(0);
  if (writer.opcode == op::add) return mean(0) + mean(1);
  if (writer.opcode == op::mul) return std::min(mean(0) * most(1), most(0) * mean(1));
  return each.largest;
}

/// Of those views that have a norm behind them.
std::optional<View> NormBounds::common_rows(const std::vector<View>& views) {
  std::optional<View> common;
  for (const View& view : views) {
    if (!bound(view, 0).has_norm) continue;
    const std::optional<View> rows = source_rows(view);
    if (!rows || (common && !same_elements(*common, *rows))) return std::nullopt;
    common = rows;
  }
  return common;
}

std::optional<View> NormBounds::source_rows(const View& view) {
  const auto has_norm = [&](const View& input) { return bound(input, 0).has_norm; };
  const std::optional<InstructionId> id = rewrite_.producer(view.tensor);
  if (!id || !has_norm(view)) return std::nullopt;
  const Instruction& writer = rewrite_[*id];
  std::vector<View> inputs = writer.inputs;
  if (writer.opcode == op::matmul) {
    if (std::any_of(inputs.begin() + 1, inputs.end(), has_norm)) return std::nullopt;
    return rows_behind(view, writer);
  }
  if (family_of(writer) == Family::Elementwise) {
    if (!carry_all_over(view, writer.outputs[0], inputs)) return std::nullopt;
    return common_rows(inputs);
  }
  if (writer.opcode != op::concat) return std::nullopt;
  const std::vector<View> parts = concat_parts(writer);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (const auto part = carry_over(view, parts[i], inputs[i])) return source_rows(*part);
  }
  // A rotary embedding puts each row together from pieces.
  const std::int64_t last = view.rank() - 1;
  const std::int64_t width = view.shape[last];
  if (width < 2) return std::nullopt;
  return common_rows(
      {slice(view, last, 0, width / 2), slice(view, last, width / 2, width - width / 2)});
}

}  // namespace braid::passes
