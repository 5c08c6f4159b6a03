#include "arrays.h"

#include <braid/ir/error.h>

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <string>

namespace braid::python {
namespace {

nb::dlpack::dtype numpy_dtype(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const char initial = to_string(dtype).front();
  const Code code = dtype == DType::Bool ? Code::Bool
                    : initial == 'f'     ? Code::Float
                    : initial == 'i'     ? Code::Int
                                         : Code::UInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

/// Another library's array, held through DLPack.
struct DlpackArray {
  nb::ndarray<nb::ro> array;

  [[nodiscard]] bool is_row_major() const {
    std::int64_t expected = 1;
    for (std::size_t axis = array.ndim(); axis-- > 0 && array.size() > 0;) {
      if (array.shape(axis) != 1 && array.stride(axis) != expected) return false;
      expected *= static_cast<std::int64_t>(array.shape(axis));
    }
    return true;
  }
};

}  // namespace

DType dtype_named(std::string_view name) {
  if (const std::optional<DType> dtype = parse_dtype(name)) return *dtype;
  throw UnsupportedError("Braid has no element type " + std::string(name));
}

Array borrow(const TensorType& type, const HostBytes& bytes) {
  if (bytes.nbytes() != type.bytes()) {
    throw InputError(to_string(type) + " does not take " + std::to_string(bytes.nbytes()) +
                     " bytes");
  }
  auto* data = static_cast<std::byte*>(const_cast<void*>(bytes.data()));
  return {type, std::shared_ptr<std::byte>(std::shared_ptr<std::byte>(), data)};
}

nb::ndarray<nb::numpy> to_numpy(const Array& array) {
  const nb::capsule owner(new Array(array),
                          [](void* copy) noexcept { delete static_cast<Array*>(copy); });
  const std::vector<std::size_t> shape(array.shape().begin(), array.shape().end());
  return {array.bytes().data(),      shape.size(), shape.data(), owner, nullptr,
          numpy_dtype(array.dtype())};
}

void bind_arrays(nb::module_& module) {
  nb::class_<Array>(module, "Array")
      .def("__init__",
           [](Array* self, std::string_view dtype, Shape shape, const HostBytes& bytes) {
             const Array given = borrow({dtype_named(dtype), std::move(shape)}, bytes);
             std::ranges::copy(given.bytes(), (new (self) Array(given.type()))->bytes().begin());
           })
      .def("__eq__", &Array::operator==, nb::is_operator());

  module.def("require_dtype", [](std::string_view name) { static_cast<void>(dtype_named(name)); });

  // A key for a thousand weights, at a cost that does not show beside a run.
  module.def("identities", [](const std::vector<nb::handle>& objects) {
    return nb::bytes(objects.data(), objects.size() * sizeof(nb::handle));
  });

  nb::class_<DlpackArray>(module, "DlpackArray")
      .def(nb::init<nb::ndarray<nb::ro>>())
      .def_prop_ro("address",
                   [](const DlpackArray& view) {
                     return reinterpret_cast<std::uintptr_t>(view.array.data());
                   })
      .def_prop_ro("is_row_major", &DlpackArray::is_row_major);
}

}  // namespace braid::python
