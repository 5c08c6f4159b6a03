#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/formats/costs_fields.h>
#include <braid/engine/formats/costs_file.h>
#include <braid/engine/formats/file.h>
#include <braid/engine/plan_file.h>
#include <braid/ir/operator.h>
#include <braid/ir/replace_file.h>
#include <braid/ir/require.h>

#include <nlohmann/json.hpp>

namespace braid {
namespace {

using nlohmann::json;

constexpr const char* format_name = "braid costs";
constexpr int format_version = 1;
constexpr int most_depth = 16;

json as_json(const Attributes& fields) {
  json object = json::object();
  for (const auto& field : fields) {
    std::visit([&](const auto& value) { object[field.first] = value; }, field.second);
  }
  return object;
}

/// The numbers and strings of an object.
Attributes as_fields(const json& object) {
  Attributes fields;
  for (const auto& [name, value] : object.get_ref<const json::object_t&>()) {
    if (value.is_string()) fields[name] = value.get<std::string>();
    if (value.is_number_integer()) fields[name] = value.get<std::int64_t>();
    if (value.is_number_float()) fields[name] = value.get<double>();
  }
  return fields;
}

json parse_file(const std::filesystem::path& path) {
  const std::string text = files::Reader(path).rest();
  // Copying and printing recurse. This pass keeps nothing, or it would be quadratic.
  const auto check_depth = [](int depth, json::parse_event_t /*event*/, const json& /*value*/) {
    BRAID_REQUIRE(depth <= most_depth, "it is nested too deeply");
    return false;
  };
  json root = json::parse(text, check_depth);
  root = json::parse(text);
  BRAID_REQUIRE(root.is_object() && root["format"] == format_name,
                "it is not a costs file; `braid bench --save-costs` writes one");
  if (const json& version = root.at("version"); version != format_version) {
    fail<UnsupportedError>("this is version {} of the costs file, and this Braid reads version {}",
                           version.dump(), format_version);
  }
  return root;
}

/// The result of `action`, whose errors are given the file's name.
template <class Action>
auto blaming(const std::filesystem::path& path, Action action) {
  return files::naming(path, [&] {
    try {
      return action();
    } catch (const json::exception& error) {
      const std::string_view cause = error.what();  // "[json.exception.ID] CAUSE"
      fail("it is not a whole costs file: {}", cause.substr(cause.find(' ') + 1));
    }
  });
}

SavedProgram read_program(const json& entry) {
  SavedProgram saved{.precision = entry.value("precision", "")};
  entry.at("accepted").get_to(saved.accepted);
  entry.at("merges").get_to(saved.merges);
  entry.at("measured").get_to(saved.costs_measured);
  saved.tuned_streams =
      files::count_from(as_fields(entry), "tuned_streams", 0, Options::most_streams);
  for (const json& kernel : entry.at("kernels")) {
    const Attributes fields = as_fields(kernel);
    saved.kernels.push_back({attribute<std::string>(fields, "instruction"),
                             files::cost_from(fields), files::choice_from(fields)});
  }
  return saved;
}

json describe_program(const Plan::Parts& parts) {
  const Provenance& provenance = parts.provenance;
  json kernels = json::array();
  for (InstructionId id = 0; id < parts.plan->costs.size(); ++id) {
    kernels.push_back(as_json(files::fields_of(parts.plan->costs[id], provenance.choices[id])));
    kernels.back()["instruction"] = signature_of(parts.plan->program.instructions[id]);
  }
  return {{"accepted", provenance.accepted},
          {"precision", to_string(parts.options.precision)},
          {"merges", provenance.merges},
          {"measured", provenance.costs_measured},
          {"tuned_streams", provenance.tuned_streams},
          {"kernels", std::move(kernels)}};
}

}  // namespace

SavedCosts read_costs(const std::filesystem::path& path) {
  return blaming(path, [&] {
    const json root = parse_file(path);
    SavedCosts saved{files::device_from(as_fields(root.at("device")))};
    for (const auto& [source, entry] : root.at("programs").get_ref<const json::object_t&>())
      saved.programs[source] = read_program(entry);
    return saved;
  });
}

void save_costs(const std::filesystem::path& path, const Plan& plan) {
  const Plan::Parts& parts = Plan::Parts::of(plan);
  BRAID_REQUIRE(!parts.provenance.source.empty(),
                "a saved plan holds its own costs; for a costs file, start from the model");
  const std::string text = blaming(path, [&] {
    json root = {{"format", format_name}, {"version", format_version}};
    if (std::error_code unreadable; exists(path, unreadable)) {
      root = parse_file(path);
      const auto earlier = root.at("device").at("description").get<std::string>();
      BRAID_REQUIRE(earlier == parts.plan->target.description,
                    "it holds the costs of another device, {}; name a new file", earlier);
    }
    root["device"] = as_json(files::fields_of(parts.plan->target));
    root["programs"][parts.provenance.source] = describe_program(parts);
    return root.dump(1) + "\n";
  });
  files::replace_file(path, {std::as_bytes(std::span(text))});
}

}  // namespace braid
