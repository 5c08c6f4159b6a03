#include <braid/ir/operator.h>
#include <braid/ir/operators/assembly.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/passes/cuts.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

/// Two cores should not write to one cache line.
constexpr std::int64_t line_elements = 16;

/// Whole tiles, and never so few rows that the product would become one of `few_rows`.
constexpr std::int64_t product_rows = 12;
static_assert(product_rows / 2 > few_rows);

constexpr std::int64_t channel_axis = 1;
constexpr std::int64_t first_spatial_axis = 2;

/// All inputs go along with the outputs, except the listed ones.
Cut along(const Instruction& instruction, std::int64_t axis, std::int64_t grain = 1,
          std::initializer_list<std::size_t> whole_inputs = {}) {
  if (instruction.outputs[0].strides[axis] == 1) grain *= (line_elements + grain - 1) / grain;
  Cut cut{axis, grain, std::vector(instruction.inputs.size(), std::optional(axis))};
  for (const std::size_t i : whole_inputs) {
    if (i < cut.input_axes.size()) cut.input_axes[i].reset();
  }
  return cut;
}

std::optional<Cut> cut_matmul(const Instruction& matmul, std::int64_t axis) {
  const std::int64_t rank = matmul.outputs[0].rank();
  if (axis == rank - 2) return along(matmul, axis, product_rows, {1});
  if (axis == rank - 1) return along(matmul, axis, panel_columns, {0});
  return along(matmul, axis);
}

/// The weights, scales and zeros have a row for each column.
Cut cut_block_matmul(const Instruction& product, std::int64_t axis) {
  if (axis == 0) return along(product, axis, product_rows, {1, scales_input, zeros_input});
  Cut cut = along(product, axis, panel_columns / 2, {0});
  std::fill_n(cut.input_axes.begin() + 1, zeros_input, 0);
  return cut;
}

std::optional<Cut> cut_attention(const Instruction& attention, std::int64_t axis) {
  const std::int64_t rank = attention.outputs[0].rank();
  if (axis < rank - 2) return along(attention, axis);
  // A causal query's keys depend on its number.
  if (axis == rank - 1 || attribute(attention, attr::causal)) return std::nullopt;
  return along(attention, axis, product_rows, {1, 2});
}

/// Across the first spatial axis, a slice is still one run of pixels if there is one image. It must
/// have some of the input under its windows, and a position would count from its own start.
bool has_bands(const Instruction& instruction) {
  const WindowAxis axis = window_of(instruction)[0];
  return instruction.outputs[0].shape[0] == 1 && instruction.opcode != op::arg_max_pool &&
         std::max(axis.before, axis.after) <= (axis.window - 1) * axis.dilation;
}

std::optional<Cut> cut_conv(const Instruction& conv, std::int64_t axis) {
  if (axis == 0) return along(conv, axis, 1, {1, bias_input});
  if (axis == first_spatial_axis && has_bands(conv)) {
    // Winograd's method works on pairs of results, which are a dilation apart.
    const WindowAxis first = window_of(conv)[0];
    const bool has_pairs = first.window > 1 && uses_winograd(conv);
    return along(conv, axis, has_pairs ? 2 * first.dilation : 1, {1, bias_input});
  }
  const bool is_dense = attribute(conv, attr::groups) == 1;
  if (axis != channel_axis || !(is_dense || is_depthwise(conv))) return std::nullopt;
  Cut cut = along(conv, axis, panel_columns / 2);
  if (is_dense) cut.input_axes[0].reset();
  for (std::size_t i = 1; i <= bias_input && i < conv.inputs.size(); ++i) cut.input_axes[i] = 0;
  if (conv.opcode == op::integer_conv) cut.input_axes[fill_input].reset();
  return cut;
}

/// Rows that lie side by side are added up together, in another order than one alone would be.
std::optional<Cut> cut_rows(const Instruction& instruction, std::int64_t axis) {
  if (std::ranges::count(row_axes(instruction), axis) > 0) return std::nullopt;
  return along(instruction, axis, instruction.inputs[0].strides[axis] == 1 ? line_elements : 1);
}

std::optional<Cut> cut_pad(const Instruction& pad, std::int64_t axis) {
  const auto [before, after, between] = padding_of(pad);
  if (before[axis] != 0 || after[axis] != 0 || between[axis] != 0) return std::nullopt;
  return along(pad, axis, 1, {1});
}

