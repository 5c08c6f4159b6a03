#pragma once

#include <braid/ir/onnx/weight.h>

#include <cstdint>
#include <vector>

namespace braid::onnx_schema {
class ModelProto;
}

namespace braid::onnx_import {

/// Streams the file, which is therefore never in memory beside the message. Throws InputError, with
/// the likely cause, if it is not a whole model.
void parse_model(const OpenFile& file, onnx_schema::ModelProto& model);

/// Where the raw data of each initializer of the main graph starts in a file that has parsed, or 0
/// if it has none.
[[nodiscard]] std::vector<std::uint64_t> raw_data_offsets(const OpenFile& file);

}  // namespace braid::onnx_import
