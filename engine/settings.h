#pragma once

// The table of settings, from which the flags, a config's keys, Python's arguments and a plan
// file's fields are all made. Each of those gives its values as text, and only the table reads it.

#include <braid/engine/config.h>
#include <braid/ir/attributes.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace braid::settings {

/// How a value is written.
enum class Form : std::uint8_t {
  Switch,  ///< True or false.
  Name,
  Number,
  Path,
  Names,  ///< Any number of them, which together replace the earlier ones.
  Sizes,  ///< Any number of NAME=N or NAME=LOW..HIGH, each in place of that name's earlier one.
  Pairs,  ///< Any number of NAME=NAME, each in place of the first name's earlier one.
};

/// One value as it was given.
struct Text {
  std::string_view name;  ///< What an error calls the setting.
  std::string_view value;
};

/// A setting's type, and its place in a Config.
struct Field {
  Form form;
  bool is_optional;  ///< Whether it may be absent altogether, which the empty text asks for.
  std::function<void(Text text, Config& config)> read;  ///< Throws InputError.
  std::function<void(const Config& from, Config& to)> copy;
  std::function<bool(const Config& config)> is_set;
  std::function<Attribute(const Config& config)> saved;  ///< Null if no plan file can hold it.
};

/// One setting. Its flag, key, Python argument and help all come from this.
struct Row {
  std::string_view key;  ///< In a config, in Python and in a plan file.
  Field field;
  std::string_view help;
  std::string_view flag;       ///< Only if it is not the key, with dashes for underscores.
  std::string_view sweep_key;  ///< Its list in a sweep. With one, `bench` takes a list too.
  std::string_view undoes;     ///< The key of an alternative, whose earlier value is then dropped.
  bool is_saved = false;       ///< In a plan file.

  /// If it decides the kernels: what another value asks for, in the words of a saved plan's
  /// refusal.
  std::string_view recompile_for;

  /// Throws InputError if the setting cannot have this value.
  void check(Text text) const;
};

[[nodiscard]] std::span<const Row> table();

/// Changes the settings that are given, and no others. Throws InputError for a bad key or value.
void apply(const GivenSettings& given, Config& config);

}  // namespace braid::settings
