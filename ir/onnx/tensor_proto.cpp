#include <braid/ir/element.h>
#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/quantization/narrow_types.h>
#include <braid/ir/onnx/tensor_proto.h>
#include <braid/ir/parse_number.h>
#include <braid/ir/require.h>

#include <onnx_schema.pb.h>

#include <algorithm>
#include <bit>
#include <climits>

namespace braid::onnx_import {
namespace {

namespace fs = std::filesystem;
using onnx_schema::TensorProto;

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is little-endian");

/// An array that keeps `storage` alive and uses its elements where they lie, if they are aligned.
template <class Storage>
Array adopt(TensorType type, Storage storage) {
  const auto owner = std::make_shared<Storage>(std::move(storage));
  auto* data = owner->empty() ? nullptr : reinterpret_cast<std::byte*>(&*owner->begin());
  if (data != nullptr && std::bit_cast<std::uintptr_t>(data) % size_of(type.dtype) == 0) {
    return {std::move(type), std::shared_ptr<std::byte>(owner, data)};
  }
  Array array(std::move(type));
  std::copy_n(data, array.bytes().size(), array.bytes().begin());
  return array;
}

template <class Stored>
Array take_typed(const TensorType& type, google::protobuf::RepeatedField<Stored>& field) {
  BRAID_REQUIRE(field.size() == element_count(type.shape), "{} needs {} values, but it has {}",
                to_string(type), element_count(type.shape), field.size());
  auto values = std::move(field);
  if (sizeof(Stored) == size_of(type.dtype)) return adopt(type, std::move(values));

  // Narrow types sit in wider integers, and half types as their bits.
  Array array(type);
  with_element_type(type.dtype, [&]<class T>(T) {
    std::ranges::transform(values, array.elements<T>().begin(), [](Stored value) {
      if constexpr (is_half<T>) {
        return T{static_cast<std::uint16_t>(value)};
      } else {
        return static_cast<T>(value);
      }
    });
  });
  return array;
}

Array take_elements(TensorProto& proto, const TensorType& type) {
  if (!proto.raw_data().empty()) {
    BRAID_REQUIRE(proto.raw_data().size() == type.bytes(), "{} takes {} bytes, but it has {}",
                  to_string(type), type.bytes(), proto.raw_data().size());
    return adopt(type, std::move(*proto.mutable_raw_data()));
  }
  switch (type.dtype) {
    case DType::Float32:
      return take_typed(type, *proto.mutable_float_data());
    case DType::Float64:
      return take_typed(type, *proto.mutable_double_data());
    case DType::Int64:
      return take_typed(type, *proto.mutable_int64_data());
    case DType::UInt32:
    case DType::UInt64:
      return take_typed(type, *proto.mutable_uint64_data());
    default:
      return take_typed(type, *proto.mutable_int32_data());
  }
}

TensorType type_of(const TensorProto& proto) {
  if (proto.has_segment()) fail<UnsupportedError>("a tensor in segments is not supported");
  return {dtype_of(proto.data_type()), {proto.dims().begin(), proto.dims().end()}};
}

/// Any byte but 0 and 1 in a bool is undefined behaviour.
Array with_valid_booleans(Array array) {
  if (array.dtype() != DType::Bool) return array;
  for (std::byte& flag : array.bytes()) flag = std::min(flag, std::byte{1});
  return array;
}

Array take_narrow(TensorProto& proto, NarrowType type) {
  Shape shape(proto.dims().begin(), proto.dims().end());
  declare_as_bytes(proto);
  const Array packed = take_elements(proto, type_of(proto));
  const std::span bytes = packed.elements<std::uint8_t>();
  Array array({type.holder, std::move(shape)});
  const int sign = type.holder == DType::Int8 ? 1 << (type.bits - 1) : 0;
  std::int64_t bit = 0;
  for (std::uint8_t& element : array.elements<std::uint8_t>()) {
    const int code = (bytes[bit / 8] >> bit % 8) % (1 << type.bits);
    element = static_cast<std::uint8_t>((code ^ sign) - sign);
    bit += type.bits;
  }
  return array;
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

/// A model that is a link has two folders: the link's and its target's. A Hugging Face cache keeps
/// links to both files in the first, and the files themselves in the second.
fs::path resolve(const fs::path& model_file, const std::string& location) {
  BRAID_REQUIRE(!location.empty() && location.find('\0') == std::string::npos,
                "its external data has no valid location");
  const fs::path relative = fs::path(location).lexically_normal();
  BRAID_REQUIRE(relative.is_relative() && *relative.begin() != "..",
                "the weights path '{}' leaves the model's folder", location);

  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model_file).parent_path(), error);
  const fs::path target_folder = fs::canonical(model_file, error).parent_path();
  BRAID_REQUIRE(!error, "the model has no folder in which to find '{}'", location);
  fs::path file = fs::canonical(folder / relative, error);
  if (error) file = fs::canonical(target_folder / relative, error);
  BRAID_REQUIRE(!error, "cannot open the weights file {}: {}", (folder / relative).string(),
                error.message());
  BRAID_REQUIRE(is_inside(file, folder) || is_inside(file, target_folder),
                "the weights path '{}' leaves the model's folder through a link to {}", location,
                file.string());
  return file;
}

std::uint64_t parse_count(const std::string& key, const std::string& text) {
  const auto count = parse_number<std::uint64_t>(text);
  BRAID_REQUIRE(count, "the {} of its external data is '{}', not a count of bytes", key, text);
  return *count;
}

}  // namespace

