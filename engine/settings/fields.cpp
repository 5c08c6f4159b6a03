#include <braid/engine/settings/fields.h>
#include <braid/engine/settings/names.h>
#include <braid/ir/require.h>

#include <algorithm>

namespace braid::settings {
namespace {

[[noreturn]] void reject(Text text, std::string_view wanted) {
  fail("{} must be {}, but is '{}'", text.name, wanted, text.value.substr(0, 100));
}

std::int64_t parse_count(Text text, std::int64_t lowest, std::int64_t highest) {
  const auto number = typed_number<std::int64_t>(text.value);
  if (!number || *number < lowest || *number > highest)
    reject(text, fmt::format("a whole number from {} to {}", lowest, highest));
  return *number;
}

SizeRange parse_range(Text text) {
  const std::size_t dots = text.value.find("..");
  const std::size_t colon = std::min(text.value.find(':', dots), text.value.size());
  const auto number = [&](std::size_t begin, std::size_t end) {
    const auto value = typed_number<std::int64_t>(text.value.substr(begin, end - begin));
    if (!value || *value < 0 || *value > INT32_MAX) reject(text, "N, LOW..HIGH or LOW..HIGH:STEP");
    return *value;
  };
  SizeRange range{number(0, dots), number(dots + 2, colon)};
  if (colon < text.value.size()) range.step = number(colon + 1, text.value.size());
  if (range.low > range.high || range.step == 0) reject(text, "a range that goes upwards");
  return range;
}

}  // namespace

bool parse_switch(Text text) {
  const std::string word = lower_case(text.value);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  reject(text, "true or false");
}

Field count(int Options::*member, int most) {
  const auto read = [most](Text text, int& value) {
    value = lower_case(text.value) == "auto" ? 0 : static_cast<int>(parse_count(text, 1, most));
  };
  return make_field(Form::Number, false, member, read, [](std::int64_t value) { return value; });
}

Field bytes(std::optional<std::size_t> Options::*member) {
  return make_field(Form::Number, true, member,
                    [](Text text, auto& value) { value = parse_count(text, 0, INT64_MAX); });
}

Field word(std::optional<std::uint64_t> Options::*member) {
  return make_field(Form::Number, true, member, [](Text text, auto& value) {
    value = typed_number<std::uint64_t>(text.value);
    if (!value) reject(text, fmt::format("a whole number from 0 to {}", UINT64_MAX));
  });
}

Field names(std::vector<std::string> Options::*member, std::string_view what,
            std::span<const std::string_view> valid) {
  return make_field(Form::Names, true, member, [=](Text text, auto& all) {
    all.emplace_back(valid[choose_name(what, text.value, valid)]);
  });
}

Field pairs(std::map<std::string, std::string, std::less<>> Options::*member) {
  return make_field(Form::Pairs, true, member, [](Text text, auto& all) {
    const std::size_t equals = text.value.rfind('=');
    if (equals == 0 || equals >= text.value.size() - 1) reject(text, "INPUT=OUTPUT");
    all[std::string(text.value.substr(0, equals))] = text.value.substr(equals + 1);
  });
}

Field sizes(Dims Config::*fixed, SizeRanges Config::*ranges) {
  Field field{Form::Sizes, true};
  field.copy = [=](const Config& from, Config& to) {
    to.*fixed = from.*fixed;
    to.*ranges = from.*ranges;
  };
  field.is_set = [=](const Config& config) {
    return !(config.*fixed).empty() || !(config.*ranges).empty();
  };
  field.read = [=, copy = field.copy](Text text, Config& config) {
    if (text.value.empty()) return copy({}, config);
    const std::size_t equals = text.value.rfind('=');
    if (equals == std::string_view::npos) reject(text, "NAME=N");
    const std::string name(text.value.substr(0, equals));
    const std::string subject = fmt::format("the size '{}'", name);
    const Text value{subject, text.value.substr(equals + 1)};
    if (value.value.find("..") == std::string_view::npos) {
      (config.*fixed)[name] = parse_count(value, 0, INT32_MAX);
      (config.*ranges).erase(name);
    } else {
      (config.*ranges)[name] = parse_range(value);
      (config.*fixed).erase(name);
    }
  };
  return field;
}

}  // namespace braid::settings
