#pragma once

#include <nanobind/nanobind.h>

namespace braid::python {

namespace nb = nanobind;

void bind_arrays(nb::module_& module);
void bind_builder(nb::module_& module);
void bind_compose(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_generator(nb::module_& module);
void bind_model(nb::module_& module);
void bind_process(nb::module_& module);

}  // namespace braid::python
