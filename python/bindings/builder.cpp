// What the PyTorch front end needs to write a Program.

#include <braid/ir/builder.h>
#include <braid/ir/functions.h>
#include <braid/ir/operators/opcodes.h>
#include <braid/ir/precision.h>
#include <braid/ir/weights.h>

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"

namespace braid::python {
namespace {

using Values = std::vector<Value>;

struct NamingBuilder : Builder {
  std::optional<Scope> scope;
};

Value restride(const Value& value, Shape shape, Strides strides, std::int64_t offset) {
  const View& view = value.view();
  return {value.builder(),
          {view.tensor, view.dtype, std::move(shape), std::move(strides), view.offset + offset}};
}

/// Python's integers keep all their bits.
Value scalar(NamingBuilder& builder, std::variant<std::int64_t, std::uint64_t, double> number,
             std::string_view dtype, bool is_size) {
  const auto exact = [](auto value) {
    const DType type = std::is_floating_point_v<decltype(value)> ? DType::Float64
                       : std::is_signed_v<decltype(value)>       ? DType::Int64
                                                                 : DType::UInt64;
    Array array({type, {}});
    array.elements<decltype(value)>()[0] = value;
    return array;
  };
  const Array value = std::visit(exact, number).converted(dtype_named(dtype));
  return is_size ? builder.size_constant(value) : builder.constant(value);
}

/// Gives all the mutable `targets` their `values` at once, so that a value may be another's old
/// one.
void store(NamingBuilder& builder, const Values& targets, Values values) {
  for (Value& value : values) {
    if (builder.program().tensors[value.view().tensor].is_mutable)
      value = builder.call(op::copy, {value})[0];
  }
  for (std::size_t i = 0; i < targets.size(); ++i) builder.assign(targets[i], values.at(i));
}

Program finish(NamingBuilder& builder, const std::vector<InstructionId>& in_full_precision) {
  Program program = builder.finish();
  for (const InstructionId id : in_full_precision) give_full_precision(program.instructions.at(id));
  return program;
}

}  // namespace

void bind_builder(nb::module_& module) {
  const nb::class_<Program> opaque_program(module, "Program");

  nb::class_<Value>(module, "Value")
      .def_prop_ro("dtype", [](const Value& value) { return to_string(value.dtype()); })
      .def_prop_ro("shape", &Value::shape)
      .def_prop_ro("strides", [](const Value& value) { return value.view().strides; })
      .def("permute", &Value::permute)
      .def("broadcast_to", &Value::broadcast_to)
      .def("unsqueeze", &Value::unsqueeze)
      .def("flip", &Value::flip)
      .def("slice", &Value::slice)
      .def("select", &Value::select)
      .def("reshape", &Value::reshape)
      .def("restride", restride)
      .def("cast", [](const Value& value, std::string_view dtype) {
        return cast(value, dtype_named(dtype));
      });

  nb::class_<NamingBuilder>(module, "Builder")
      .def(nb::init<>())
      .def("name_what_follows", [](NamingBuilder& builder,
                                   std::string_view name) { builder.scope.emplace(builder, name); })
      .def("input",
           [](NamingBuilder& builder, std::string name, std::string_view dtype, Shape shape,
              bool is_mutable) {
             TensorType type{dtype_named(dtype), std::move(shape)};
             return is_mutable ? builder.mutable_input(std::move(name), std::move(type))
                               : builder.input(std::move(name), std::move(type));
           })
      .def("store", store)
      .def("constant", &Builder::constant)
      .def("size_constant", &Builder::size_constant)
      .def("scalar", scalar)
      .def("output", &Builder::output)
      .def("call",
           [](NamingBuilder& builder, std::string_view opcode, const Values& inputs,
              const Attributes& attributes) { return builder.call(opcode, inputs, attributes); })
      .def("state", &Builder::state)
      .def("call_into",
           [](NamingBuilder& builder, std::string_view opcode, const Values& inputs,
              const Values& outputs, const Attributes& attributes) {
             builder.call_into(opcode, inputs, outputs, attributes);
           })
      .def_prop_ro(
          "instruction_count",
          [](const NamingBuilder& builder) { return builder.program().instructions.size(); })
      .def("finish", finish, nb::arg("in_full_precision") = std::vector<InstructionId>());

  module.def("elementwise", [](std::string_view opcode, const Values& inputs) {
    return elementwise(opcode, inputs);
  });
  module.def("reduce", [](std::string_view opcode, const Value& x, const Axes& axes,
                          bool keep_axes) { return braid::reduce(opcode, x, axes, keep_axes); });
  module.def("concat", concat);
  module.def("as_weight", as_weight);
}

}  // namespace braid::python
