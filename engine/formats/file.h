#pragma once

#include <braid/ir/array.h>
#include <braid/ir/in_context.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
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
  std::string rest() { return text(remaining_); }
  std::uint64_t little_endian(std::size_t bytes);

  /// Raw elements. Any byte but 0 is a true bool.
  Array array(const TensorType& type);

 private:
  void consume(std::uint64_t bytes);
  void fill(void* memory, std::size_t bytes);

  std::ifstream stream_;
  std::uint64_t remaining_ = 0;
};

/// The result of `action`. An InputError from it is given the file's name.
template <class Action>
auto naming(const std::filesystem::path& path, const Action& action) {
  return in_context([&] { return path.string(); }, action);
}

/// The same for what `read` makes of the file's Reader.
template <class Read>
auto reading(const std::filesystem::path& path, const Read& read) {
  return naming(path, [&] {
    Reader file(path);
    return std::invoke(read, file);
  });
}

}  // namespace braid::files
