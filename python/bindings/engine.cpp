#include <braid/engine/config.h>
#include <braid/engine/devices.h>
#include <braid/engine/model.h>
#include <braid/engine/report.h>
#include <braid/engine/settings.h>

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "process.h"
#include "warnings.h"

namespace braid::python {
namespace {

using Call = nb::call_guard<EngineCall>;

void bind_options(nb::module_& module) {
  using settings::Form;
  nb::enum_<Form>(module, "Form")
      .value("Switch", Form::Switch)
      .value("Name", Form::Name)
      .value("Number", Form::Number)
      .value("Path", Form::Path)
      .value("Names", Form::Names)
      .value("Sizes", Form::Sizes)
      .value("Pairs", Form::Pairs);
  module.def("settings", [] {
    nb::dict rows;
    for (const settings::Row& row : settings::table())
      rows[nb::cast(row.key)] = nb::make_tuple(row.field.form, row.field.is_optional, row.help);
    return rows;
  });

  nb::class_<Options>(module, "Options").def_ro("device", &Options::device);
  nb::class_<Config>(module, "Config")
      .def(nb::init<>())
      // Bytes, since a path need not be UTF-8.
      .def("apply",
           [](Config& config, const std::map<std::string, std::vector<nb::bytes>>& values) {
             GivenSettings given;
             for (const auto& [key, texts] : values) {
               std::vector<std::string>& own = given[key];
               for (const nb::bytes& text : texts) own.emplace_back(text.c_str(), text.size());
             }
             settings::apply(given, config);
           })
      .def_ro("model", &Config::model)
      .def_ro("dims", &Config::dims)
      .def_prop_ro("sizes", [](const Config& config) { return every_size(config.ranges); })
      .def_prop_ro("weights",
                   [](const Config& config) {
                     return config.weights.empty() ? std::nullopt : std::optional(config.weights);
                   })
      .def_ro("options", &Config::options);
  module.def("read_config", read_config);
  module.def(
      "check_device",
      [](const std::string& name) { return compile({}, {.device = name}).options().device; },
      Call());
  module.def(
      "why_no_gpu", [] { return survey_devices().why_no_gpu; }, Call());
}

void bind_plans(nb::module_& module) {
  nb::class_<SizedPort>(module, "Port")
      .def_ro("name", &SizedPort::name)
      .def_ro("is_mutable", &SizedPort::is_mutable)
      .def_prop_ro("dtype", [](const SizedPort& port) { return to_string(port.type.dtype); })
      .def_prop_ro("shape", [](const SizedPort& port) { return port.type.shape; });

  using Held = Owned<Plan>;
  nb::class_<Held>(module, "Plan")
      .def(
          "text",
          [](const Held& plan, const std::optional<std::string>& instruction) {
            return instruction ? Report(*plan).text(*instruction) : Report(*plan).text();
          },
          nb::arg("instruction") = nb::none(), Call())
      .def(
          "html", [](const Held& plan) { return Report(*plan).html(); }, Call());
}

}  // namespace

void warn(std::string_view message) {
  const InterruptScopeGuard no_scope(nullptr);
  const nb::gil_scoped_acquire lock;
  if (PyErr_WarnFormat(PyExc_UserWarning, 1, "%s", std::string(message).c_str()) != 0)
    throw nb::python_error();
}

Options with_warnings(Options options) {
  options.on_warning = warn;
  return options;
}

void bind_engine(nb::module_& module) {
  bind_options(module);
  bind_plans(module);
}

}  // namespace braid::python
