#pragma once

#include <braid/ir/onnx/graph.h>

#include <cstdint>
#include <filesystem>
#include <optional>

namespace braid::onnx_import {

/// The main graph of a model file, sorted, with its weights loaded and its functions resolved.
/// Throws one UnsupportedError that lists all that Braid lacks, or InputError for a broken file.
/// `custom` wins over the built-in operators and the model's functions. `seed` is for random
/// operators that have none; by default it is a new one.
[[nodiscard]] Graph read_model(const std::filesystem::path& path, const CustomOperators& custom,
                               std::optional<std::uint64_t> seed = {});

}  // namespace braid::onnx_import
