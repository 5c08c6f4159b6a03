#pragma once

#include <braid/ir/array.h>

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

namespace braid::onnx_schema {
class TensorProto;
}

namespace braid::onnx_import {

/// The content of a `.pb` file. Throws InputError if it is not a whole tensor, and UnsupportedError
/// for an element type that Braid does not have. `name`, if given, receives the stored name.
[[nodiscard]] Array read_tensor_proto(std::span<const std::byte> bytes,
                                      std::string* name = nullptr);

/// Takes the elements out of `proto`, so that they are never in memory twice. External data is
/// looked for beside `model_file`, and refused if that is empty.
[[nodiscard]] Array take_array(onnx_schema::TensorProto& proto,
                               const std::filesystem::path& model_file);

}  // namespace braid::onnx_import
