#include <braid/engine/formats/file.h>
#include <braid/engine/formats/npy.h>
#include <braid/engine/formats/safetensors.h>
#include <braid/engine/settings/names.h>
#include <braid/engine/tensor_file.h>
#include <braid/ir/onnx/tensor_proto.h>
#include <braid/ir/replace_file.h>
#include <braid/ir/require.h>

namespace braid {
namespace {

StoredTensor read_proto_file(files::Reader& file) {
  BRAID_REQUIRE(file.remaining() <= INT32_MAX, "a .pb file may have at most 2 GiB");
  const std::string bytes = file.text(file.remaining());
  StoredTensor tensor;
  tensor.value = onnx_import::read_tensor_proto(std::as_bytes(std::span(bytes)), &tensor.name);
  return tensor;
}

StoredTensor read_any_format(const std::filesystem::path& path, std::string_view name) {
  files::Reader file(path);
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".safetensors") return files::read_safetensors(file, name);
  if (extension == ".pb") return read_proto_file(file);
  BRAID_REQUIRE(extension == ".npy", "a tensor file's name must end in .npy, .safetensors or .pb");
  return {{}, files::read_npy(file)};
}

}  // namespace

StoredTensor read_tensor(const std::filesystem::path& path, std::string_view name) {
  return files::naming(path, [&] { return read_any_format(path, name); });
}

TensorArchive read_safetensors(const std::filesystem::path& path) {
  return files::naming(path, [&] {
    files::Reader file(path);
    return files::read_archive(file);
  });
}

void write_safetensors(const std::filesystem::path& path, const TensorArchive& archive) {
  files::naming(path, [&] { files::write_archive(path, archive); });
}

void write_npy(const std::filesystem::path& path, const Array& array) {
  const Array stored = array.dtype() == DType::BFloat16 ? array.converted(DType::Float32) : array;
  const std::string header = files::npy_header(stored.type());
  files::replace_file(path, {std::as_bytes(std::span(header)), stored.bytes()});
}

}  // namespace braid
