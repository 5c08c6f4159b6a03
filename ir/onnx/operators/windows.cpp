// Convolutions and pools.

#include <braid/ir/compose/windows.h>
#include <braid/ir/onnx/operators/common.h>
#include <braid/ir/onnx/operators/windows.h>

#include <algorithm>

namespace braid::onnx_import {
namespace {

/// Shares `total` between the two ends of axis `i`.
void spread(const Call& call, Window& window, std::size_t i, std::int64_t total) {
  window.before[i] = call.text("auto_pad", "") == "SAME_UPPER" ? total / 2 : total - total / 2;
  window.after[i] = total - window.before[i];
}

Shape checked_list(const Call& call, std::string_view name, const Shape& fallback,
                   std::int64_t least) {
  Shape values = call.get(name, fallback);
  const auto in_range = [&](std::int64_t value) { return value >= least && value <= INT32_MAX; };
  BRAID_REQUIRE(values.size() == fallback.size() && std::ranges::all_of(values, in_range),
                "'{}' must be {} numbers from {} to 2^31 - 1, not {}", name, fallback.size(), least,
                to_string(values));
  return values;
}

Shape spatial_shape(const Value& x) {
  BRAID_REQUIRE(x.rank() > 2, "{} has no spatial axes", to_string(x.shape()));
  return part(x.shape(), 2);
}

bool pads_to_same(const Call& call) { return call.text("auto_pad", "").starts_with("SAME"); }

/// With the padding as it is written. `size` is empty for a pool, which must state it.
Window read_window(const Call& call, const Shape& size) {
  const auto rank = std::ssize(spatial_shape(call.input(0)));
  if (rank > 3) fail<UnsupportedError>("{} spatial axes are more than the 3 supported", rank);
  const Shape pads = checked_list(call, "pads", Shape(2 * rank, 0), 0);
  const std::string auto_pad = call.text("auto_pad", "");
  BRAID_REQUIRE(auto_pad.empty() || auto_pad == "NOTSET" || pads == Shape(2 * rank, 0),
                "it has both 'pads' and 'auto_pad'");
  Window window{checked_list(call, "kernel_shape", size.empty() ? Shape(rank, 0) : size, 1),
                checked_list(call, "strides", Shape(rank, 1), 1),
                checked_list(call, "dilations", Shape(rank, 1), 1), part(pads, 0, rank),
                part(pads, rank)};
  BRAID_REQUIRE(size.empty() || (window.size == size && std::ssize(size) == rank),
                "weights with a window of {} fit neither 'kernel_shape' nor the input {}",
                to_string(size), to_string(call.input(0).shape()));
  return window;
}

Window sliding_window(const Call& call, const Shape& size = {}) {
  Window window = read_window(call, size);
  if (!pads_to_same(call)) return window;
  const Shape input = spatial_shape(call.input(0));
  for (std::size_t i = 0; i < window.rank(); ++i) {
    const std::int64_t last_start = (input[i] - 1) / window.strides[i] * window.strides[i];
    spread(call, window, i, std::max<std::int64_t>(last_start + window.reach(i) - input[i], 0));
  }
  return window;
}

Items lower_conv(const Call& call) {
  const Value& weights = call.input(1);
  return {convolve(call.input(0), weights, call.optional_input(2),
                   window_for_weights(call, weights), call.integer("group", 1))};
}

Items lower_conv_transpose(const Call& call) {
  const Value& x = call.input(0);
  Window window = read_window(call, spatial_shape(call.input(1)));
  const std::size_t rank = window.rank();
  const Shape extra = checked_list(call, "output_padding", Shape(rank, 0), 0);
  Shape wanted = call.get("output_shape", Shape{});
  if (wanted.size() == rank + 2) wanted = part(wanted, 2);
  BRAID_REQUIRE(wanted.empty() || (wanted.size() == rank && element_count(wanted) > 0),
                "'output_shape' must be {} positive sizes", rank);

  for (std::size_t i = 0; i < rank; ++i) {
    const std::int64_t stride = window.strides[i];
    const std::int64_t same = element_count({x.shape()[i + 2], stride});
    if (!wanted.empty() || pads_to_same(call)) {
      const std::int64_t full = same - stride + window.reach(i) + extra[i];
      const std::int64_t excess = full - (wanted.empty() ? same : wanted[i]);
      spread(call, window, i, std::max<std::int64_t>(excess, 0));
      window.after[i] += std::min<std::int64_t>(excess, 0);
    }
    window.after[i] -= extra[i];
  }
  return {convolve_transposed(x, call.input(1), call.optional_input(2), window,
                              call.integer("group", 1))};
}

Items lower_col2im(const Call& call) {
  const Shape image = call.known_integers(1), size = call.known_integers(2);
  const auto rank = std::ssize(size);
  const auto is_side = [](std::int64_t side) { return side > 0 && side <= INT32_MAX; };
  BRAID_REQUIRE(std::ssize(image) == rank && std::ranges::all_of(join({image, size}), is_side),
                "an image of {} has no patch of {}", to_string(image), to_string(size));
  const Shape pads = checked_list(call, "pads", Shape(2 * rank, 0), 0);
  const Window window{size, checked_list(call, "strides", Shape(rank, 1), 1),
                      checked_list(call, "dilations", Shape(rank, 1), 1), part(pads, 0, rank),
                      part(pads, rank)};
  return {fold(call.input(0), image, window)};
}

bool rounds_up(const Call& call) { return call.flag("ceil_mode") && !pads_to_same(call); }

Value pool_input(const Call& call, Opcode opcode, Attributes options = {}) {
  options.insert(attr::ceil_mode(rounds_up(call)));
  return pool(opcode, call.input(0), sliding_window(call), std::move(options));
}

/// On a node with no `pads`, ONNX's reference counts what `ceil_mode` adds as padding. Its runtimes
/// and PyTorch never do.
void refuse_ambiguous_divisor(const Call& call, const Value& result) {
  if (call.has("pads") || !rounds_up(call) || call.is_from_pytorch()) return;
  const Window window = sliding_window(call);
  for (std::size_t i = 0; i < window.rank(); ++i) {
    const std::int64_t end = (result.shape()[i + 2] - 1) * window.strides[i] + window.reach(i);
    if (end <= call.input(0).shape()[i + 2]) continue;
    fail<UnsupportedError>(
        "ONNX and its runtimes disagree on whether 'count_include_pad' counts what 'ceil_mode' "
        "adds; give the node 'pads', even of zeros, to leave that out");
  }
}

Items lower_average_pool(const Call& call) {
  const bool counts_padding = call.flag("count_include_pad");
  const Value result = pool_input(call, op::avg_pool, {attr::count_padding(counts_padding)});
  if (counts_padding) refuse_ambiguous_divisor(call, result);
  return {result};
}

Items lower_max_pool(const Call& call) {
  const Value values = pool_input(call, op::max_pool);
  if (!call.wants_output(1)) return {values};

  // ONNX counts positions through the whole tensor, with the spatial axes in either order.
  Builder& builder = call.builder();
  const Value& x = call.input(0);
  Shape spatial = spatial_shape(x);
  const std::int64_t plane = element_count(spatial);
  Value positions = pool_input(call, op::arg_max_pool);
  if (call.flag("storage_order")) {
    Axes reversed = all_axes(std::ssize(spatial));
    std::ranges::reverse(reversed);
    std::ranges::reverse(spatial);
    positions =
        take(iota(builder, plane).reshape(spatial).permute(reversed).reshape({plane}), positions);
  }
  const Value planes = iota(builder, x.size(0) * x.size(1)).reshape({x.size(0), x.size(1)});
  return {values, positions + along_axis(planes, 0, x.rank()) * static_cast<double>(plane)};
}

Items lower_max_unpool(const Call& call) {
  const Value& x = call.input(0);
  require_shape(call.input(1), x.shape(), "the indices");
  const Window window = read_window(call, {});
  Shape shape = x.shape();
  for (std::size_t i = 0; i < window.rank(); ++i) {
    shape[i + 2] = element_count({shape[i + 2] - 1, window.strides[i]}) + window.size[i] -
                   window.before[i] - window.after[i];
  }
  if (call.has_input(2) && call.known_integers(2) != shape) {
    fail<UnsupportedError>(
        "an output shape other than {} is not supported: ONNX and its runtimes disagree on what "
        "the indices then mean",
        to_string(shape));
  }
  const Value zeros = scalar_like(x, 0).broadcast_to({element_count(shape)});
  const Shape flat = {x.view().size()};
  return {call.builder()
              .call(op::scatter, {zeros, x.reshape(flat), call.input(1).reshape(flat)},
                    {attr::from_end(false)})[0]
              .reshape(shape)};
}

double norm_order(const Call& call) {
  const std::int64_t p = call.integer("p", 2);
  BRAID_REQUIRE(p > 0, "p must be positive, not {}", p);
  return static_cast<double>(p);
}

Value magnitude_powers(const Call& call) {
  return power(elementwise(op::abs, {widen(call.input(0))}), norm_order(call));
}

Items lower_lp_pool(const Call& call) {
  // A sum is a mean times the window only if every window is whole, so rounding up becomes padding.
  Window window = sliding_window(call);
  const Shape input = spatial_shape(call.input(0));
  for (std::size_t i = 0; rounds_up(call) && i < window.rank(); ++i) {
    const std::int64_t end = window.before[i] + input[i];
    const std::int64_t travel = end + window.after[i] - window.reach(i);
    const std::int64_t last_start =
        (travel + window.strides[i] - 1) / window.strides[i] * window.strides[i];
    if (last_start < end) window.after[i] += last_start - travel;
  }
  const Value mean =
      pool(op::avg_pool, magnitude_powers(call), window, {attr::count_padding(true)});
  const Value sum = mean * static_cast<double>(element_count(window.size));
  return {cast(power(sum, 1 / norm_order(call)), call.input(0).dtype())};
}

Value pool_globally(Opcode opcode, const Value& x) {
  return reduce(opcode, x, axes_from(2, x.rank()), true);
}

Lowering global_pool(Opcode opcode) {
  return [opcode](const Call& call) -> Items { return {pool_globally(opcode, call.input(0))}; };
}

Items lower_global_lp_pool(const Call& call) {
  const Value sum = pool_globally(op::reduce_sum, magnitude_powers(call));
  return {cast(power(sum, 1 / norm_order(call)), call.input(0).dtype())};
}

}  // namespace

Window window_for_weights(const Call& call, const Value& weights) {
  return sliding_window(call, spatial_shape(weights));
}

std::vector<AttributeRule> with_window(std::vector<AttributeRule> own) {
  own.insert(own.end(), {one_of("auto_pad", {"", "NOTSET", "SAME_LOWER", "SAME_UPPER", "VALID"}),
                         "dilations", "kernel_shape", "pads", "strides"});
  return own;
}

OperatorRules window_rules() {
  const auto sliding = with_window;
  return {
      {"AveragePool", 1, 1, lower_average_pool, sliding({"ceil_mode", "count_include_pad"})},
      {"Col2Im", 18, 3, lower_col2im, {"dilations", "pads", "strides"}},
      {"Conv", 1, 3, lower_conv, sliding({"group"})},
      {"ConvTranspose", 1, 3, lower_conv_transpose,
       sliding({"group", "output_padding", "output_shape"})},
      {"GlobalAveragePool", 1, 1, global_pool(op::reduce_mean)},
      {"GlobalLpPool", 2, 1, lower_global_lp_pool, {"p"}},
      {"GlobalMaxPool", 1, 1, global_pool(op::reduce_max)},
      {"LpPool", 2, 1, lower_lp_pool, sliding({"ceil_mode", "p"})},
      {"MaxPool", 1, 1, lower_max_pool, sliding({"ceil_mode", "storage_order"})},
      {"MaxUnpool", 9, 3, lower_max_unpool, {"kernel_shape", "pads", "strides"}},
  };
}

}  // namespace braid::onnx_import
