#pragma once

// A strict view of YAML. yaml-cpp lets repeated keys through, has no merge keys, reads 010 as
// octal, and lets aliases loop; all of that is settled here.

#include <braid/ir/error.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace braid::config {

/// A value with its key and its place in the file. Its errors are InputError, and give both.
class Yaml {
 public:
  /// The file's one document, with aliases and merge keys resolved.
  static Yaml load(const std::filesystem::path& path);

  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] bool is_text() const { return kind_ == Kind::Text; }
  [[nodiscard]] bool is_list() const { return kind_ == Kind::List; }

  /// A list's items. Any other value counts as a list of one.
  [[nodiscard]] std::vector<Yaml> items() const {
    return is_list() ? children_ : std::vector{*this};
  }

  /// A map's entries. A key with no value counts as an empty map.
  [[nodiscard]] const std::vector<Yaml>& entries() const;
  void allow_only(const std::vector<std::string_view>& keys) const;
  [[nodiscard]] const Yaml* find(std::string_view key) const;
  [[nodiscard]] const Yaml& at(std::string_view key) const;

  /// Text with no value of its own, read as a key: `relu` for `relu: {}`.
  [[nodiscard]] Yaml as_key() const;

  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] std::int64_t integer(std::int64_t lowest, std::int64_t highest) const;
  [[nodiscard]] double number() const;
  [[nodiscard]] bool boolean() const;
  void refuse_octal() const;

  /// From the file's folder, or from the home folder if it starts with "~/".
  [[nodiscard]] std::filesystem::path path() const;

  [[nodiscard]] std::string place() const;  ///< "FILE:LINE"
  [[noreturn]] void reject(std::string_view cause) const;

  /// The result of `action`. An InputError from it is given this place.
  template <class Action>
  auto blame(Action&& action) const {
    try {
      return action();
    } catch (const InputError& error) {
      reject(error.what());
    }
  }

 private:
  friend class Loader;
  enum class Kind : std::uint8_t { Nothing, Text, List, Map };

  [[noreturn]] void reject_type(std::string_view wanted) const;

  std::shared_ptr<const std::filesystem::path> file_;
  int line_ = 1;
  std::string key_;
  Kind kind_ = Kind::Nothing;
  std::string text_;
  std::vector<Yaml> children_;
};

}  // namespace braid::config
