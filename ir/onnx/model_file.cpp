#include <braid/ir/onnx/model_file.h>
#include <braid/ir/require.h>

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <onnx_schema.pb.h>
#include <unistd.h>

#include <climits>

namespace braid::onnx_import {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::FileInputStream;

FileInputStream from_start(const OpenFile& file) {
  lseek(file.descriptor(), 0, SEEK_SET);
  return FileInputStream(file.descriptor());
}

bool is_lfs_pointer(const OpenFile& file) {
  constexpr std::string_view start = "version https://git-lfs";
  if (file.size() < start.size()) return false;
  const Array bytes = file.read(0, {DType::UInt8, {std::ssize(start)}});
  return std::string_view(bytes.elements<char>().data(), start.size()) == start;
}

/// Calls `visit` at the start of each `field` of the current message, which must be one with a
/// length, and skips the other fields unread.
template <class Visit>
void for_each_field(CodedInputStream& stream, int field, const Visit& visit) {
  using Wire = google::protobuf::internal::WireFormatLite;
  while (const std::uint32_t tag = stream.ReadTag()) {
    if (tag != Wire::MakeTag(field, Wire::WIRETYPE_LENGTH_DELIMITED)) {
      BRAID_REQUIRE(Wire::SkipField(&stream, tag), "it changed while it was being read");
      continue;
    }
    const CodedInputStream::Limit outer = stream.ReadLengthAndPushLimit();
    visit();
    stream.Skip(stream.BytesUntilLimit());
    stream.PopLimit(outer);
  }
}

}  // namespace

void parse_model(const OpenFile& file, onnx_schema::ModelProto& model) {
  BRAID_REQUIRE(file.size() > 0, "the file is empty");
  BRAID_REQUIRE(file.size() <= INT_MAX,
                "an ONNX file must be under 2 GiB; export the weights as external data");
  BRAID_REQUIRE(!is_lfs_pointer(file), "it is a Git LFS pointer; `git lfs pull` fetches the model");
  FileInputStream stream = from_start(file);
  BRAID_REQUIRE(model.ParseFromZeroCopyStream(&stream) && model.has_graph(),
                "it is truncated or damaged, or it is not an ONNX model");
  BRAID_REQUIRE(model.opset_import_size() > 0,
                "it imports no opset: it is truncated, or older than ONNX 1.0");
  // A later version may have fields that change the meaning, and the parser would skip them.
  constexpr std::int64_t newest_ir_version = 14;
  if (model.ir_version() > newest_ir_version) {
    fail<UnsupportedError>("it has IR version {}, and Braid reads those up to {}",
                           model.ir_version(), newest_ir_version);
  }
}

std::vector<std::uint64_t> raw_data_offsets(const OpenFile& file) {
  FileInputStream source = from_start(file);
  CodedInputStream stream(&source);
  std::vector<std::uint64_t> offsets;
  for_each_field(stream, onnx_schema::ModelProto::kGraphFieldNumber, [&] {
    for_each_field(stream, onnx_schema::GraphProto::kInitializerFieldNumber, [&] {
      offsets.push_back(0);
      for_each_field(stream, onnx_schema::TensorProto::kRawDataFieldNumber,
                     [&] { offsets.back() = stream.CurrentPosition(); });
    });
  });
  return offsets;
}

}  // namespace braid::onnx_import
