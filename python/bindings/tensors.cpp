#include "tensors.h"

#include <braid/ir/error.h>

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace braid::python {
namespace {

using Tensors = std::vector<nb::handle>;

/// The start of DLPackExchangeAPI, in version 1.
struct ExchangeApi {
  std::uint32_t major;
  std::uint32_t minor;
  const void* previous;
  std::array<void (*)(), 3> for_managed_tensors;
  int (*read)(void* tensor, nb::dlpack::dltensor* result);
};

/// Equal only for tensors with the same addresses, types and layouts.
nb::bytes describe(const TensorReader& reader, const Tensors& tensors) {
  std::vector<std::int64_t> numbers;
  numbers.reserve(12 * tensors.size());
  for (const nb::handle tensor : tensors) {
    const nb::dlpack::dltensor x = reader.read(tensor);
    numbers.insert(numbers.end(), {std::bit_cast<std::int64_t>(address_of(x)),
                                   std::bit_cast<std::int64_t>(x.device),
                                   std::bit_cast<std::int32_t>(x.dtype), x.ndim});
    numbers.insert(numbers.end(), x.shape, x.shape + x.ndim);
    numbers.insert(numbers.end(), x.strides, x.strides + x.ndim);
  }
  return nb::bytes(numbers.data(), numbers.size() * sizeof(std::int64_t));
}

/// Whether no tensor has a byte between the first and the last of another. No stride is negative.
bool lie_apart(const TensorReader& reader, const Tensors& tensors) {
  std::vector<std::pair<std::int64_t, std::int64_t>> spans;
  spans.reserve(tensors.size());
  for (const nb::handle tensor : tensors) {
    const nb::dlpack::dltensor x = reader.read(tensor);
    if (std::count(x.shape, x.shape + x.ndim, 0) > 0) continue;
    std::int64_t elements = 1;
    for (int axis = 0; axis < x.ndim; ++axis) elements += (x.shape[axis] - 1) * x.strides[axis];
    const auto first = std::bit_cast<std::int64_t>(address_of(x));
    spans.emplace_back(first, first + (elements * x.dtype.bits * x.dtype.lanes + 7) / 8);
  }
  std::ranges::sort(spans);
  const auto meet = [](const auto& a, const auto& b) { return b.first < a.second; };
  return std::ranges::adjacent_find(spans, meet) == spans.end();
}

}  // namespace

TensorReader::TensorReader(const nb::capsule& capsule) {
  const auto* api = static_cast<const ExchangeApi*>(capsule.data("dlpack_exchange_api"));
  if (api->major != 1 || api->read == nullptr)
    throw UnsupportedError("Braid reads tensors through version 1 of DLPack's exchange API");
  read_ = api->read;
}

nb::dlpack::dltensor TensorReader::read(nb::handle tensor) const {
  nb::dlpack::dltensor result;
  if (read_(tensor.ptr(), &result) != 0) throw nb::python_error();
  return result;
}

void bind_tensors(nb::module_& module) {
  nb::class_<TensorReader>(module, "TensorReader")
      .def(nb::init<nb::capsule>())
      .def("describe", describe)
      .def("lie_apart", lie_apart);
}

}  // namespace braid::python
