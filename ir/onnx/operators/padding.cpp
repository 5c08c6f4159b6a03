#include <braid/ir/onnx/operators/common.h>

#include <algorithm>

namespace braid::onnx_import {
namespace {

/// The element of an axis of `size` that shows at `position`, which may lie outside it.
std::int64_t source_of(std::int64_t position, std::int64_t size, std::string_view mode) {
  if (mode == "edge" || size == 1) return std::clamp<std::int64_t>(position, 0, size - 1);
  const std::int64_t period = mode == "wrap" ? size : 2 * (size - 1);
  const std::int64_t phase = (position % period + period) % period;
  return phase < size ? phase : period - phase;
}

/// Crops first, as ONNX Runtime does, so that removed elements never show again.
Value pad_from_self(Value x, const Shape& before, const Shape& after, std::string_view mode) {
  const auto cropping = [](Shape counts) {
    for (std::int64_t& count : counts) count = std::min<std::int64_t>(count, 0);
    return counts;
  };
  x = pad(x, cropping(before), cropping(after), scalar_like(x, 0));
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] <= 0 && after[axis] <= 0) continue;
    const std::int64_t size = x.size(axis);
    BRAID_REQUIRE(size > 0, "axis {} has no elements to pad with", axis);
    check_table_size(static_cast<double>(size) + std::max(static_cast<double>(before[axis]), 0.0) +
                     std::max(static_cast<double>(after[axis]), 0.0));
    Integers sources;
    for (std::int64_t position = -std::max<std::int64_t>(before[axis], 0);
         position < size + std::max<std::int64_t>(after[axis], 0); ++position) {
      sources.push_back(source_of(position, size, mode));
    }
    x = pick(x, {{axis, sources}});
  }
  return x;
}

Items lower_pad(const Call& call) {
  const Value& x = call.input(0);
  const Integers pads = call.list("pads", 1).value_or(Integers{});
  const Axes axes = call.has_input(3) ? call.known_integers(3) : all_axes(x.rank());
  BRAID_REQUIRE(pads.size() == 2 * normalize_axes(axes, x.rank()).size(),
                "{} axes need {} pads, not {}", axes.size(), 2 * axes.size(), to_string(pads));
  Shape before(x.rank(), 0);
  Shape after = before;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[normalize_axis(axes[i], x.rank())] = pads[i];
    after[normalize_axis(axes[i], x.rank())] = pads[axes.size() + i];
  }
  const std::string mode = call.text("mode", "constant");
  if (mode != "constant") return {pad_from_self(x, before, after, mode)};
  const bool has_value = call.has_input(2) && call.input(2).view().size() > 0;
  return {pad(x, before, after,
              has_value ? call.input(2).reshape({}) : scalar_like(x, call.number("value", 0)))};
}

Items lower_center_crop_pad(const Call& call) {
  const Value& x = call.input(0);
  const Shape sizes = call.known_integers(1);
  const Axes axes = call.get("axes", all_axes(x.rank()));
  BRAID_REQUIRE(sizes.size() == normalize_axes(axes, x.rank()).size(),
                "{} axes cannot take the sizes {}", axes.size(), to_string(sizes));
  static_cast<void>(element_count(sizes));
  Shape before(x.rank(), 0);
  Shape after = before;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t axis = normalize_axis(axes[i], x.rank());
    const std::int64_t change = sizes[i] - x.size(axis);
    before[axis] = change / 2;
    after[axis] = change - change / 2;
  }
  return {pad(x, before, after, scalar_like(x, 0))};
}

}  // namespace

OperatorRules padding_rules() {
  return {
      {"CenterCropPad", 18, 2, lower_center_crop_pad, {"axes"}},
      {"Pad",
       2,
       4,
       lower_pad,
       {one_of("mode", {"constant", "edge", "reflect", "wrap"}), before_opset(11, "pads"),
        before_opset(11, "value")}},
  };
}

}  // namespace braid::onnx_import
