#pragma once

#include <braid/ir/array.h>

#include <filesystem>
#include <map>
#include <string>

namespace braid::onnx_import {

/// Reads a tensor that `model_file` keeps in another file. `entries` has ONNX's keys: location,
/// offset and length. Throws InputError if that file is outside the model's folder or too short.
[[nodiscard]] Array read_external_data(const std::filesystem::path& model_file,
                                       const std::map<std::string, std::string>& entries,
                                       const TensorType& type);

}  // namespace braid::onnx_import
