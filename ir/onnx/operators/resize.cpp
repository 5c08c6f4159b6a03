// Where ONNX puts each element of a resized axis.

#include <braid/ir/compose/resize.h>
#include <braid/ir/element.h>
#include <braid/ir/onnx/operators/common.h>

#include <algorithm>
#include <cmath>

namespace braid::onnx_import {
namespace {

struct ResizedAxis {
  std::int64_t axis = 0;
  std::int64_t input = 0;
  std::int64_t output = 0;
  double scale = 1;  ///< Need not be output / input: the output was rounded.
  double start = 0;  ///< The region of interest, as fractions of the axis.
  double end = 1;
};

/// Before opset 11, as in Upsample, positions are asymmetric and round down.
std::string transformation_of(const Call& call) {
  return call.text("coordinate_transformation_mode",
                   call.opset() < 11 ? "asymmetric" : "half_pixel");
}

/// Exporters also write an empty tensor for an input that they omit.
Numbers numbers_in(const Call& call, std::size_t index) {
  return call.has_input(index) ? call.known(call.input(index)).to_doubles() : Numbers{};
}

void keep_aspect_ratio(std::vector<ResizedAxis>& axes, bool fit_inside) {
  const auto [least, most] = std::ranges::minmax(axes, {}, &ResizedAxis::scale);
  for (ResizedAxis& axis : axes) {
    axis.scale = fit_inside ? least.scale : most.scale;
    axis.output = convert<std::int64_t>(std::round(axis.scale * static_cast<double>(axis.input)));
  }
}

std::vector<ResizedAxis> read_axes(const Call& call) {
  const Value& x = call.input(0);
  const Axes listed = call.get("axes", all_axes(x.rank()));
  const std::size_t count = normalize_axes(listed, x.rank()).size();
  const Numbers scales = call.get("scales", numbers_in(call, call.opset() < 11 ? 1 : 2));
  const Numbers sizes = numbers_in(call, 3);
  BRAID_REQUIRE(scales.size() + sizes.size() == count && (scales.empty() || sizes.empty()),
                "it needs either {} scales or {} sizes", count, count);
  const bool crops = transformation_of(call) == "tf_crop_and_resize";
  const Numbers region = crops ? numbers_in(call, 1) : Numbers{};
  BRAID_REQUIRE(!crops || region.size() == 2 * count, "the region needs {} numbers", 2 * count);

  std::vector<ResizedAxis> axes;
  for (std::size_t i = 0; i < count; ++i) {
    ResizedAxis axis{normalize_axis(listed[i], x.rank()), x.size(listed[i])};
    const auto input = static_cast<double>(axis.input);
    axis.scale = sizes.empty() ? scales[i] : sizes[i] / std::max(input, 1.0);
    // In float32, like the scale itself, so that 10 * 0.7 is 7.
    axis.output =
        convert<std::int64_t>(sizes.empty() ? static_cast<float>(input * scales[i]) : sizes[i]);
    if (crops) {
      axis.start = region[i];
      axis.end = region[count + i];
    }
    axes.push_back(axis);
  }
  const std::string policy = call.text("keep_aspect_ratio_policy", "stretch");
  if (!sizes.empty() && policy != "stretch") keep_aspect_ratio(axes, policy == "not_larger");
  for (const ResizedAxis& axis : axes) {
    BRAID_REQUIRE(axis.scale >= 0 && axis.output >= 0 && axis.output <= INT32_MAX &&
                      (axis.input > 0 || axis.output == 0) && std::isfinite(axis.end - axis.start),
                  "axis {} cannot be resized from {} by a scale of {}", axis.axis, axis.input,
                  axis.scale);
  }
  return axes;
}

/// Where each output element lies on the input's axis.
Numbers positions_of(const ResizedAxis& axis, std::string_view transformation) {
  const auto input = static_cast<double>(axis.input);
  const auto output = static_cast<double>(axis.output);
  const auto position = [&](double i) {
    const double centre = (i + 0.5) / axis.scale - 0.5;
    if (transformation == "asymmetric") return i / axis.scale;
    if (transformation == "tf_half_pixel_for_nn") return centre + 0.5;
    if (transformation == "pytorch_half_pixel") return output > 1 ? centre : 0;
    if (transformation == "half_pixel_symmetric") return centre + (input - output / axis.scale) / 2;
    if (transformation == "align_corners") return output > 1 ? i * (input - 1) / (output - 1) : 0;
    if (transformation == "tf_crop_and_resize") {
      const double fraction = output > 1 ? i / (output - 1) : 0.5;
      return (axis.start + fraction * (axis.end - axis.start)) * (input - 1);
    }
    return centre;
  };
  check_table_size(output);
  Numbers positions(axis.output);
  for (std::size_t i = 0; i < positions.size(); ++i)
    positions[i] = position(static_cast<double>(i));
  return positions;
}

Integers nearest_sources(const Call& call, const ResizedAxis& axis) {
  const char* fallback = call.opset() >= 11 ? "round_prefer_floor"
                         : axis.scale < 1   ? "ceil"
                                            : "floor";
  const std::string mode = call.text("nearest_mode", fallback);
  Integers sources;
  for (const double exact : positions_of(axis, transformation_of(call))) {
    // A scale is a float32, so a position that is whole or half at that precision is meant to be.
    const double position = std::abs(exact) < 1e-9 ? 0 : static_cast<float>(exact);
    const double index = mode == "floor"               ? std::floor(position)
                         : mode == "ceil"              ? std::ceil(position)
                         : mode == "round_prefer_ceil" ? std::floor(position + 0.5)
                                                       : std::ceil(position - 0.5);
    sources.push_back(std::clamp<std::int64_t>(convert<std::int64_t>(index), 0, axis.input - 1));
  }
  return sources;
}

Value resize_smoothly(const Call& call, const Value& x, const ResizedAxis& axis) {
  const Numbers positions = positions_of(axis, transformation_of(call));
  Filter filter{.narrowing = call.flag("antialias") ? std::min(axis.scale, 1.0) : 1,
                .excludes_outside = call.flag("exclude_outside")};
  if (call.text("mode", "") == "cubic") filter.cubic = call.number("cubic_coeff_a", -0.75);
  const bool keeps_size = filter.narrowing == 1 && axis.output == axis.input;
  if (keeps_size && std::ranges::equal(positions, all_axes(axis.input))) return x;
  return interpolate(x, axis.axis, positions, filter);
}

/// Integers round and saturate, since a cubic curve overshoots.
Value convert_back(const Value& x, DType dtype) {
  if (is_floating(dtype) || x.dtype() == dtype) return cast(x, dtype);
  return with_element_type(dtype, [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    return cast(clamp(elementwise(op::round, {x}), convert<double>(Limits::min()),
                      convert<double>(Limits::max())),
                dtype);
  });
}

Value fill_outside(const Call& call, const Value& x, const ResizedAxis& axis) {
  Integers is_inside;
  for (const double position : positions_of(axis, "tf_crop_and_resize")) {
    is_inside.push_back(position >= 0 &&
                        static_cast<float>(position) <= static_cast<float>(axis.input - 1));
  }
  if (std::ranges::count(is_inside, 0) == 0) return x;
  const Value mask =
      call.builder().constant(Array::from_integers({DType::Bool, {axis.output}}, is_inside));
  return where(along_axis(mask, axis.axis, x.rank()), x,
               scalar_like(x, call.number("extrapolation_value", 0)));
}

/// Where a scale gives a fractional size, ONNX before 1.24 aligns the last corner with the
/// fraction. Later releases and PyTorch align it with the last element, as `positions_of` does.
void refuse_ambiguous_corners(const Call& call, const std::vector<ResizedAxis>& axes) {
  if (transformation_of(call) != "align_corners" || call.is_from_pytorch()) return;
  for (const ResizedAxis& axis : axes) {
    const auto exact = static_cast<float>(axis.scale * static_cast<double>(axis.input));
    if (axis.output <= 1 || exact == static_cast<float>(axis.output)) continue;
    fail<UnsupportedError>(
        "releases of ONNX disagree on 'align_corners' with a fractional size ({} on axis {}); give "
        "the node sizes instead of scales",
        exact, axis.axis);
  }
}

Items lower_resize(const Call& call) {
  const std::vector<ResizedAxis> axes = read_axes(call);
  refuse_ambiguous_corners(call, axes);
  Value x = call.input(0);
  if (call.text("mode", "nearest") == "nearest") {
    if (call.flag("antialias")) fail<UnsupportedError>("'antialias' has no meaning for 'nearest'");
    IndicesByAxis sources;
    for (const ResizedAxis& axis : axes) sources[axis.axis] = nearest_sources(call, axis);
    x = resize_nearest(x, sources);
  } else {
    for (const ResizedAxis& axis : axes) x = resize_smoothly(call, x, axis);
    x = convert_back(x, call.input(0).dtype());
  }
  if (transformation_of(call) == "tf_crop_and_resize") {
    for (const ResizedAxis& axis : axes) x = fill_outside(call, x, axis);
  }
  return {x};
}

}  // namespace

OperatorRules resize_rules() {
  return {
      {"Resize",
       10,
       4,
       lower_resize,
       {"antialias", "axes",
        one_of("coordinate_transformation_mode",
               {"align_corners", "asymmetric", "half_pixel", "half_pixel_symmetric",
                "pytorch_half_pixel", "tf_crop_and_resize", "tf_half_pixel_for_nn"}),
        "cubic_coeff_a", "exclude_outside", "extrapolation_value",
        one_of("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}),
        one_of("mode", {"nearest", "linear", "cubic"}),
        one_of("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})}},
      {"Upsample",
       7,
       2,
       lower_resize,
       {one_of("mode", {"nearest", "linear"}), before_opset(9, "scales")}},
  };
}

}  // namespace braid::onnx_import
