#pragma once

#include <braid/engine/formats/file.h>
#include <braid/engine/tensor_file.h>

#include <string_view>

namespace braid::files {

/// The file's only tensor, or else the one called `name`. The others are not read.
[[nodiscard]] StoredTensor read_safetensors(Reader& file, std::string_view name);

[[nodiscard]] TensorArchive read_archive(Reader& file);

/// `predecessor` is as for `replace_file`.
void write_archive(const std::filesystem::path& path, const TensorArchive& archive,
                   const std::filesystem::path& predecessor = {});

}  // namespace braid::files
