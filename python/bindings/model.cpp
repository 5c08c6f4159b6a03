#include <braid/engine/model.h>
#include <braid/engine/plan_file.h>

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <cstdint>

#include "arrays.h"
#include "bindings.h"
#include "callbacks.h"
#include "process.h"
#include "warnings.h"

namespace braid::python {
namespace {

using Path = std::filesystem::path;
using Call = nb::call_guard<EngineCall>;
using Held = Owned<Model>;

/// A name, an element type and a shape.
using PlainPort =
    std::tuple<std::string, std::optional<std::string>, std::optional<std::vector<Size>>>;

std::vector<PlainPort> to_plain(const std::vector<Port>& ports) {
  std::vector<PlainPort> plain;
  for (const auto& [name, dtype, shape] : ports) {
    plain.emplace_back(name, std::nullopt, shape);
    if (dtype) std::get<1>(plain.back()) = to_string(*dtype);
  }
  return plain;
}

std::vector<Port> from_plain(const std::vector<PlainPort>& plain) {
  std::vector<Port> ports;
  for (const auto& [name, dtype, shape] : plain) {
    ports.push_back({name, std::nullopt, shape});
    if (dtype) ports.back().dtype = dtype_named(*dtype);
  }
  return ports;
}

/// A SizedModel that takes its arguments by position. Python has checked their types.
class Positional {
 public:
  explicit Positional(SizedModel model, const std::vector<std::size_t>& steady_inputs = {})
      : model_(std::move(model)) {
    for (const SizedPort& port : model_->inputs()) buffers_.push_back({.bytes = port.type.bytes()});
    for (const SizedPort& port : model_->outputs())
      buffers_.push_back({.bytes = port.type.bytes()});
    for (const std::size_t index : steady_inputs) buffers_.at(index).is_steady = true;
  }

  const SizedModel* operator->() const { return &*model_; }

  [[nodiscard]] std::vector<nb::ndarray<nb::numpy>> run(
      const std::vector<HostBytes>& arrays) const {
    NamedArrays inputs;
    for (const SizedPort& port : model_->inputs())
      inputs.emplace(port.name, borrow(port.type, arrays.at(inputs.size())));
    const Outputs outputs = [&] {
      const EngineCall call;
      return model_->run(inputs);
    }();
    std::vector<nb::ndarray<nb::numpy>> results;
    results.reserve(outputs.size());
    for (const Array& output : outputs) results.push_back(to_numpy(output));
    return results;
  }

  void run_on(const std::vector<std::uintptr_t>& addresses, std::uintptr_t stream) const {
    std::vector<CallerBuffer> buffers = buffers_;
    for (std::size_t i = 0; i < buffers.size(); ++i)
      buffers[i].memory = std::bit_cast<void*>(addresses.at(i));
    launch(buffers, stream);
  }

  /// As `run_on`, with an output from each of `makers`. Threads take turns for all that precedes
  /// the run, so none of it is left to Python.
  [[nodiscard]] nb::list run_on_arrays(nb::handle inputs, const nb::list& makers,
                                       nb::handle address_of, std::uintptr_t stream) const {
    std::optional<BriefHold> hold(std::in_place);
    std::vector<CallerBuffer> buffers = buffers_;
    std::size_t next = 0;
    const auto add = [&](nb::handle array) {
      buffers.at(next++).memory = std::bit_cast<void*>(nb::cast<std::uintptr_t>(address_of(array)));
    };
    for (const nb::handle input : inputs) add(input);
    nb::list outputs;
    for (const nb::handle make : makers) {
      const nb::object output = make();
      add(output);
      outputs.append(output);
    }
    if (next != buffers.size()) throw nb::index_error("an input or output is missing");
    {
      const EngineCall call;
      hold.reset();
      launch(buffers, stream);
    }
    return outputs;
  }

 private:
  void launch(std::span<const CallerBuffer> buffers, std::uintptr_t stream) const {
    const std::size_t inputs = model_->inputs().size();
    model_->run_on(buffers.first(inputs), buffers.subspan(inputs),
                   std::bit_cast<CUstream_st*>(stream));
  }

