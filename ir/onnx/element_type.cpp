#include <braid/ir/onnx/element_type.h>
#include <braid/ir/require.h>

#include <array>

namespace braid::onnx_import {

std::optional<DType> find_dtype(std::int64_t element_type) {
  return parse_dtype(element_type_name(element_type));
}

DType dtype_of(std::int64_t element_type) {
  const std::optional<DType> dtype = find_dtype(element_type);
  if (!dtype) fail<UnsupportedError>("type {} is not supported", element_type_name(element_type));
  return *dtype;
}

std::string element_type_name(std::int64_t element_type) {
  constexpr std::array names = {
      "undefined",      "float32",    "uint8",          "int8",       "uint16",    "int16",
      "int32",          "int64",      "string",         "bool",       "float16",   "float64",
      "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
      "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
      "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"};
  if (element_type >= 0 && element_type < std::ssize(names)) return names[element_type];
  return fmt::format("number {}", element_type);
}

}  // namespace braid::onnx_import
