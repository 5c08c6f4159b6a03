#include <braid/ir/onnx/external_data.h>
#include <braid/ir/parse_number.h>
#include <braid/ir/require.h>

#include <algorithm>

namespace braid::onnx_import {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

/// A model that is a link has two folders: the link's and its target's. A Hugging Face cache keeps
/// links to both files in the first, and the files themselves in the second.
fs::path resolve(const fs::path& model_file, const std::string& location) {
  BRAID_REQUIRE(!location.empty() && location.find('\0') == std::string::npos,
                "its external data has no valid location");
  const fs::path relative = fs::path(location).lexically_normal();
  BRAID_REQUIRE(relative.is_relative() && *relative.begin() != "..",
                "the weights path '{}' leaves the model's folder", location);

  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model_file).parent_path(), error);
  const fs::path target_folder = fs::canonical(model_file, error).parent_path();
  BRAID_REQUIRE(!error, "the model has no folder in which to find '{}'", location);
  fs::path file = fs::canonical(folder / relative, error);
  if (error) file = fs::canonical(target_folder / relative, error);
  BRAID_REQUIRE(!error, "cannot open the weights file {}: {}", (folder / relative).string(),
                error.message());
  BRAID_REQUIRE(is_inside(file, folder) || is_inside(file, target_folder),
                "the weights path '{}' leaves the model's folder through a link to {}", location,
                file.string());
  return file;
}

std::uint64_t parse_count(const std::string& key, const std::string& text) {
  const auto count = parse_number<std::uint64_t>(text);
  BRAID_REQUIRE(count, "the {} of its external data is '{}', not a count of bytes", key, text);
  return *count;
}

}  // namespace

FilePlace ExternalData::locate(const std::map<std::string, std::string>& entries,
                               const TensorType& type) {
  std::string location;
  std::uint64_t offset = 0;
  std::uint64_t length = type.bytes();
  for (const auto& [key, value] : entries) {
    if (key == "location") {
      location = value;
    } else if (key == "offset") {
      offset = parse_count(key, value);
    } else if (key == "length") {
      length = parse_count(key, value);
    } else if (key != "checksum" && key != "basepath") {
      fail<UnsupportedError>("its external data has the unknown key '{}'", key);
    }
  }
  const auto open = files_.find(location);
  const auto file = open != files_.end()
                        ? open->second
                        : std::make_shared<OpenFile>(resolve(model_file_, location));
  paths_.insert(file->path());
  if (can_keep_files_open()) files_.emplace(location, file);
  BRAID_REQUIRE(length == type.bytes(), "{} takes {} bytes, but its external data has {}",
                to_string(type), type.bytes(), length);
  const std::uint64_t size = file->size();
  BRAID_REQUIRE(
      offset <= size && length <= size - offset,
      "the weights file '{}' is truncated: it has {} bytes, and {} are needed at offset {}",
      location, size, length, offset);
  return {file, offset};
}

}  // namespace braid::onnx_import