std::optional<Cut> cut_along(const Instruction& instruction, std::int64_t axis) {
  const auto unless = [&](bool is_bound) {
    return is_bound ? std::nullopt : std::optional(along(instruction, axis));
  };
  switch (family_of(instruction)) {
    case Family::Elementwise:
      return along(instruction, axis);
    case Family::Concat:
      return unless(axis == axis_of(instruction));
    case Family::Pad:
      return cut_pad(instruction, axis);
    case Family::Matmul:
    case Family::IntegerMatmul:
      return cut_matmul(instruction, axis);
    case Family::BlockMatmul:
      return cut_block_matmul(instruction, axis);
    case Family::Attention:
      return cut_attention(instruction, axis);
    case Family::Conv:
    case Family::IntegerConv:
      return cut_conv(instruction, axis);
    case Family::Pool:
      return unless(axis > first_spatial_axis ||
                    (axis == first_spatial_axis && !has_bands(instruction)));
    case Family::RoiAlign:
      return axis == 0 ? std::optional(along(instruction, axis, 1, {0})) : std::nullopt;
    case Family::Reduce:
    case Family::Normalize:
    case Family::Scan:
      return cut_rows(instruction, axis);
    case Family::NormedMatmul:
    case Family::CachedAttention:
    case Family::TopK:
    case Family::Sample:
    case Family::Gather:
    case Family::Scatter:
    case Family::Selection:
    case Family::Control:
    case Family::HostTask:
    case Family::DeviceTask:
      break;
  }
  return std::nullopt;
}

/// Leaves it the input under the windows from `first` on, and the padding that they reach.
void narrow_windows(Instruction& instruction, std::int64_t first, std::int64_t count) {
  Shape before;
  Shape after;
  const std::vector<WindowAxis> axes = window_of(instruction);
  for (const WindowAxis& axis : axes) {
    before.push_back(axis.before);
    after.push_back(axis.after);
  }
  const WindowAxis& axis = axes[0];
  const std::int64_t start = first * axis.stride - axis.before;
  const std::int64_t end =
      start + (count - 1) * axis.stride + (axis.window - 1) * axis.dilation + 1;
  before[0] = std::max<std::int64_t>(-start, 0);
  // With ceil_mode, the last window may reach beyond the padding.
  after[0] = std::clamp<std::int64_t>(end - axis.input, 0, axis.after);
  View& x = instruction.inputs[0];
  x = slice(x, first_spatial_axis, start + before[0],
            std::min(end, axis.input) - start - before[0]);
  attr::before.set(instruction.attributes, before);
  attr::after.set(instruction.attributes, after);
}

}  // namespace

std::vector<Cut> cuts_of(const Instruction& instruction) {
  std::vector<Cut> cuts;
  const auto is_empty = [](const View& view) { return view.size() == 0; };
  if (is_opaque(instruction) || (is_wrapped(instruction) && !is_integer_product(instruction)) ||
      std::ranges::any_of(instruction.inputs, is_empty)) {
    return cuts;
  }
  for (const std::int64_t axis : storage_order(instruction.outputs[0])) {
    if (instruction.outputs[0].shape[axis] == 1) continue;
    if (std::optional<Cut> cut = cut_along(instruction, axis)) cuts.push_back(std::move(*cut));
  }
  return cuts;
}

Instruction slice_of(Instruction instruction, const Cut& cut, std::int64_t first,
                     std::int64_t count) {
  const bool cuts_windows = cut.axis == first_spatial_axis && traits_of(instruction).has_window;
  if (cuts_windows) narrow_windows(instruction, first, count);
  const bool is_conv = instruction.opcode == op::conv || instruction.opcode == op::integer_conv;
  if (is_conv && cut.axis == channel_axis && cut.input_axes[0])
    attr::groups.set(instruction.attributes, count);
  for (std::size_t i = cuts_windows ? 1 : 0; i < instruction.inputs.size(); ++i) {
    View& input = instruction.inputs[i];
    if (const auto axis = cut.input_axes[i]) input = slice(std::move(input), *axis, first, count);
  }
  for (View& output : instruction.outputs)
    output = slice(std::move(output), cut.axis, first, count);
  return instruction;
}

}  // namespace braid::passes
