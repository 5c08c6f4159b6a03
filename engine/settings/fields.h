#pragma once

// The types that a setting can have. Each function takes a member of Options or of Config.

#include <braid/engine/settings.h>

#include <type_traits>

namespace braid::settings {

/// Throws InputError.
[[nodiscard]] bool parse_switch(Text text);

template <class Whole, class T>
auto& member_of(Whole& config, T Options::*member) {
  return config.options.*member;
}

template <class Whole, class T>
auto& member_of(Whole& config, T Config::*member) {
  return config.*member;
}

/// `read` puts a text's value into the member. `save` gives the member's value for a plan file.
template <class T, class Owner, class Read, class Save = std::nullptr_t>
Field make_field(Form form, bool is_optional, T Owner::*member, Read read, Save save = nullptr) {
  Field field{form, is_optional};
  field.read = [=](Text text, Config& config) {
    if (is_optional && text.value.empty()) {
      member_of(config, member) = T{};
    } else {
      read(text, member_of(config, member));
    }
  };
  field.copy = [=](const Config& from, Config& to) {
    member_of(to, member) = member_of(from, member);
  };
  field.is_set = [=](const Config& config) {
    if constexpr (requires(T value) { value.is_given(); }) {
      return member_of(config, member).is_given();
    } else {
      const Config defaults;
      return member_of(config, member) != member_of(defaults, member);
    }
  };
  if constexpr (!std::is_null_pointer_v<Save>)
    field.saved = [=](const Config& config) { return Attribute(save(member_of(config, member))); };
  return field;
}

template <class Member>
Field toggle(Member member) {
  return make_field(
      Form::Switch, false, member, [](Text text, auto& value) { value = parse_switch(text); },
      [](bool value) -> std::int64_t { return value ? 1 : 0; });
}

/// An enumeration, or a string that `parse` checks.
template <class Member, class Value>
Field choice(Member member, Value (*parse)(std::string_view)) {
  return make_field(
      Form::Name, false, member, [=](Text text, auto& value) { value = parse(text.value); },
      [](const Value& value) {
        if constexpr (std::is_enum_v<Value>) {
          return std::string(to_string(value));
        } else {
          return value;
        }
      });
}

/// From 1 to `most`, or "auto", which is 0.
[[nodiscard]] Field count(int Options::*member, int most);

[[nodiscard]] Field bytes(std::optional<std::size_t> Options::*member);

/// Any 64 bits.
[[nodiscard]] Field word(std::optional<std::uint64_t> Options::*member);

template <class Member>
Field path(Member member) {
  return make_field(Form::Path, true, member, [](Text text, auto& value) { value = text.value; });
}

/// Any number of the names in `valid`.
[[nodiscard]] Field names(std::vector<std::string> Options::*member, std::string_view what,
                          std::span<const std::string_view> valid);

/// Each NAME=NAME is an entry.
[[nodiscard]] Field pairs(std::map<std::string, std::string, std::less<>> Options::*member);

/// Each NAME=N goes to `fixed`, and each NAME=LOW..HIGH or NAME=LOW..HIGH:STEP to `ranges`.
[[nodiscard]] Field sizes(Dims Config::*fixed, SizeRanges Config::*ranges);

}  // namespace braid::settings
