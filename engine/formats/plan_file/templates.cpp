#include <braid/engine/formats/plan_file/templates.h>
#include <braid/ir/require.h>
#include <braid/ir/text/scanner.h>

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace braid::plan_file {
namespace {

/// Calls `visit` with each word and the text before it. The last word may be empty.
template <class Visit>
void for_each_word(std::string_view rest, Visit&& visit) {
  while (!rest.empty()) {
    const auto* start = std::ranges::find_if(rest, text::is_word_character);
    const auto* end = std::find_if_not(start, rest.end(), text::is_word_character);
    visit(std::string_view(rest.begin(), start), std::string_view(start, end));
    rest = {end, rest.end()};
  }
}

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for_each_word(text, [&](std::string_view, std::string_view word) { words.push_back(word); });
  return words;
}

}  // namespace

void TemplateWriter::add(const std::string& text) {
  std::string punctuation;
  for_each_word(text, [&](std::string_view before, std::string_view word) {
    (punctuation += before) += word.empty() ? "" : "w";
  });
  const auto [known, is_new] = by_punctuation_.try_emplace(std::move(punctuation), groups_.size());
  if (is_new) groups_.push_back({text});
  Group& group = groups_[known->second];

  const std::vector<std::string_view> first = words_of(group.first);
  const std::vector<std::string_view> words = words_of(text);
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i] != first[i]) group.columns.try_emplace(i, group.count, std::string(first[i]));
  }
  for (auto& [index, column] : group.columns) column.emplace_back(words[index]);
  ++group.count;
}

std::string TemplateWriter::print_lone_plans() const {
  std::string text;
  for (const Group& group : groups_) {
    if (group.count == 1) text += group.first;
  }
  return text;
}

std::string TemplateWriter::print_templates() const {
  std::string text;
  for (const Group& group : groups_) {
    if (group.count > 1) text += print(group);
  }
  return text;
}

std::string TemplateWriter::print(const Group& group) {
  std::map<std::vector<std::string>, std::size_t> variables;
  std::vector<std::string> rows(group.count, "with");
  std::string pattern;
  std::size_t index = 0;
  for_each_word(group.first, [&](std::string_view before, std::string_view word) {
    for (const char c : before) pattern.append(c == '$' ? 2 : 1, c);
    const auto column = group.columns.find(index++);
    if (column == group.columns.end()) {
      pattern += word;
      return;
    }
    const auto [variable, is_new] = variables.try_emplace(column->second, variables.size() + 1);
    for (std::size_t row = 0; is_new && row < rows.size(); ++row)
      rows[row] += ' ' + column->second[row];
    pattern += fmt::format("${}", variable->second);
  });
  return fmt::format("\n[plans]\n{}\n{}", fmt::join(rows, "\n"), pattern);
}

std::string fill_in(std::string_view pattern, std::span<const std::string_view> values,
                    std::size_t most_bytes) {
  std::string text;
  for (std::size_t at = 0; (at = pattern.find('$')) != std::string_view::npos;) {
    text += pattern.substr(0, at);
    pattern.remove_prefix(at + 1);
    if (pattern.starts_with('$')) {
      text += '$';
      pattern.remove_prefix(1);
      continue;
    }
    std::size_t number = 0;
    pattern = {std::from_chars(pattern.begin(), pattern.end(), number).ptr, pattern.end()};
    BRAID_REQUIRE(number >= 1 && number <= values.size(),
                  "this row has {} values, and so none for ${}", values.size(), number);
    text += values[number - 1];
    BRAID_REQUIRE(text.size() <= most_bytes, "the plans of the template are too long");
  }
  text += pattern;
  BRAID_REQUIRE(text.size() <= most_bytes, "the plans of the template are too long");
  return text;
}

}  // namespace braid::plan_file
