#pragma once

// Python functions that the engine calls.

#include <memory>
#include <utility>

#include "bindings.h"
#include "process.h"

namespace braid::python {

/// Calls back into Python from an EngineCall.
template <class Work>
auto in_python(Work&& work) {
  const InterruptScopeGuard no_scope(nullptr);  // Its check would take the lock again.
  const nb::gil_scoped_acquire lock;
  return work();
}

/// A function that the engine may copy and destroy without the interpreter's lock.
inline std::shared_ptr<nb::callable> hold(nb::callable function) {
  return {new nb::callable(std::move(function)), [](nb::callable* held) {
            const nb::gil_scoped_acquire lock;
            delete held;
          }};
}

}  // namespace braid::python
