#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace braid {

/// What a file is to the command that names it.
enum class FileRole : std::uint8_t {
  Config,
  Model,
  Weights,
  Costs,
  PolicyLibrary,
  Input,
  TestData,
  TrainingData,
  Checkpoint,
  Plan,
  Output,
  Timeline,
  Graph,
  Trace,
  BenchResults,
};

/// The files that a command and its config read, keep or write. A file that is written may have
/// only one role: a run may replace its checkpoint, but no trace may, and no checkpoint its data.
/// Links and other spellings of a path count as the file itself, even if it does not exist yet.
///
/// Whichever of two clashing entries comes second throws InputError. An empty path is no entry.
class FileRecord {
 public:
  /// A file that is read, or that a later command will need.
  void keep(FileRole role, const std::filesystem::path& file);

  /// `supersedes` is a second role that the file may have. A folder is refused.
  void write(FileRole role, const std::filesystem::path& file,
             std::optional<FileRole> supersedes = {});

  void merge(const FileRecord& other);

  [[nodiscard]] bool contains(const std::filesystem::path& file) const;

 private:
  struct Entry {
    FileRole role;
    std::filesystem::path name;  ///< As it was given.
    std::filesystem::path path;  ///< Absolute, since the working folder may change.
    bool is_written = false;
    std::optional<FileRole> supersedes;
  };

  void add(Entry entry);

  std::vector<Entry> entries_;
};

/// The absolute path with every link followed, once the missing folders have been made.
[[nodiscard]] std::filesystem::path real_path(const std::filesystem::path& path);

}  // namespace braid
