#include <braid/ir/require.h>
#include <braid/ir/text/scanner.h>

#include <algorithm>
#include <charconv>

namespace braid::text {
namespace {

constexpr std::string_view digits = "0123456789";

}  // namespace

std::string quote(std::string_view bytes) {
  std::string literal = "\"";
  for (const char c : bytes) {
    if (c == '"' || c == '\\') literal += '\\';
    if (c >= ' ' && c <= '~') {
      literal += c;
    } else {
      literal += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    }
  }
  return literal + '"';
}

std::string quote_if_needed(std::string_view name) {
  const bool is_word = !name.empty() && std::ranges::all_of(name, is_word_character);
  return is_word ? std::string(name) : quote(name);
}

std::string to_string(const Handle& handle) {
  if (handle.number.empty()) return quote_if_needed(handle.name);
  return (handle.name.empty() ? "" : quote_if_needed(handle.name)) + '%' + handle.number;
}

Scanner::Scanner(std::string_view text) : rest_(text) {
  if (rest_.starts_with("\xef\xbb\xbf")) take(3);
}

bool Scanner::find_statement() {
  while (peek() == '\n' && !rest_.empty()) {
    take(rest_.starts_with("\r\n") ? 2 : 1);
    ++line_;
  }
  return !rest_.empty();
}

void Scanner::end_statement() {
  if (peek() != '\n') unexpected("the end of the line");
}

char Scanner::peek() {
  while (!rest_.empty()) {
    const char c = rest_.front();
    if (c == '#') {
      take(rest_.find_first_of("\r\n"));
    } else if (c == ' ' || c == '\t') {
      take(1);
    } else if (c != '\n' && c != '\r') {
      return c;
    } else if (open_brackets_ > 0) {
      take(rest_.starts_with("\r\n") ? 2 : 1);
      ++line_;
    } else {
      break;
    }
  }
  return '\n';
}

bool Scanner::accept(char punctuation) {
  if (peek() != punctuation) return false;
  take(1);
  if (punctuation == '(' || punctuation == '[' || punctuation == '{') ++open_brackets_;
  if (punctuation == ')' || punctuation == ']' || punctuation == '}') --open_brackets_;
  return true;
}

void Scanner::expect(char punctuation) {
  if (!accept(punctuation)) unexpected(fmt::format("'{}'", punctuation));
}

bool Scanner::accept_word(std::string_view keyword) {
  if (next_word() != keyword || rest_.substr(keyword.size()).starts_with('%')) return false;
  take(keyword.size());
  return true;
}

std::string_view Scanner::word(std::string_view wanted) {
  const std::string_view found = next_word();
  if (found.empty()) unexpected(wanted);
  return take(found.size());
}

std::string Scanner::string() {
  if (peek() != '"') return std::string(word("a name or a string"));
  take(1);
  std::string bytes;
  while (true) {
    bytes += take(rest_.find_first_of("\"\\\r\n"));
    BRAID_REQUIRE(rest_.starts_with('"') || rest_.starts_with('\\'),
                  "a string is not closed on its line");
    if (take(1) == "\"") return bytes;
    bytes += take_escape();
  }
}

Handle Scanner::handle() {
  if (!at_handle()) unexpected("a tensor's name");
  Handle handle;
  if (peek() != '%') handle.name = string();
  if (rest_.starts_with('%')) {
    take(1);
    handle.number = take(rest_.find_first_not_of(digits));
    if (handle.number.empty()) unexpected("a number after '%'");
  }
  return handle;
}

bool Scanner::at_handle() {
  const char c = peek();
  return c == '"' || c == '%' || is_word_character(c);
}

void Scanner::unexpected(std::string_view wanted) {
  if (peek() == '\n') {
    fail("expected {}, but the {} ends", wanted, rest_.empty() ? "file" : "line");
  }
  constexpr std::size_t most_shown = 24;
  fail("expected {} at {}", wanted,
       quote(rest_.substr(0, std::min(rest_.find_first_of("\r\n"), most_shown))));
}

std::string_view Scanner::next_word() {
  peek();
  return {rest_.begin(), std::ranges::find_if_not(rest_, is_word_character)};
}

std::string_view Scanner::take(std::size_t length) {
  const std::string_view taken = rest_.substr(0, length);
  rest_.remove_prefix(taken.size());
  return taken;
}

char Scanner::take_escape() {
  const std::string_view kind = take(1);
  if (kind == "\"" || kind == "\\") return kind.front();
  const std::string_view hex = take(2);
  unsigned char byte = 0;
  const char* end = std::from_chars(hex.data(), hex.data() + hex.size(), byte, 16).ptr;
  BRAID_REQUIRE(kind == "x" && end - hex.data() == 2,
                R"(the escapes in a string are \", \\ and \x with two hexadecimal digits)");
  return static_cast<char>(byte);
}

}  // namespace braid::text
