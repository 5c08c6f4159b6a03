#include <braid/ir/error.h>

#include <cstring>

#include "bindings.h"

namespace braid::python {
namespace {

template <class Exception>
nb::object bind_error(nb::module_& module, const char* name, const char* doc, nb::handle bases) {
  const nb::str full_name = nb::str("braid.{}").format(name);
  nb::object type =
      nb::steal(PyErr_NewExceptionWithDoc(full_name.c_str(), doc, bases.ptr(), nullptr));
  if (!type) throw nb::python_error();
  module.attr(name) = type;
  const auto translate = [](const std::exception_ptr& thrown, void* python_type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Exception& error) {
      // A message may quote a file's bytes, which need not be UTF-8.
      const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
          error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "replace"));
      PyErr_SetObject(static_cast<PyObject*>(python_type), message.ptr());
    }
  };
  nb::register_exception_translator(translate, type.inc_ref().ptr());
  return type;
}

/// Translators are tried from the latest to the earliest, so each base comes before its heirs.
void bind_errors(nb::module_& module) {
  const nb::object error = bind_error<Error>(module, "Error", "The base of Braid's errors.", {});
  const nb::object input =
      bind_error<InputError>(module, "InputError", "A file, array or setting is wrong.",
                             nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  bind_error<UnsupportedError>(module, "UnsupportedError", "It is valid, but beyond Braid.", input);
  bind_error<VerificationError>(module, "VerificationError", "A plan could race.", error);
  bind_error<RunError>(module, "RunError", "A device or an instruction failed.",
                       nb::make_tuple(error, nb::handle(PyExc_RuntimeError)));
}

}  // namespace
}  // namespace braid::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace braid::python;
  nb::set_leak_warnings(false);  // Other libraries' caches may hold an engine past the end.
  module.attr("version") = BRAID_VERSION;
  bind_errors(module);
  bind_process(module);
  bind_arrays(module);
  bind_builder(module);
  bind_compose(module);
  bind_engine(module);
  bind_model(module);
  bind_generator(module);
}
