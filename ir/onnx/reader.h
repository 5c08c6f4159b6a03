#pragma once

#include <braid/ir/onnx/graph.h>

#include <filesystem>

namespace braid::onnx_import {

/// The main graph of a model file, sorted, with its weights loaded and its functions resolved.
/// Throws one UnsupportedError that lists all that Braid lacks, or InputError for a broken file.
/// `custom` wins over the built-in operators and the model's functions.
[[nodiscard]] Graph read_model(const std::filesystem::path& path, const CustomOperators& custom);

}  // namespace braid::onnx_import
