#pragma once

#include <filesystem>
#include <span>
#include <string_view>

namespace braid::fuzz {

struct Reader {
  std::string_view name;
  const char* file_name;

  /// Reads the file, and uses what it holds as a user would. A refusal is an exception.
  void (*read)(const std::filesystem::path& file);
};

std::span<const Reader> all_readers();

}  // namespace braid::fuzz
