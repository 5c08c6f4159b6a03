#include <braid/engine/formats/tensor_formats.h>
#include <braid/engine/settings/names.h>
#include <braid/engine/tensor_file.h>
#include <braid/ir/onnx/tensor_proto.h>
#include <braid/ir/require.h>

namespace braid {

StoredTensor read_tensor(const std::filesystem::path& path, std::string_view name) {
  return files::reading(path, [&](files::Reader& file) -> StoredTensor {
    const std::string extension = lower_case(path.extension().string());
    if (extension == ".safetensors") return files::read_safetensors(file, name);
    if (extension == ".npy") return {{}, files::read_npy(file)};
    BRAID_REQUIRE(extension == ".pb", "a tensor file's name must end in .npy, .safetensors or .pb");
    BRAID_REQUIRE(file.remaining() <= INT32_MAX, "a .pb file may have at most 2 GiB");
    const std::string bytes = file.rest();
    StoredTensor tensor;
    tensor.value = onnx_import::read_tensor_proto(std::as_bytes(std::span(bytes)), &tensor.name);
    return tensor;
  });
}

}  // namespace braid
