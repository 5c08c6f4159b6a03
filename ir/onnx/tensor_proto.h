#pragma once

#include <braid/ir/array.h>
#include <braid/ir/onnx/external_data.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>

namespace braid::onnx_schema {
class TensorProto;
}

namespace braid::onnx_import {

/// The content of a `.pb` file. Throws InputError if it is not a whole tensor, and UnsupportedError
/// for an element type that Braid does not have. `name`, if given, receives the stored name.
[[nodiscard]] Array read_tensor_proto(std::span<const std::byte> bytes,
                                      std::string* name = nullptr);

/// Takes the elements out of `proto`, so that they are never in memory twice, or reads them from
/// `external`. `raw_place` is where its raw data lies, if that is known.
[[nodiscard]] Weight take_weight(onnx_schema::TensorProto& proto, ExternalData& external,
                                 std::optional<FilePlace> raw_place = {});

}  // namespace braid::onnx_import