  Owned<SizedModel> model_;
  std::vector<CallerBuffer> buffers_;  ///< Inputs, then outputs.
};

void bind_sized_model(nb::module_& module) {
  nb::class_<Positional>(module, "SizedModel")
      .def_prop_ro("device", [](const Positional& model) { return model->device(); })
      .def_prop_ro("inputs", [](const Positional& model) { return model->inputs(); })
      .def_prop_ro("outputs", [](const Positional& model) { return model->outputs(); })
      .def_prop_ro("pinned_inputs", [](const Positional& model) { return model->pinned_inputs(); })
      .def(
          "plan", [](const Positional& model) { return Owned<Plan>(model->plan()); }, Call())
      .def("run", &Positional::run)
      .def("run_on", &Positional::run_on, Call())
      .def("run_on_arrays", &Positional::run_on_arrays)
      .def(
          "synchronize", [](const Positional& model) { model->synchronize(); }, Call());
}

void make_from_function(Held* self, const std::vector<PlainPort>& inputs, nb::callable build,
                        const Options& options, const Held* beside) {
  const auto write = [held = hold(std::move(build))](const Dims& sizes) {
    return in_python([&]() -> Program {
      const nb::object program = (*held)(sizes);
      return nb::cast<const Program&>(program);
    });
  };
  const EngineCall call;
  new (self) Held(Model(ProgramFamily{from_plain(inputs), write}, with_warnings(options),
                        beside != nullptr ? &**beside : nullptr));
}

using PlainTypes = std::map<std::string, std::pair<std::string, Shape>>;

InputTypes types_from(const PlainTypes& given) {
  InputTypes types;
  for (const auto& [name, type] : given) types[name] = {dtype_named(type.first), type.second};
  return types;
}

std::optional<Positional> if_any(std::optional<SizedModel> found) {
  if (!found) return std::nullopt;
  return Positional(std::move(*found));
}

std::optional<Positional> find(Held& model, const PlainTypes& given, const NamedArrays& values) {
  return if_any(model->find(types_from(given), values));
}

/// Each result with its element type.
std::vector<std::pair<std::string, nb::ndarray<nb::numpy>>> run_stages(
    Held& model, const PlainTypes& given, const std::map<std::string, HostBytes>& arrays) {
  NamedArrays inputs;
  for (const auto& [name, type] : types_from(given))
    inputs.emplace(name, borrow(type, arrays.at(name)));
  const Outputs outputs = [&] {
    const EngineCall call;
    return model->run(inputs);
  }();
  std::vector<std::pair<std::string, nb::ndarray<nb::numpy>>> results;
  results.reserve(outputs.size());
  for (const Array& output : outputs)
    results.emplace_back(to_string(output.dtype()), to_numpy(output));
  return results;
}

void run_stages_on(Held& model, const PlainTypes& given,
                   const std::map<std::string, std::uintptr_t>& addresses,
                   const nb::callable& allocate, std::uintptr_t stream) {
  const InputTypes types = types_from(given);
  std::vector<CallerBuffer> inputs;
  for (const auto& [name, type] : types)
    inputs.push_back({std::bit_cast<void*>(addresses.at(name)), type.bytes()});
  const auto allocate_output = [&](std::size_t /*index*/, const TensorType& type) {
    return std::bit_cast<void*>(in_python(
        [&] { return nb::cast<std::uintptr_t>(allocate(to_string(type.dtype), type.shape)); }));
  };
  const EngineCall call;
  model->run_stages_on(types, inputs, allocate_output, std::bit_cast<CUstream_st*>(stream));
}

std::vector<Owned<Plan>> stage_plans(Held& model, const NamedArrays& inputs) {
  std::vector<Owned<Plan>> plans;
  for (Plan& plan : model->stage_plans(inputs)) plans.emplace_back(std::move(plan));
  return plans;
}

void prepare(Held& model, const std::vector<Dims>& sizes, const NamedArrays& like,
             const nb::callable& on_progress) {
  const EngineCall call;
  model->prepare(sizes, like, [&](std::size_t ready, std::size_t all) {
    in_python([&] { on_progress(ready, all); });
  });
}

void save_each(const Path& path, std::size_t count, const nb::callable& make_plan,
               const std::vector<PlainPort>& outputs) {
  const auto plan_at = [&](std::size_t index) -> Plan {
    const InterruptScopeGuard no_scope(nullptr);  // Its check would take the lock again.
    const nb::gil_scoped_acquire lock;
    return *nb::cast<const Owned<Plan>&>(make_plan(index));
  };
  const EngineCall call;
  save_plans(path, count, plan_at, from_plain(outputs));
}

}  // namespace

void bind_model(nb::module_& module) {
  module.def("save_plans", save_each);
  bind_sized_model(module);
  nb::class_<Held>(module, "Model")
      .def("__init__",
           [](Held* self, const Program& program, const Options& options) {
             const EngineCall call;
             new (self) Held(Model(program, options));
           })
      .def("__init__",
           [](Held* self, const Path& path, const Options& options, const Dims& dims) {
             const EngineCall call;
             new (self) Held(Model(path, with_warnings(options), dims));
           })
      .def("__init__", make_from_function, nb::arg("inputs"), nb::arg("build"), nb::arg("options"),
           nb::arg("beside").none() = nb::none())
      .def(
          "use_weights", [](Held& model, const Path& file) { model->use_weights(file, warn); },
          Call())
      .def_prop_ro("inputs", [](const Held& model) { return to_plain(model->inputs()); })
      .def_prop_ro("outputs", [](const Held& model) { return to_plain(model->outputs()); })
      .def_prop_ro("is_compiled", [](const Held& model) { return model->is_compiled(); })
      .def_prop_ro("plans_kept", [](const Held& model) { return model->cache_usage().plans; })
      .def_prop_ro("plans_compiled",
                   [](const Held& model) { return model->cache_usage().compiled; })
      .def(
          "program",
          [](const Held& model, const NamedArrays& inputs) { return model->program(inputs); },
          Call())
      .def(
          "sized",
          [](Held& model, const Dims& sizes, const std::vector<std::size_t>& steady_inputs) {
            return Positional(model->sized(sizes), steady_inputs);
          },
          Call())
      .def(
          "sized_like",
          [](Held& model, const NamedArrays& inputs) {
            return Positional(model->sized_like(inputs));
          },
          Call())
      .def("find", find, Call())
      .def(
          "sized_for_call",
          [](Held& model, const NamedArrays& inputs) {
            return if_any(model->sized_for_call(inputs));
          },
          Call())
      .def_prop_ro("has_stages", [](const Held& model) { return model->has_stages(); })
      .def("run_stages", run_stages)
      .def("run_stages_on", run_stages_on)
      .def("stage_plans", stage_plans, Call())
      .def_prop_ro("has_growing_state",
                   [](const Held& model) { return model->has_growing_state(); })
      .def(
          "reset", [](Held& model) { model->reset(); }, Call())
      .def(
          "fork", [](const Held& model) { return Held(model->fork()); }, Call())
      .def("prepare", prepare)
      .def(
          "save", [](Held& model, const Path& path) { model->save(path); }, Call())
      .def(
          "synchronize", [](Held& model) { model->synchronize(); }, Call());
}

}  // namespace braid::python
