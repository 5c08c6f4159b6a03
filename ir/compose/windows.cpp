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

}  // namespace

Value convolve(const Value& x, const Value& weights, const std::optional<Value>& bias,
               const Window& window, std::int64_t groups) {
  std::vector<Value> inputs = {x, weights};
  if (bias) inputs.push_back(*bias);
  return slide(op::conv, inputs, window, {attr::groups(groups)});
}

Value convolve_transposed(Value x, const Value& weights, const std::optional<Value>& bias,
                          Window window, std::int64_t groups) {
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

Value pool(Opcode opcode, const Value& x, const Window& window, Attributes options) {
  options.insert(attr::window(window.size));
  return slide(opcode, {x}, window, std::move(options));
}

}  // namespace braid::compose
