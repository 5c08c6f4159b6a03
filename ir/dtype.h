#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace braid {

// X(DType, type that stores it, name, kind, arithmetic type, code in .npy, code in .safetensors)
// clang-format off
#define BRAID_ELEMENT_TYPES(X)                                                                     \
  X(Bool,     bool,          "bool",     Bool,     Int64,   "b1", "BOOL")                          \
  X(Int8,     std::int8_t,   "int8",     Signed,   Int64,   "i1", "I8")                            \
  X(Int16,    std::int16_t,  "int16",    Signed,   Int64,   "i2", "I16")                           \
  X(Int32,    std::int32_t,  "int32",    Signed,   Int64,   "i4", "I32")                           \
  X(Int64,    std::int64_t,  "int64",    Signed,   Int64,   "i8", "I64")                           \
  X(UInt8,    std::uint8_t,  "uint8",    Unsigned, Int64,   "u1", "U8")                            \
  X(UInt16,   std::uint16_t, "uint16",   Unsigned, Int64,   "u2", "U16")                           \
  X(UInt32,   std::uint32_t, "uint32",   Unsigned, Int64,   "u4", "U32")                           \
  X(UInt64,   std::uint64_t, "uint64",   Unsigned, UInt64,  "u8", "U64")                           \
  X(Float16,  Float16,       "float16",  Floating, Float32, "f2", "F16")                           \
  X(BFloat16, BFloat16,      "bfloat16", Floating, Float32, "",   "BF16")                          \
  X(Float32,  float,         "float32",  Floating, Float32, "f4", "F32")                           \
  X(Float64,  double,        "float64",  Floating, Float64, "f8", "F64")
// clang-format on

#define BRAID_ENUMERATE(dtype, ...) dtype,
enum class DType : std::uint8_t { BRAID_ELEMENT_TYPES(BRAID_ENUMERATE) };
#undef BRAID_ENUMERATE

[[nodiscard]] std::size_t size_of(DType dtype);
[[nodiscard]] bool is_floating(DType dtype);

/// Names are NumPy's: "bool", "int8", "uint64", "bfloat16", "float32".
[[nodiscard]] std::string_view to_string(DType dtype);
[[nodiscard]] std::optional<DType> parse_dtype(std::string_view name);

}  // namespace braid
