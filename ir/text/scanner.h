#pragma once

// The words, strings and punctuation of the text form.

#include <compare>
#include <cstddef>
#include <string>
#include <string_view>

namespace braid::text {

inline constexpr int format_version = 1;

[[nodiscard]] constexpr bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '.' || c == '/' || c == '-' || c == '+';
}

/// `bytes` as a string literal, in printable ASCII.
[[nodiscard]] std::string quote(std::string_view bytes);

/// `name` itself if it is a word, and otherwise quoted.
[[nodiscard]] std::string quote_if_needed(std::string_view name);

/// How the text refers to a tensor: NAME, or NAME%NUMBER to tell tensors of one name apart.
struct Handle {
  std::string name;
  std::string number;

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the 0 of an ordering for a pointer.
  auto operator<=>(const Handle&) const = default;
};

[[nodiscard]] std::string to_string(const Handle& handle);

/// Reads tokens, and skips blanks and comments. A statement ends with its line, unless a bracket is
/// open. Copy a scanner to look ahead. Errors are InputError, without a position.
class Scanner {
 public:
  explicit Scanner(std::string_view text);

  /// Counts from 1.
  [[nodiscard]] std::size_t line() const { return line_; }

  /// Moves past blank lines. False at the end of the text.
  bool find_statement();
  void end_statement();

  /// The first character of the next token; a newline at the end of the text.
  char peek();

  bool accept(char punctuation);
  void expect(char punctuation);
  bool accept_word(std::string_view keyword);

  /// A name or a number. `wanted` says what for, if there is none.
  std::string_view word(std::string_view wanted);
  std::string string();
  Handle handle();
  [[nodiscard]] bool at_handle();

  /// Calls `read_item` for each item up to and including `close`. Commas separate the items.
  template <class ReadItem>
  void items_until(char close, ReadItem&& read_item) {
    while (!accept(close)) {
      read_item();
      if (peek() != close && !accept(',')) unexpected(std::string("',' or '") + close + "'");
    }
  }

  [[noreturn]] void unexpected(std::string_view wanted);

 private:
  std::string_view next_word();
  std::string_view take(std::size_t length);
  char take_escape();

  std::string_view rest_;
  std::size_t line_ = 1;
  int open_brackets_ = 0;
};

}  // namespace braid::text
