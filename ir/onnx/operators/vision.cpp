// Sampling images at positions that are data.

#include <braid/ir/compose/grids.h>
#include <braid/ir/onnx/operators/common.h>
#include <braid/ir/onnx/operators/windows.h>

namespace braid::onnx_import {
namespace {

Items lower_grid_sample(const Call& call) {
  const std::string mode = call.text("mode", "linear");
  const std::string outside = call.text("padding_mode", "zeros");
  const GridFilter filter = mode == "nearest"         ? GridFilter::Nearest
                            : mode.ends_with("cubic") ? GridFilter::Cubic
                                                      : GridFilter::Linear;
  const GridPadding padding = outside == "zeros"    ? GridPadding::Zeros
                              : outside == "border" ? GridPadding::Border
                                                    : GridPadding::Reflection;
  return {grid_sample(call.input(0), call.input(1), filter, padding, call.flag("align_corners"))};
}

Items lower_deform_conv(const Call& call) {
  const Value& weights = call.input(1);
  return {
      convolve_deformed(call.input(0), weights, call.optional_input(3),
                        {call.input(2), call.optional_input(4), call.integer("offset_group", 1)},
                        window_for_weights(call, weights), call.integer("group", 1))};
}

Items lower_affine_grid(const Call& call) {
  const Shape size = call.known_integers(1);
  BRAID_REQUIRE(size.size() > 2 && size[0] == call.input(0).size(0),
                "matrices of {} do not fit images of {}", to_string(call.input(0).shape()),
                to_string(size));
  return {affine_grid(call.input(0), part(size, 2), call.flag("align_corners"))};
}

Items lower_roi_align(const Call& call) {
  const std::string mode = call.text("coordinate_transformation_mode",
                                     call.opset() < 16 ? "output_half_pixel" : "half_pixel");
  const Attributes attributes = {
      attr::window(Shape{call.integer("output_height", 1), call.integer("output_width", 1)}),
      attr::scale(call.number("spatial_scale", 1)),
      attr::samples(call.integer("sampling_ratio", 0)), attr::aligned(mode == "half_pixel"),
      attr::takes_maximum(call.text("mode", "avg") == "max")};
  return {call.builder().call(op::roi_align,
                              {call.input(0), call.input(1), cast(call.input(2), DType::Int64)},
                              attributes)[0]};
}

}  // namespace

OperatorRules vision_rules() {
  // Opset 20 renamed two of the modes.
  const std::vector<AttributeRule> of_grid_sample = {
      "align_corners", one_of("mode", {"bicubic", "bilinear", "cubic", "linear", "nearest"}),
      one_of("padding_mode", {"border", "reflection", "zeros"})};
  return {
      {"AffineGrid", 20, 2, lower_affine_grid, {"align_corners"}},
      {"DeformConv",
       19,
       5,
       lower_deform_conv,
       {"dilations", "group", "kernel_shape", "offset_group", "pads", "strides"}},
      {"GridSample", 16, 2, lower_grid_sample, of_grid_sample},
      {"RoiAlign",
       10,
       3,
       lower_roi_align,
       {one_of("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}),
        one_of("mode", {"avg", "max"}), "output_height", "output_width", "sampling_ratio",
        "spatial_scale"}},
      {"com.microsoft.GridSample", 1, 2, lower_grid_sample, of_grid_sample},
  };
}

}  // namespace braid::onnx_import
