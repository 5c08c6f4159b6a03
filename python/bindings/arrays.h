#pragma once

#include <braid/ir/array.h>

#include <nanobind/ndarray.h>

#include <string_view>

#include "bindings.h"

namespace braid::python {

/// Any dense array in host memory. Only its bytes matter, since NumPy has no bfloat16 of its own.
using HostBytes = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

/// These throw InputError.
[[nodiscard]] DType dtype_named(std::string_view name);

/// Valid while `bytes` is.
[[nodiscard]] Array borrow(const TensorType& type, const HostBytes& bytes);

/// Shares the elements. A bfloat16 array comes as uint16.
[[nodiscard]] nb::ndarray<nb::numpy> to_numpy(const Array& array);

}  // namespace braid::python
