#pragma once

#include <braid/engine/formats/file.h>

#include <string>

namespace braid::files {

/// Versions 1 to 3, in either order of axes and of bytes.
[[nodiscard]] Array read_npy(Reader& file);

/// All that comes before the elements. The type must not be bfloat16.
[[nodiscard]] std::string npy_header(const TensorType& type);

}  // namespace braid::files
