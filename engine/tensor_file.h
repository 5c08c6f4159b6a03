#pragma once

// Tensors on disk: NumPy's .npy, .safetensors, and ONNX's TensorProto (.pb).

#include <braid/ir/array.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace braid {

struct StoredTensor {
  std::string name;  ///< As the file has it; empty if it has none.
  Array value;
};

/// The tensor in a file, whose extension gives its format. `name` picks one where a .safetensors
/// file holds several. Throws InputError, naming the file.
[[nodiscard]] StoredTensor read_tensor(const std::filesystem::path& path,
                                       std::string_view name = {});

/// All of a .safetensors file.
struct TensorArchive {
  std::map<std::string, Array, std::less<>> tensors;
  std::map<std::string, std::string, std::less<>> metadata;
};

/// Throws InputError, naming the file.
[[nodiscard]] TensorArchive read_safetensors(const std::filesystem::path& path);

/// Replaces the file in one step, as `write_npy` does. Names and metadata must be UTF-8.
void write_safetensors(const std::filesystem::path& path, const TensorArchive& archive);

/// Replaces the file in one step: a failure, which throws RunError, leaves any earlier one whole.
/// NumPy has no bfloat16, so that is written as float32, which holds each value exactly.
void write_npy(const std::filesystem::path& path, const Array& array);

}  // namespace braid
