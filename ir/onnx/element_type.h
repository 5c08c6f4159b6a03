#pragma once

// ONNX's numbers for element types.

#include <braid/ir/dtype.h>

#include <cstdint>
#include <optional>
#include <string>

namespace braid::onnx_import {

/// Nothing for a type that Braid does not have.
[[nodiscard]] std::optional<DType> find_dtype(std::int64_t element_type);

/// Throws UnsupportedError for a type that Braid does not have.
[[nodiscard]] DType dtype_of(std::int64_t element_type);

[[nodiscard]] std::string element_type_name(std::int64_t element_type);

}  // namespace braid::onnx_import
