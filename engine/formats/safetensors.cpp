#include <braid/engine/formats/tensor_formats.h>
#include <braid/ir/element.h>
#include <braid/ir/replace_file.h>
#include <braid/ir/require.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <set>

namespace braid {
namespace {

using files::Reader;
using nlohmann::json;

constexpr std::uint64_t most_header_bytes = 16 << 20;
constexpr const char* metadata_key = "__metadata__";

json read_index(Reader& file) {
  constexpr int most_depth = 8;
  const std::uint64_t length = file.little_endian(8);
  BRAID_REQUIRE(length <= most_header_bytes, "it is not safetensors, or its header is over 16 MiB");
  const std::string text = file.text(length);
  // A first pass keeps nothing: the library's filtering parser is quadratic in what it keeps.
  std::set<std::string> names;
  const auto check = [&](int depth, json::parse_event_t event, const json& value) {
    BRAID_REQUIRE(depth <= most_depth, "its header is nested too deeply");
    const bool is_name = depth == 1 && event == json::parse_event_t::key;
    BRAID_REQUIRE(!is_name || names.insert(value.get<std::string>()).second,
                  "it has two tensors named {}", value.dump());
    return depth == 0;
  };
  BRAID_REQUIRE(json::parse(text, check).is_object(), "its header is not a JSON object");
  return json::parse(text);
}

std::vector<std::int64_t> sizes_in(const json& entry, const char* key) {
  const json& list = entry.at(key);
  const auto is_size = [](const json& n) {
    return n.is_number_unsigned() && n.get<std::int64_t>() >= 0;
  };
  BRAID_REQUIRE(list.is_array() && std::all_of(list.begin(), list.end(), is_size),
                "'{}' must be a list of sizes", key);
  return list.get<std::vector<std::int64_t>>();
}

/// `position` is how much of the data has been passed.
Array read_entry(Reader& file, const json& entry, std::int64_t& position) {
  const auto code = entry.at("dtype").get<std::string>();
  const std::optional<DType> dtype = dtype_with(&ElementType::safetensors_code, code);
  if (!dtype) fail<UnsupportedError>("Braid has no type '{}'", code);
  const TensorType type{*dtype, sizes_in(entry, "shape")};
  const std::vector<std::int64_t> range = sizes_in(entry, "data_offsets");
  BRAID_REQUIRE(range.size() == 2 && range[1] - range[0] == static_cast<std::int64_t>(type.bytes()),
                "{} needs {} bytes, but its data_offsets are {}", to_string(type), type.bytes(),
                to_string(range));
  BRAID_REQUIRE(range[0] >= position, "two of its tensors share bytes");
  file.skip(range[0] - position);
  position = range[1];
  return file.array(type);
}

std::string some_names(const json& index) {
  std::string names;
  for (auto entry = index.begin(); entry != index.end(); ++entry) {
    if (names.size() > 200) return names + ", ...";
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", entry.key());
  }
  return names.empty() ? "none" : names;
}

TensorArchive read_archive(Reader& file) try {
  json index = read_index(file);
  TensorArchive archive;
  // Writers also put null there, or values that are not text. No tensor depends on them.
  for (const auto& note : index[metadata_key].items()) {
    if (note.value().is_string()) archive.metadata[note.key()] = note.value();
  }
  index.erase(metadata_key);
  std::multimap<std::vector<std::int64_t>, std::string> in_file_order;
  for (const auto& entry : index.items()) {
    in_file_order.emplace(sizes_in(entry.value(), "data_offsets"), entry.key());
  }
  std::int64_t position = 0;
  for (const auto& [range, name] : in_file_order) {
    archive.tensors[name] = read_entry(file, index[name], position);
  }
  return archive;
} catch (const json::exception& error) {
  fail("its header is malformed: {}", error.what());
}

}  // namespace

TensorArchive read_safetensors(const std::filesystem::path& path) {
  return files::reading(path, read_archive);
}

StoredTensor files::read_safetensors(Reader& file, std::string_view name) try {
  json index = read_index(file);
  index.erase(metadata_key);
  const auto entry = index.size() == 1 ? index.begin() : index.find(name);
  BRAID_REQUIRE(entry != index.end(), "it has no tensor named '{}'; it has {}", name,
                some_names(index));
  std::int64_t position = 0;
  return {entry.key(), read_entry(file, *entry, position)};
} catch (const json::exception& error) {
  fail("its header is malformed: {}", error.what());
}

void files::write_archive(const std::filesystem::path& path, const TensorArchive& archive,
                          const std::filesystem::path& predecessor) {
  BRAID_REQUIRE(!archive.tensors.contains(metadata_key), "no tensor may be named {}", metadata_key);
  json index = json::object();
  if (!archive.metadata.empty()) index[metadata_key] = archive.metadata;
  std::vector<std::span<const std::byte>> parts(2);
  std::size_t position = 0;
  // The widest types first, so that each tensor is aligned for readers that map the file.
  for (const std::size_t width : {8, 4, 2, 1}) {
    for (const auto& [name, array] : archive.tensors) {
      if (size_of(array.dtype()) != width) continue;
      index[name] = {{"dtype", traits_of(array.dtype()).safetensors_code},
                     {"shape", array.shape()},
                     {"data_offsets", {position, position + array.bytes().size()}}};
      position += parts.emplace_back(array.bytes()).size();
    }
  }
  std::string header;
  try {
    header = index.dump();
  } catch (const json::exception&) {
    fail("a tensor's name, or the metadata, is not UTF-8");
  }
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = header.size();
  BRAID_REQUIRE(length <= most_header_bytes, "its header would be over 16 MiB");
  parts[0] = std::as_bytes(std::span(&length, 1));
  parts[1] = std::as_bytes(std::span(header));
  replace_file(path, parts, {predecessor});
}

void write_safetensors(const std::filesystem::path& path, const TensorArchive& archive) {
  files::naming(path, [&] { files::write_archive(path, archive); });
}

}  // namespace braid
