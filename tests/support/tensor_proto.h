#pragma once

#include <braid/ir/array.h>

#include <string>

namespace braid::testing {

/// A float32, uint16 or int64 array as ONNX's TensorProto, encoded without the library under test.
inline std::string tensor_proto(const Array& array, const std::string& name = {}) {
  std::string bytes;
  const auto field = [&](char tag, std::uint64_t number) {
    for (bytes += tag; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
    bytes += static_cast<char>(number);
  };
  for (const std::int64_t size : array.shape()) field(0x08, size);
  field(0x10, array.dtype() == DType::Float32 ? 1 : array.dtype() == DType::UInt16 ? 4 : 7);
  field(0x42, name.size());
  bytes += name;
  field(0x4a, array.bytes().size());
  return bytes.append(reinterpret_cast<const char*>(array.bytes().data()), array.bytes().size());
}

}  // namespace braid::testing
