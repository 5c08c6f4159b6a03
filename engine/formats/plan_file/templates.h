#pragma once

// Plans for neighbouring sizes differ only in some of their words. A file holds them as one text
// with a variable, $1, $2, ..., in each such place, and a row of values for each plan.

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace braid::plan_file {

/// Gathers the texts of plans into templates.
class TemplateWriter {
 public:
  void add(const std::string& text);

  /// The plans that are like no other, as they were given.
  [[nodiscard]] std::string print_lone_plans() const;

  /// A [plans] section for each template.
  [[nodiscard]] std::string print_templates() const;

 private:
  /// Texts that have the same punctuation.
  struct Group {
    std::string first;
    std::size_t count = 0;
    std::map<std::size_t, std::vector<std::string>>
        columns;  ///< By the index of a word that varies.
  };

  [[nodiscard]] static std::string print(const Group& group);

  std::vector<Group> groups_;
  std::map<std::string, std::size_t> by_punctuation_;
};

/// Throws InputError for a variable with no value, or if the result would pass `most_bytes`.
[[nodiscard]] std::string fill_in(std::string_view pattern,
                                  std::span<const std::string_view> values, std::size_t most_bytes);

}  // namespace braid::plan_file
