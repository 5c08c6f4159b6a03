#pragma once

#include <braid/ir/array.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <span>
#include <string>

namespace braid::files {

/// Reads a file from front to back. Sizes are checked before anything is allocated, so a false
/// header costs nothing. Errors are InputError, without the file's name.
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path);

  [[nodiscard]] std::uint64_t remaining() const { return remaining_; }

  void skip(std::uint64_t bytes);
  std::string text(std::uint64_t bytes);
  std::uint64_t little_endian(std::size_t bytes);

  /// Raw elements. Any byte but 0 is a true bool.
  Array array(const TensorType& type);

 private:
  void consume(std::uint64_t bytes);
  void fill(void* memory, std::size_t bytes);

  std::ifstream stream_;
  std::uint64_t remaining_ = 0;
};

/// Writes `parts` beside `path`, and renames the result over it once it is safe on the disk. Throws
/// RunError, and then leaves nothing behind.
void replace_file(const std::filesystem::path& path,
                  std::initializer_list<std::span<const std::byte>> parts);

}  // namespace braid::files
