#include <braid/engine/formats/file.h>
#include <braid/engine/settings/config/yaml.h>
#include <braid/ir/require.h>

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <map>
#include <sstream>

namespace braid::config {
namespace {

/// YAML also ends lines with a lone CR, which yaml-cpp misses. Text with NULs is UTF-16 or UTF-32.
std::string with_line_feeds(std::string text) {
  if (text.find('\0') != std::string::npos) return text;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  return text;
}

/// Slips that yaml-cpp's messages do not name, on the lines from `first` to `last` (from 0).
std::string likely_cause(const std::string& text, int first, int last) {
  std::istringstream lines(text);
  std::string line;
  for (int index = 0; index <= last && std::getline(lines, line); ++index) {
    if (index < first) continue;
    const char* slip = nullptr;
    if (line.starts_with("```")) slip = "a Markdown fence; remove it";
    if (line.find('\t') != std::string::npos) slip = "a tab; use spaces";
    if (line.find("\xc2\xa0") != std::string::npos) slip = "a no-break space; use a plain one";
    if (slip != nullptr) return fmt::format(" (line {} has {})", index + 1, slip);
  }
  return {};
}

}  // namespace

/// Copies a YAML document into Yaml values, within limits that aliases cannot get round.
class Loader {
 public:
  explicit Loader(const std::filesystem::path& path) {
    root_.file_ = std::make_shared<const std::filesystem::path>(path);
  }

  Yaml load() {
    const std::string text = read();
    std::vector<YAML::Node> documents = parse(text);
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() > 1) {
      // A first line that is not a key ends the document.
      const int first = documents[0].Mark().line;
      at(documents[1].Mark())
          .reject("a config is one YAML document" + likely_cause(text, first, first));
    }
    return documents.empty() ? root_ : copy(documents[0], at(documents[0].Mark()), 0);
  }

 private:
  static constexpr std::size_t most_file_bytes = 1 << 20;
  static constexpr std::size_t most_copied_bytes = 16 << 20;
  static constexpr int most_depth = 32;

  [[nodiscard]] Yaml at(const YAML::Mark& mark, std::string key = {}) const {
    Yaml setting = root_;
    setting.line_ = std::max(mark.line, 0) + 1;
    setting.key_ = std::move(key);
    return setting;
  }

  [[nodiscard]] std::string read() const {
    return files::reading(*root_.file_, [](files::Reader& file) {
      BRAID_REQUIRE(file.remaining() <= most_file_bytes, "a config may have at most 1 MiB");
      return with_line_feeds(file.rest());
    });
  }

  [[nodiscard]] std::vector<YAML::Node> parse(const std::string& text) const {
    try {
      return YAML::LoadAll(text);
    } catch (const YAML::DeepRecursion& error) {
      at(error.mark).reject("it is nested too deeply");
    } catch (const YAML::Exception& error) {
      at(error.mark)
          .reject("it is not valid YAML: " + error.msg +
                  likely_cause(text, error.mark.line - 1, error.mark.line));
    }
  }

  Yaml copy(const YAML::Node& node, Yaml setting, int depth) {
    if (depth > most_depth) setting.reject("it is nested too deeply, or an alias contains itself");
    copied_bytes_ += sizeof(Yaml) + setting.key_.size() + node.Scalar().size();
    if (copied_bytes_ > most_copied_bytes) setting.reject("with its aliases, it is too large");
    if (node.IsScalar()) {
      setting.kind_ = Yaml::Kind::Text;
      setting.text_ = node.Scalar();
    } else if (node.IsSequence()) {
      setting.kind_ = Yaml::Kind::List;
      for (const YAML::Node& item : node) {
        setting.children_.push_back(copy(item, at(item.Mark(), setting.key_), depth + 1));
      }
    } else if (node.IsMap()) {
      setting.kind_ = Yaml::Kind::Map;
      setting.children_ = copy_entries(node, depth + 1);
    }
    return setting;
  }

  /// A map's own keys win over merged ones, and earlier merged maps over later ones.
  std::vector<Yaml> copy_entries(const YAML::Node& map, int depth) {
    std::vector<Yaml> entries;
    std::vector<Yaml> merged;
    std::map<std::string, int> lines;
    for (const auto& pair : map) {
      const Yaml key = at(pair.first.Mark(), pair.first.Scalar());
      if (!pair.first.IsScalar()) key.reject("a key must be plain text; put it in quotes");
      const auto [first, is_new] = lines.emplace(key.key_, key.line_);
      if (!is_new) {
        key.reject(fmt::format("the key '{}' is repeated from line {}", key.key_, first->second));
      }
      Yaml entry = copy(pair.second, key, depth);
      if (entry.key_ == "<<") {
        merged = entry.items();
      } else {
        entries.push_back(std::move(entry));
      }
    }
    for (const Yaml& source : merged) {
      for (const Yaml& entry : source.entries()) {
        if (lines.emplace(entry.key_, entry.line_).second) entries.push_back(entry);
      }
    }
    return entries;
  }

  Yaml root_;
  std::size_t copied_bytes_ = 0;
};

Yaml Yaml::load(const std::filesystem::path& path) { return Loader(path).load(); }

}  // namespace braid::config