void declare_as_bytes(TensorProto& proto) {
  const std::int64_t per_byte = 8 / find_narrow_type(proto.data_type())->bits;
  const std::int64_t count = element_count({proto.dims().begin(), proto.dims().end()});
  proto.set_data_type(TensorProto::UINT8);
  proto.clear_dims();
  proto.add_dims(count / per_byte + (count % per_byte > 0 ? 1 : 0));
}

Weight WeightReader::take(TensorProto& proto, std::optional<FilePlace> raw_place) {
  const TensorType type = type_of(proto);
  if (proto.data_location() != TensorProto::EXTERNAL) {
    if (proto.raw_data().empty()) raw_place.reset();
    return {with_valid_booleans(take_elements(proto, type)), std::move(raw_place)};
  }
  constexpr std::size_t large_table_bytes = 8 << 20;
  FilePlace place = locate(proto, type);
  place.is_table = type.bytes() >= large_table_bytes && tables_.contains(proto.name());
  return {with_valid_booleans(place.read(type)),
          can_keep_files_open() ? std::optional(place) : std::nullopt};
}

FilePlace WeightReader::locate(const TensorProto& proto, const TensorType& type) {
  std::string location;
  std::uint64_t offset = 0;
  std::uint64_t length = type.bytes();
  for (const auto& entry : proto.external_data()) {
    const std::string& key = entry.key();
    if (key == "location") {
      location = entry.value();
    } else if (key == "offset") {
      offset = parse_count(key, entry.value());
    } else if (key == "length") {
      length = parse_count(key, entry.value());
    } else if (key != "checksum" && key != "basepath") {
      fail<UnsupportedError>("its external data has the unknown key '{}'", key);
    }
  }
  const auto open = files_.find(location);
  const auto file = open != files_.end()
                        ? open->second
                        : std::make_shared<OpenFile>(resolve(model_file_, location));
  paths_.insert(file->path());
  if (can_keep_files_open()) files_.emplace(location, file);
  BRAID_REQUIRE(length == type.bytes(), "{} takes {} bytes, but its external data has {}",
                to_string(type), type.bytes(), length);
  const std::uint64_t size = file->size();
  BRAID_REQUIRE(
      offset <= size && length <= size - offset,
      "the weights file '{}' is truncated: it has {} bytes, and {} are needed at offset {}",
      location, size, length, offset);
  return {file, offset};
}

Array read_tensor_proto(std::span<const std::byte> bytes, std::string* name) {
  TensorProto proto;
  BRAID_REQUIRE(bytes.size() <= INT_MAX &&
                    proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
                    proto.data_type() != TensorProto::UNDEFINED,
                "it is not an ONNX tensor, or it is truncated");
  if (name != nullptr) *name = proto.name();
  BRAID_REQUIRE(proto.data_location() != TensorProto::EXTERNAL,
                "a tensor file cannot refer to external data");
  if (const std::optional<NarrowType> narrow = find_narrow_type(proto.data_type()))
    return take_narrow(proto, *narrow);
  return with_valid_booleans(take_elements(proto, type_of(proto)));
}

}  // namespace braid::onnx_import
