#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/compose/movement.h>
#include <braid/ir/compose/windows.h>

#include <algorithm>
#include <utility>

namespace braid::compose {
namespace {

Value slide(Opcode opcode, const std::vector<Value>& inputs, const Window& window,
            Attributes attributes) {
  attributes.insert({attr::strides(window.strides), attr::dilations(window.dilations),
                     attr::before(window.before), attr::after(window.after)});
  return inputs[0].builder().call(opcode, inputs, std::move(attributes))[0];
}

/// From [C, K / groups, window...] to [K, C / groups, window...], with the window reversed.
Value transposed_weights(Value weights, std::int64_t groups) {
  BRAID_REQUIRE(groups > 0 && weights.size(0) % groups == 0, "the weights {} do not make {} groups",
                to_string(weights.shape()), groups);
  for (std::int64_t axis = 2; axis < weights.rank(); ++axis) weights = weights.flip(axis);
  const Value turned = split_axis(weights, 0, groups).transpose(1, 2);
  return turned.reshape(join({{groups * turned.size(1)}, part(turned.shape(), 2)}));
}

/// Folds spatial axis `i`, whose taps and patches are two axes of `x`, into a last axis of pixels.
/// Each pixel gathers what lands on it, so no sums race.
Value fold_axis(const Value& x, const Axes& axes, std::int64_t pixels, const Window& window,
                std::size_t i) {
  const std::int64_t patches = x.size(axes[1]);
  check_table_size(static_cast<double>(std::max(element_count({window.size[i], patches}), pixels)));
  Indices counts(pixels), taps, sources;  // The last two have a row for each of a pixel's terms.
  for (std::int64_t tap = 0; tap < window.size[i]; ++tap) {
    for (std::int64_t patch = 0; patch < patches; ++patch) {
      const std::int64_t pixel =
          patch * window.strides[i] + tap * window.dilations[i] - window.before[i];
      if (pixel < 0 || pixel >= pixels) continue;
      const std::int64_t row = counts[pixel]++;
      if (row * pixels == std::ssize(taps)) {
        check_table_size(static_cast<double>((row + 1) * pixels));
        for (Indices* table : {&taps, &sources}) table->resize((row + 1) * pixels);
      }
      taps[row * pixels + pixel] = tap;
      sources[row * pixels + pixel] = patch;
    }
  }
  Builder& builder = x.builder();
  const Shape shape = {std::ranges::max(counts), pixels};
  const Value terms = index_axes(
      x.permute(join({axes, other_axes(axes, x.rank())})), {0, 1},
      {integer_list(builder, taps).reshape(shape), integer_list(builder, sources).reshape(shape)});
  const Value is_term =
      elementwise(op::less, {iota(builder, shape[0]).unsqueeze(1), integer_list(builder, counts)});
  const Value kept = where(along_axis(is_term, 0, terms.rank()), terms, scalar_like(x, 0));
  return move_axis(reduce(op::reduce_sum, kept, {0}), 0, -1);
}

/// Whether each stride divides its window, as in most upsampling layers.
bool has_even_phases(const Window& window) {
  for (std::size_t i = 0; i < window.rank(); ++i) {
    const std::int64_t stride = window.strides[i];
    if (stride < 1 || window.size[i] % stride != 0 || window.dilations[i] != 1) return false;
  }
  return element_count(window.strides) > 1;
}

/// Results that are a stride apart use the same taps. So each such phase is a convolution of the
/// input as it is, and one convolution gives them all, as channels.
Value convolve_phases(const Value& x, Value weights, std::optional<Value> bias,
                      const Window& window) {
  const auto rank = static_cast<std::int64_t>(window.rank());
  const std::int64_t filters = weights.size(1);
  const std::int64_t phases = element_count(window.strides);
  Window each = {.strides = Shape(rank, 1), .dilations = Shape(rank, 1)};
  Shape crop_before = {0, 0};
  Shape crop_after = {0, 0};
  Axes tap_axes;
  Axes phase_axes;
  Axes result_order = {0};
  for (std::int64_t i = 0; i < rank; ++i) {
    const std::int64_t stride = window.strides[i];
    const std::int64_t taps = window.size[i] / stride;
    const auto add_end = [&](std::int64_t removed, Shape& padding, Shape& crop) {
      const std::int64_t whole = (removed - (removed < 0 ? stride - 1 : 0)) / stride;
      padding.push_back(std::max<std::int64_t>(taps - 1 - whole, 0));
      crop.push_back((taps - 1 - padding.back()) * stride - removed);
    };
    add_end(window.before[i], each.before, crop_before);
    add_end(window.after[i], each.after, crop_after);
    weights = split_axis(weights, 2 + 2 * i, taps).flip(2 + 2 * i);
    tap_axes.push_back(2 + 2 * i);
    phase_axes.push_back(3 + 2 * i);
    result_order.insert(result_order.end(), {2 + rank + i, 1 + i});
  }
  weights = weights.permute(join({phase_axes, {1, 0}, tap_axes}));
  weights = weights.reshape(join({{phases * filters}, part(weights.shape(), rank + 1)}));
  if (bias) {
    require_shape(*bias, {filters}, "the bias");
    bias = tile(*bias, {phases});
  }
  const Value stacked = convolve(x, weights, bias, each, 1);
  const Shape places = part(stacked.shape(), 2);
  Shape sizes;
  for (std::int64_t i = 0; i < rank; ++i) sizes.push_back(places[i] * window.strides[i]);
  // With channels last, one axis needs no copy.
  const Value full = stacked.reshape(join({{x.size(0)}, window.strides, {filters}, places}))
                         .permute(join({result_order, {rank + 1}}))
                         .reshape(join({{x.size(0)}, sizes, {filters}}));
  return pad(move_axis(full, rank + 1, 1), crop_before, crop_after, scalar_like(x, 0));
}

}  // namespace

Value convolve(const Value& x, const Value& weights, const std::optional<Value>& bias,
               const Window& window, std::int64_t groups) {
  std::vector<Value> inputs = {x, weights};
  if (bias) inputs.push_back(*bias);
  return slide(op::conv, inputs, window, {attr::groups(groups)});
}

Value convolve_transposed(Value x, const Value& weights, const std::optional<Value>& bias,
                          Window window, std::int64_t groups) {
  const bool has_elements = element_count(x.shape()) > 0 && element_count(weights.shape()) > 0;
  if (groups == 1 && has_elements && has_even_phases(window))
    return convolve_phases(x, weights, bias, window);
  Shape between = {0, 0};
  Shape crop_before = {0, 0};
  Shape crop_after = {0, 0};
  for (std::size_t i = 0; i < window.rank(); ++i) {
    between.push_back(std::exchange(window.strides[i], 1) - 1);
    // Padding here shrinks the result, so the convolution pads by that much less, or even crops.
    const std::int64_t before = window.reach(i) - 1 - window.before[i];
    const std::int64_t after = window.reach(i) - 1 - window.after[i];
    window.before[i] = std::max<std::int64_t>(before, 0);
    window.after[i] = std::max<std::int64_t>(after, 0);
    crop_before.push_back(before - window.before[i]);
    crop_after.push_back(after - window.after[i]);
  }
  const Value zero = scalar_like(x, 0);
  if (std::ranges::max(between) > 0)
    x = x.builder().call(op::pad, {x, zero}, {attr::between(between)})[0];
  const Value full = convolve(x, transposed_weights(weights, groups), bias, window, groups);
  return pad(full, crop_before, crop_after, zero);
}

Value fold(const Value& columns, const Shape& image, const Window& window) {
  require_rank(columns, 3, "the patches");
  Shape patches;
  for (std::size_t i = 0; i < window.rank(); ++i) {
    const std::int64_t travel = image[i] + window.before[i] + window.after[i] - window.reach(i);
    BRAID_REQUIRE(image[i] > 0 && window.size[i] > 0 && travel >= 0,
                  "an image of {} has no patch of {}", to_string(image), to_string(window.size));
    patches.push_back(travel / window.strides[i] + 1);
  }
  const std::int64_t taps = element_count(window.size), channels = columns.size(1) / taps;
  require_shape(columns, {columns.size(0), channels * taps, element_count(patches)}, "the patches");
  Value x = widen(columns).reshape(join({{columns.size(0), channels}, window.size, patches}));
  for (std::size_t i = 0; i < window.rank(); ++i)
    x = fold_axis(x, {2, 2 + static_cast<std::int64_t>(window.rank() - i)}, image[i], window, i);
  return cast(x, columns.dtype());
}

Value pool(Opcode opcode, const Value& x, const Window& window, Attributes options) {
  options.insert(attr::window(window.size));
  return slide(opcode, {x}, window, std::move(options));
}

}  // namespace braid::compose
