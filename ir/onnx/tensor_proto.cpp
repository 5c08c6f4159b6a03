#include <braid/ir/element.h>
#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/external_data.h>
#include <braid/ir/onnx/tensor_proto.h>
#include <braid/ir/require.h>

#include <onnx_schema.pb.h>

#include <algorithm>
#include <bit>
#include <climits>

namespace braid::onnx_import {
namespace {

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

}  // namespace

Weight take_weight(TensorProto& proto, ExternalData& external, std::optional<FilePlace> raw_place) {
  const TensorType type = type_of(proto);
  if (proto.data_location() != TensorProto::EXTERNAL) {
    if (proto.raw_data().empty()) raw_place.reset();
    return {with_valid_booleans(take_elements(proto, type)), std::move(raw_place)};
  }
  std::map<std::string, std::string> entries;
  for (const auto& entry : proto.external_data()) entries[entry.key()] = entry.value();
  const FilePlace place = external.locate(entries, type);
  return {with_valid_booleans(place.file->read(place.offset, type)),
          external.can_keep_files_open() ? std::optional(place) : std::nullopt};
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
  return with_valid_booleans(take_elements(proto, type_of(proto)));
}

}  // namespace braid::onnx_import
