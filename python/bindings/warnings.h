#pragma once

#include <braid/engine/options.h>

#include <string_view>

namespace braid::python {

/// Issues a Python warning, from any thread that does not hold the interpreter's lock.
void warn(std::string_view message);

[[nodiscard]] Options with_warnings(Options options);

}  // namespace braid::python
