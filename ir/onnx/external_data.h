#pragma once

#include <braid/ir/onnx/weight.h>

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>

namespace braid::onnx_import {

/// The files beside a model that hold its tensors.
class ExternalData {
 public:
  explicit ExternalData(std::filesystem::path model_file) : model_file_(std::move(model_file)) {}

  /// `entries` has ONNX's keys: location, offset and length. Throws InputError if the file is
  /// outside the model's folder or too short.
  [[nodiscard]] FilePlace locate(const std::map<std::string, std::string>& entries,
                                 const TensorType& type);

  /// The files of the tensors located so far.
  [[nodiscard]] const std::set<std::filesystem::path>& paths() const { return paths_; }

  /// Some exports have a file for each tensor, and those cannot all stay open.
  [[nodiscard]] bool can_keep_files_open() const { return files_.size() < most_open_files; }

 private:
  static constexpr std::size_t most_open_files = 16;

  std::filesystem::path model_file_;
  std::map<std::string, std::shared_ptr<const OpenFile>> files_;
  std::set<std::filesystem::path> paths_;
};

}  // namespace braid::onnx_import
