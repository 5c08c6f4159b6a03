#pragma once

// The formats behind tensor_file.h.

#include <braid/engine/formats/file.h>
#include <braid/engine/tensor_file.h>

#include <string_view>

namespace braid::files {

/// Versions 1 to 3, in either order of axes and of bytes.
[[nodiscard]] Array read_npy(Reader& file);

/// The file's only tensor, or else the one called `name`. The others are not read.
[[nodiscard]] StoredTensor read_safetensors(Reader& file, std::string_view name);

/// `predecessor` is as for `replace_file`.
void write_archive(const std::filesystem::path& path, const TensorArchive& archive,
                   const std::filesystem::path& predecessor = {});

}  // namespace braid::files
