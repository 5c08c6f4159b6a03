#pragma once

#include <braid/ir/array.h>
#include <braid/ir/error.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <new>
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

/// The result of `action`. An InputError from it is given the file's name.
template <class Action>
auto naming(const std::filesystem::path& path, Action&& action) {
  try {
    return action();
  } catch (const UnsupportedError& error) {
    throw UnsupportedError(path.string() + ": " + error.what());
  } catch (const InputError& error) {
    throw InputError(path.string() + ": " + error.what());
  } catch (const std::bad_alloc&) {
    throw InputError(path.string() + ": it is too large for this machine's memory");
  }
}

}  // namespace braid::files
