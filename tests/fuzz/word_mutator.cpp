#include "fuzz/word_mutator.h"

#include <algorithm>
#include <cctype>
#include <string_view>
#include <vector>

#include "fuzz/edge_values.h"

namespace braid::fuzz {
namespace {

std::vector<std::string_view> words_of(std::string_view text) {
  const auto is_in_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  std::vector<std::string_view> words;
  for (const char* end = text.begin();;) {
    const char* start = std::find_if(end, text.end(), is_in_word);
    if (start == text.end()) return words;
    end = std::find_if_not(start, text.end(), is_in_word);
    words.emplace_back(start, end);
  }
}

std::string change_once(const std::string& text, std::mt19937& random) {
  const std::vector<std::string_view> words = words_of(text);
  if (words.empty()) return text;
  const std::string_view word = words[random() % words.size()];
  const std::size_t at = word.data() - text.data();
  if (random() % 8 == 0) {
    const std::size_t start = text.rfind('\n', at) + 1;
    const std::size_t end = std::min(text.find('\n', at), text.size() - 1) + 1;
    return random() % 2 == 0 ? text.substr(0, start) + text.substr(end)
                             : text.substr(0, end) + text.substr(start);
  }
  const bool is_number = word[0] >= '0' && word[0] <= '9';
  const std::string other = is_number ? std::to_string(draw_integer(random))
                                      : std::string(words[random() % words.size()]);
  const bool everywhere = is_number && random() % 2 == 0;
  std::string changed = text;
  for (std::size_t i = words.size(); i-- > 0;) {
    if (everywhere ? words[i] == word : words[i].data() == word.data())
      changed.replace(words[i].data() - text.data(), word.size(), other);
  }
  return changed;
}

}  // namespace

std::string mutate_words(std::string text, unsigned seed) {
  std::mt19937 random(seed);
  do {
    text = change_once(text, random);
  } while (random() % 3 == 0);
  return text;
}

}  // namespace braid::fuzz
