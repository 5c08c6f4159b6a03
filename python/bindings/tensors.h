#pragma once

#include <nanobind/ndarray.h>

#include <cstddef>

#include "bindings.h"

namespace braid::python {

/// Reads one library's tensors through DLPack's C exchange API, which runs no Python and keeps the
/// interpreter's lock.
class TensorReader {
 public:
  /// `capsule` is the `__dlpack_c_exchange_api__` of their class. Throws UnsupportedError for
  /// another version of the API.
  explicit TensorReader(const nb::capsule& capsule);

  /// Valid until Python code runs. Throws what the library raises.
  [[nodiscard]] nb::dlpack::dltensor read(nb::handle tensor) const;

 private:
  int (*read_)(void* tensor, nb::dlpack::dltensor* result);
};

[[nodiscard]] inline std::byte* address_of(const nb::dlpack::dltensor& tensor) {
  return static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
}

}  // namespace braid::python
