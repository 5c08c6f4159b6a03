#pragma once

#include <braid/ir/weights.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <utility>

namespace braid::onnx_import {

/// A file that stays open, so that it can be read again after it is moved or deleted. It is never
/// mapped: exporting over it must not change or crash a model that is running.
class OpenFile {
 public:
  /// Throws InputError unless `path` is a regular file that can be read.
  explicit OpenFile(std::filesystem::path path);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Throws InputError if the file has been written to since it was opened.
  [[nodiscard]] Array read(std::uint64_t offset, const TensorType& type) const;

  /// The same, but as a mapping of a temporary copy that has no name, so that nothing can change
  /// it, and only the pages that are used take memory. Without room for a copy, this is `read`.
  [[nodiscard]] Array map_copy(std::uint64_t offset, const TensorType& type) const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::uint64_t size_ = 0;
  std::pair<std::int64_t, std::int64_t> modified_;
};

/// Where a tensor's elements start in a file.
struct FilePlace {
  std::shared_ptr<const OpenFile> file;
  std::uint64_t offset = 0;
  bool is_table = false;  ///< It is large, and a run looks up only a few of its rows.

  [[nodiscard]] Array read(const TensorType& type) const {
    return is_table ? file->map_copy(offset, type) : file->read(offset, type);
  }
};

/// An initializer. Compiling often replaces a weight with a rearranged copy, so a large one with a
/// place in a file is kept only while a program holds it, and read again if another needs it.
class Weight {
 public:
  Weight(Array value, std::optional<FilePlace> place);

  /// Always the same weight, in the sense of ir/weights.h.
  [[nodiscard]] Array value() const { return stored_ ? stored_->value() : kept_; }

 private:
  Array kept_;
  std::optional<StoredWeight> stored_;
};

}  // namespace braid::onnx_import
