#include <braid/engine/files/safetensors.h>
#include <braid/ir/require.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>

namespace braid::files {
namespace {

using nlohmann::json;

/// In the order of DType.
constexpr std::array<std::string_view, 13> safetensors_codes = {
    "BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32", "F64"};

json read_index(Reader& file) {
  constexpr std::uint64_t most_bytes = 16 << 20;
  constexpr int most_depth = 8;
  const std::uint64_t length = file.little_endian(8);
  BRAID_REQUIRE(length <= most_bytes, "it is not safetensors, or its header is over 16 MiB");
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
  json index = json::parse(text);
  index.erase("__metadata__");
  return index;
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

Array read_entry(Reader& file, const json& entry) {
  const auto code = entry.at("dtype").get<std::string>();
  const auto* found = std::ranges::find(safetensors_codes, code);
  if (found == safetensors_codes.end()) fail<UnsupportedError>("Braid has no type '{}'", code);
  const TensorType type{static_cast<DType>(found - safetensors_codes.begin()),
                        sizes_in(entry, "shape")};
  const std::vector<std::int64_t> range = sizes_in(entry, "data_offsets");
  BRAID_REQUIRE(range.size() == 2 && range[1] - range[0] == static_cast<std::int64_t>(type.bytes()),
                "{} needs {} bytes, but its data_offsets are {}", to_string(type), type.bytes(),
                to_string(range));
  file.skip(range[0]);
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

}  // namespace

StoredTensor read_safetensors(Reader& file, std::string_view name) {
  try {
    const json index = read_index(file);
    const auto entry = index.size() == 1 ? index.begin() : index.find(name);
    BRAID_REQUIRE(entry != index.end(), "it has no tensor named '{}'; it has {}", name,
                  some_names(index));
    return {entry.key(), read_entry(file, *entry)};
  } catch (const json::exception& error) {
    fail("its header is malformed: {}", error.what());
  }
}

}  // namespace braid::files
