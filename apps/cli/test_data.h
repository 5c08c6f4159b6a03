#pragma once

// ONNX's test-data layout: model.onnx, and test_data_set_N/ with input_K.pb and output_K.pb.

#include <braid/engine/model.h>

#include <filesystem>
#include <vector>

namespace braid::apps {

[[nodiscard]] bool is_folder(const std::filesystem::path& path);
[[nodiscard]] bool is_data_set(const std::filesystem::path& path);

/// In numeric order. Throws InputError if there is none.
[[nodiscard]] std::vector<std::filesystem::path> data_sets_in(const std::filesystem::path& folder);

/// Files are matched by the names inside them where those cover the model's, and otherwise by
/// position.
[[nodiscard]] NamedArrays read_set_inputs(const std::filesystem::path& set, const Model& model);

/// One for each of the `results` that the model gave, matched in the same way.
[[nodiscard]] std::vector<Array> read_set_outputs(const std::filesystem::path& set,
                                                  const Model& model,
                                                  const std::vector<Array>& results);

}  // namespace braid::apps
