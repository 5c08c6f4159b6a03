#include <braid/ir/operators/definitions.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid {
namespace {

Shape result_shape(const Instruction& instruction, std::int64_t channels) {
  Shape shape = {instruction.inputs[0].shape[0], channels};
  for (const WindowAxis& axis : window_of(instruction)) shape.push_back(axis.output);
  return shape;
}

void require_spatial(const View& x) {
  BRAID_REQUIRE(x.rank() >= 3 && x.rank() <= 5,
                "the input must be [N, C] and one to three spatial axes, not {}",
                to_string(x.shape));
}

std::vector<TensorType> infer_conv(const Instruction& instruction) {
  const std::span inputs = instruction.inputs;
  const View& x = inputs[0];
  const View& w = inputs[1];
  require_spatial(x);
  for (const View& input : inputs) {
    BRAID_REQUIRE(is_floating(input.dtype), "it does not take {}", to_string(input.dtype));
  }
  const std::int64_t groups = attribute(instruction, attr::groups);
  BRAID_REQUIRE(w.rank() == x.rank() && groups > 0 && x.shape[1] % groups == 0 &&
                    w.shape[1] == x.shape[1] / groups && w.shape[0] % groups == 0,
                "the weights {} do not fit the input {} in {} groups", to_string(w.shape),
                to_string(x.shape), groups);
  const Shape shape = result_shape(instruction, w.shape[0]);
  BRAID_REQUIRE(inputs.size() < 3 || inputs[2].shape == Shape{w.shape[0]},
                "the bias must have the shape [{}]", w.shape[0]);
  BRAID_REQUIRE(inputs.size() < 4 || inputs[3].shape == shape,
                "the residual must have the shape {}", to_string(shape));
  return {{x.dtype, shape}};
}

std::vector<TensorType> infer_pool(const Instruction& instruction) {
  const View& x = instruction.inputs[0];
  require_spatial(x);
  BRAID_REQUIRE(instruction.opcode == op::avg_pool ? is_floating(x.dtype) : x.dtype != DType::Bool,
                "it does not take {}", to_string(x.dtype));
  const DType dtype = instruction.opcode == op::arg_max_pool ? DType::Int64 : x.dtype;
  return {{dtype, result_shape(instruction, x.shape[1])}};
}

double count_pool_operations(const Instruction& instruction) {
  auto count = static_cast<double>(instruction.outputs[0].size());
  for (const WindowAxis& axis : window_of(instruction)) count *= static_cast<double>(axis.window);
  return count;
}

double count_conv_operations(const Instruction& instruction) {
  return 2 * count_pool_operations(instruction) *
         static_cast<double>(instruction.inputs[1].shape[1]);
}

}  // namespace

std::vector<WindowAxis> window_of(const Instruction& instruction) {
  const Shape& x = instruction.inputs[0].shape;
  const std::size_t rank = x.size() - 2;
  const auto numbers = [&](const TypedKey<Shape>& key, std::int64_t least, Shape fallback) {
    auto values = attribute(instruction.attributes, key.name, std::move(fallback));
    const auto in_range = [&](std::int64_t value) { return value >= least && value <= INT32_MAX; };
    BRAID_REQUIRE(values.size() == rank && std::ranges::all_of(values, in_range),
                  "'{}' must be {} numbers from {} to 2^31 - 1, not {}", key.name, rank, least,
                  to_string(values));
    return values;
  };
  Shape filter;
  if (instruction.opcode == op::conv || instruction.opcode == op::integer_conv) {
    filter.assign(instruction.inputs[1].shape.begin() + 2, instruction.inputs[1].shape.end());
  }
  const Shape window = numbers(attr::window, 1, filter);
  const Shape strides = numbers(attr::strides, 1, Shape(rank, 1));
  const Shape dilations = numbers(attr::dilations, 1, Shape(rank, 1));
  const Shape before = numbers(attr::before, 0, Shape(rank, 0));
  const Shape after = numbers(attr::after, 0, Shape(rank, 0));
  const bool ceil_mode = attribute(instruction, attr::ceil_mode);

  std::vector<WindowAxis> axes;
  for (std::size_t i = 0; i < rank; ++i) {
    const std::int64_t padded = before[i] + x[i + 2] + after[i];
    const std::int64_t reach = (window[i] - 1) * dilations[i] + 1;
    const std::int64_t travel = padded - reach + (ceil_mode ? strides[i] - 1 : 0);
    BRAID_REQUIRE(travel >= 0, "a window of {} does not fit in a padded axis of {}", reach, padded);
    std::int64_t output = travel / strides[i] + 1;
    // Rounding up never adds a window that starts beyond the input.
    if (ceil_mode && (output - 1) * strides[i] >= before[i] + x[i + 2]) --output;
    axes.push_back({x[i + 2], output, window[i], strides[i], dilations[i], before[i], after[i]});
  }
  return axes;
}

bool is_depthwise(const Instruction& conv) {
  const Shape& weights = conv.inputs[1].shape;
  return weights[1] == 1 && weights[0] == attribute(conv, attr::groups);
}

bool fits_winograd(const Instruction& conv) {
  const auto adds_in_single = [](const View& view) {
    return is_floating(view.dtype) && view.dtype != DType::Float64 && view.size() > 0;
  };
  const auto fits = [](const WindowAxis& axis) {
    return axis.stride == 1 && axis.window != 2 && axis.window != 4;
  };
  const auto is_wide = [](const WindowAxis& axis) { return axis.window > 1; };
  const std::vector<WindowAxis> axes = window_of(conv);
  return std::ranges::all_of(conv.inputs, adds_in_single) && adds_in_single(conv.outputs[0]) &&
         attribute(conv, attr::groups) == 1 && axes.size() <= 2 &&
         std::ranges::all_of(axes, fits) && std::ranges::any_of(axes, is_wide);
}

bool uses_winograd(const Instruction& conv) {
  return attribute(conv, attr::winograd) && fits_winograd(conv);
}

Axes filters_last_order(std::int64_t rank) {
  Axes order = channels_last_order(rank);
  std::rotate(order.begin(), order.begin() + 1, order.end());
  return order;
}

bool is_channels_last(const View& view) {
  return is_contiguous(select_axes(view, channels_last_order(view.rank())));
}

namespace definitions {

// clang-format off
const Operator conv =
    {Conv, 2, 4, {attr::strides, attr::dilations, attr::before, attr::after, attr::groups,
                  attr::winograd},
     Tolerant, Steady, Rule, infer_conv, count_conv_operations};
const Operator max_pool =
    {Pool, 1, 1, {attr::strides, attr::dilations, attr::before, attr::after, attr::window,
                  attr::ceil_mode},
     Tolerant, Steady, Rule, infer_pool, count_pool_operations};
const Operator arg_max_pool =
    {Pool, 1, 1, {attr::strides, attr::dilations, attr::before, attr::after, attr::window,
                  attr::ceil_mode},
     Sensitive, Steady, NoRule, infer_pool, count_pool_operations};
const Operator avg_pool =
    {Pool, 1, 1, {attr::strides, attr::dilations, attr::before, attr::after, attr::window,
                  attr::ceil_mode, attr::count_padding},
     Tolerant, Steady, Rule, infer_pool, count_pool_operations};
// clang-format on

}  // namespace definitions
}  // namespace braid
