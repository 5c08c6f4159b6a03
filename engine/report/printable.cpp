#include <braid/engine/printable.h>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <vector>

namespace braid {
namespace {

struct Character {
  char32_t code;
  std::size_t bytes;
};

std::optional<Character> decode_first(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto bytes = static_cast<std::size_t>(std::countl_one(lead));
  if (bytes == 0) return Character{lead, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return std::nullopt;
  char32_t code = lead & (0x7fU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xc0) != 0x80) return std::nullopt;
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array<char32_t, 5> least = {0, 0, 0x80, 0x800, 0x10000};
  if (code < least[bytes] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
    return std::nullopt;
  return Character{code, bytes};
}

bool is_control(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) {
    return code >= first && code <= last;
  };
  const bool moves_text =
      within(0x200e, 0x200f) || within(0x2028, 0x202e) || within(0x2066, 0x2069);
  // XML, and so Graphviz's SVG, cannot hold the last two.
  return code < ' ' || within(0x7f, 0x9f) || moves_text || within(0xfffe, 0xffff);
}

}  // namespace

std::string printable(std::string_view text, std::size_t most) {
  std::vector<std::string> characters;
  while (!text.empty()) {
    const std::optional<Character> next = decode_first(text);
    if (next && !is_control(next->code)) {
      characters.emplace_back(text.substr(0, next->bytes));
    } else if (next && next->bytes > 1) {
      characters.push_back(fmt::format("\\u{:04x}", static_cast<unsigned>(next->code)));
    } else {
      characters.push_back(fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front())));
    }
    text.remove_prefix(next ? next->bytes : 1);
  }
  if (characters.size() > most) {
    const auto before = static_cast<std::ptrdiff_t>(most / 2);
    const std::ptrdiff_t after = std::max<std::ptrdiff_t>(before - 1, 0);
    characters.insert(characters.erase(characters.begin() + before, characters.end() - after),
                      "...");
  }
  std::string result;
  for (const std::string& character : characters) result += character;
  return result;
}

}  // namespace braid
