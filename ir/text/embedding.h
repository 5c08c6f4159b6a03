#pragma once

// A program's statements as one section of a larger file, whose other sections refer to its
// tensors and instructions, and whose weights lie elsewhere: `stored("KEY")` stands for a value.

#include <braid/ir/program.h>
#include <braid/ir/require.h>
#include <braid/ir/text/scanner.h>

#include <functional>
#include <map>
#include <new>
#include <string>
#include <vector>

namespace braid::text {

/// How the printer refers to each tensor.
[[nodiscard]] std::vector<std::string> handles_of(const Program& program);

/// Keeps a value that is too long to list, and gives its key.
using StoreValue = std::function<std::string(const std::string& handle, const Array& value)>;
using FetchValue = std::function<Array(const std::string& key)>;

/// Each instruction is labelled with its number.
[[nodiscard]] std::string print_embedded(const Program& program, const StoreValue& store);

struct Embedded {
  Program program;
  std::map<Handle, TensorId> tensors;
  std::map<std::string_view, InstructionId> labels;  ///< They point into the scanner's text.
};

/// Reads statements up to one that starts with '['. `line` follows the statement being read, so
/// that the caller can place an InputError.
[[nodiscard]] Embedded parse_embedded(Scanner& scanner, std::size_t& line, const FetchValue& fetch);

/// The result of `read`, which is given a line to keep up to date. Its errors get both.
template <class Read>
auto reading(std::string_view text, std::string_view file_name, Read&& read) {
  BRAID_REQUIRE(!text.starts_with("\xff\xfe") && !text.starts_with("\xfe\xff"),
                "{}:1: the file is in UTF-16; save it as UTF-8", file_name);
  Scanner scanner(text);
  std::size_t line = 1;
  try {
    return read(scanner, line);
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}:{}: {}", file_name, line, error.what());
  } catch (const InputError& error) {
    fail("{}:{}: {}", file_name, line, error.what());
  } catch (const std::bad_alloc&) {
    fail("{}:{}: a tensor is too large for this machine's memory", file_name, line);
  }
}

}  // namespace braid::text
