#include <braid/engine/settings/config/yaml.h>
#include <braid/engine/settings/fields.h>
#include <braid/engine/settings/names.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace braid::config {

const std::vector<Yaml>& Yaml::entries() const {
  if (kind_ != Kind::Map && kind_ != Kind::Nothing) reject_type("a map of the form 'key: value'");
  return children_;
}

void Yaml::allow_only(const std::vector<std::string_view>& keys) const {
  for (const Yaml& entry : entries()) {
    if (std::ranges::count(keys, entry.key_) == 0)
      entry.reject(unknown_name("key", entry.key_, keys));
  }
}

const Yaml* Yaml::find(std::string_view key) const {
  const auto found = std::ranges::find(entries(), key, &Yaml::key_);
  return found == children_.end() ? nullptr : &*found;
}

const Yaml& Yaml::at(std::string_view key) const {
  const Yaml* found = find(key);
  if (found != nullptr) return *found;
  reject(fmt::format("{} needs the key '{}'", key_.empty() ? "a config" : key_, key));
}

Yaml Yaml::as_key() const {
  Yaml entry = *this;
  entry.key_ = text();
  entry.kind_ = Kind::Nothing;
  return entry;
}

const std::string& Yaml::text() const {
  if (!is_text()) reject_type("a single value");
  return text_;
}

std::int64_t Yaml::integer(std::int64_t lowest, std::int64_t highest) const {
  const auto value = typed_number<std::int64_t>(text_);
  if (!value || *value < lowest || *value > highest) {
    reject_type(fmt::format("a whole number from {} to {}", lowest, highest));
  }
  refuse_octal();
  return *value;
}

double Yaml::number() const {
  const auto value = typed_number<double>(text_);
  if (!value || !std::isfinite(*value)) reject_type("a number");
  refuse_octal();
  return *value;
}

bool Yaml::boolean() const {
  const std::string name = fmt::format("'{}'", key_);
  const std::string& word = text();
  return blame([&] { return settings::parse_switch({name, word}); });
}

std::filesystem::path Yaml::path() const {
  if (kind_ == Kind::Nothing) reject_type("a path (YAML reads a lone ~ as nothing; write ~/)");
  if (!is_text() || text_.empty() || text_.find('\0') != std::string::npos) reject_type("a path");
  if (!text_.starts_with('~')) return file_->parent_path() / text_;
  if (text_ != "~" && !text_.starts_with("~/"))
    reject("only ~/ stands for a home folder; write the path in full, or start it with ./");
  const char* home = std::getenv("HOME");
  if (home == nullptr || *home == '\0') reject("the path starts with ~, but HOME is not set");
  return home + text_.substr(1);
}

std::string Yaml::place() const { return fmt::format("{}:{}", file_->string(), line_); }

void Yaml::reject(std::string_view cause) const { fail("{}: {}", place(), cause); }

void Yaml::refuse_octal() const {
  const std::int64_t value = typed_number<std::int64_t>(text_).value_or(0);
  if (-8 < value && value < 8) return;  // Octal and decimal agree.
  if (text_[text_.find_first_of("0123456789")] == '0')
    reject(fmt::format("'{}' is {}, which could be octal; drop the leading zero", key_, text_));
}

void Yaml::reject_type(std::string_view wanted) const {
  std::string found = fmt::format("'{}'", text_.substr(0, 100));
  if (!is_text()) found = is_list() ? "a list" : kind_ == Kind::Map ? "a map" : "empty";
  reject(fmt::format("{} must be {}, but is {}", key_.empty() ? "a config" : "'" + key_ + "'",
                     wanted, found));
}

}  // namespace braid::config
