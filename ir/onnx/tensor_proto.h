#pragma once

#include <braid/ir/onnx/weight.h>

#include <cstddef>
#include <map>
#include <set>
#include <span>
#include <string>

namespace braid::onnx_schema {
class TensorProto;
}

namespace braid::onnx_import {

/// The content of a `.pb` file. Throws InputError if it is not a whole tensor, and UnsupportedError
/// for an element type that Braid does not have. Integers of 2 and 4 bits get a byte each.
/// `name`, if given, receives the stored name.
[[nodiscard]] Array read_tensor_proto(std::span<const std::byte> bytes,
                                      std::string* name = nullptr);

/// Makes a tensor of 2 or 4 bits the list of the bytes in which it is packed.
void declare_as_bytes(onnx_schema::TensorProto& proto);

/// Reads the tensors of one model, from its messages or from the files beside it.
class WeightReader {
 public:
  explicit WeightReader(std::filesystem::path model_file) : model_file_(std::move(model_file)) {}

  /// Takes the elements out of `proto`, so that they are never in memory twice. `raw_place` is
  /// where its raw data lies, if that is known. Throws InputError if external data is outside the
  /// model's folder or too short.
  [[nodiscard]] Weight take(onnx_schema::TensorProto& proto, std::optional<FilePlace> raw_place);

  /// Names the tensors of which a run looks up only a few rows.
  void set_tables(std::set<std::string> names) { tables_ = std::move(names); }

  /// The files of the external data so far.
  [[nodiscard]] const std::set<std::filesystem::path>& paths() const { return paths_; }

 private:
  static constexpr std::size_t most_open_files = 16;

  [[nodiscard]] FilePlace locate(const onnx_schema::TensorProto& proto, const TensorType& type);

  /// Some exports have a file for each tensor, and those cannot all stay open.
  [[nodiscard]] bool can_keep_files_open() const { return files_.size() < most_open_files; }

  std::filesystem::path model_file_;
  std::map<std::string, std::shared_ptr<const OpenFile>> files_;
  std::set<std::filesystem::path> paths_;
  std::set<std::string> tables_;
};

}  // namespace braid::onnx_import
