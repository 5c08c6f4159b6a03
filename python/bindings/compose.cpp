// The composite operators that the PyTorch front end calls. ir/compose/ says what they mean.

#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/compose/attention.h>
#include <braid/ir/compose/normalization.h>
#include <braid/ir/compose/resize.h>
#include <braid/ir/compose/windows.h>

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace braid::python {
namespace {

using Name = std::optional<std::string_view>;

std::optional<Opcode> opcode_if(Name name) {
  return name ? std::optional(opcode_named(*name)) : std::nullopt;
}

}  // namespace

void bind_compose(nb::module_& module) {
  using namespace compose;
  using Optional = std::optional<Value>;

  nb::enum_<Negative>(module, "Negative")
      .value("CountsFromEnd", Negative::CountsFromEnd)
      .value("Fails", Negative::Fails);
  nb::class_<Affine>(module, "Affine").def(nb::init<Optional, Optional>());
  nb::class_<Window>(module, "Window").def(nb::init<Shape, Shape, Shape, Shape, Shape>());

  module
      .def("elementwise_like",
           [](const Value& model, std::string_view opcode, std::vector<Value> inputs) {
             return elementwise_like(model, opcode_named(opcode), std::move(inputs));
           })
      .def("power", power)
      .def("elu", elu)
      .def("checked", checked)
      .def("gemm", gemm)
      .def("tile", tile)
      .def("pad", pad)
      .def("index_axes", index_axes)
      .def("gather_elements", gather_elements)
      .def("scatter",
           [](const std::vector<Value>& operands, Name reduction, Negative negative) {
             return scatter(operands, opcode_if(reduction), negative);
           })
      .def("scatter_elements",
           [](const Value& data, const Value& indices, const Value& updates, std::int64_t axis,
              Name reduction, Negative negative) {
             return scatter_elements(data, indices, updates, axis, opcode_if(reduction), negative);
           })
      .def("moments",
           [](const Value& x, const Axes& axes, double correction) {
             const auto [mean, variance] = moments(x, axes, correction);
             return std::vector{mean, variance};
           })
      .def("layer_norm",
           [](const Value& x, const Axes& axes, const Affine& affine, double epsilon) {
             return normalize(op::layer_norm, x, axes, affine, epsilon);
           })
      .def("channel_norm", channel_norm)
      .def("group_norm", group_norm)
      .def("batch_norm", batch_norm)
      .def("convolve", convolve)
      .def("convolve_transposed", convolve_transposed)
      .def("fold", fold)
      .def("pool",
           [](std::string_view opcode, const Value& x, const Window& window, Attributes options) {
             return pool(opcode_named(opcode), x, window, std::move(options));
           })
      .def("resize_nearest", resize_nearest)
      .def("interpolate",
           [](const Value& x, std::int64_t axis, const std::vector<double>& positions,
              std::optional<double> cubic) {
             return interpolate(x, axis, positions, {.cubic = cubic});
           })
      .def("attention", [](const Value& query, const Value& key, const Value& value,
                           const std::optional<Value>& mask, double scale, bool is_causal) {
        return attention(query, key, value, mask, scale, is_causal);
      });
}

}  // namespace braid::python
