#include <braid/engine/report.h>
#include <braid/engine/staged_calls.h>
#include <braid/engine/tensor_file.h>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cctype>
#include <set>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/named_files.h"
#include "cli/source.h"

namespace braid::apps {
namespace {

/// A plain file name of the output's own, even where letter case is ignored.
std::string claim_file_name(std::string_view output, std::set<std::string>& taken) {
  constexpr std::size_t longest = 100;
  std::string stem(output.empty() ? "output" : output.substr(0, longest));
  for (char& c : stem) {
    const bool is_inner_mark = (c == '.' || c == '-') && &c != stem.data();
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && !is_inner_mark) c = '_';
  }
  const auto take = [&](std::string name) {
    for (char& c : name) c = static_cast<char>(std::tolower(c));
    return taken.insert(name).second;
  };
  std::string name = stem;
  for (int copy = 2; !take(name); ++copy) name = fmt::format("{}-{}", stem, copy);
  return name + ".npy";
}

std::string first_values(const Array& array) {
  constexpr std::int64_t most_shown = 4;
  const Array start({array.dtype(), {std::min(array.size(), most_shown)}});
  std::copy_n(array.bytes().begin(), start.bytes().size(), start.bytes().begin());
  std::string values = fmt::format("{:.6g}", fmt::join(start.to_doubles(), " "));
  if (array.dtype() == DType::UInt64) {
    values = fmt::format("{}", fmt::join(start.elements<std::uint64_t>(), " "));
  } else if (!is_floating(array.dtype())) {
    values = fmt::format("{}", fmt::join(start.to_integers(), " "));
  }
  return fmt::format("[{}{}]", values, array.size() > most_shown ? " ..." : "");
}

/// One for each output, added to the record.
std::vector<std::string> output_files(Source& source) {
  std::set<std::string> taken;
  std::vector<std::string> files;
  for (const std::string& output : source.model.output_names()) {
    files.push_back(or_default_folder(source.output_dir) / claim_file_name(output, taken));
    source.options.files.write(FileRole::Output, files.back());
  }
  return files;
}

}  // namespace

Exit run_command(const Request& request) {
  Source source = open_source(request.sources.front(), request);
  const std::vector<std::string> paths = output_files(source);
  source.fill_inputs();
  if (!source.sizes.empty()) source.model.prepare(source.sizes, source.inputs, progress_notes());
  const std::optional<SizedModel> sized = source.model.sized_for_call(source.inputs);
  const ReportFiles& files = request.report_files;
  // Before the run, which changes the state that the stages may depend on.
  std::vector<Plan> stages;
  if (!sized && request.json) stages = source.model.stage_plans(source.inputs);
  const std::vector<Array> outputs = source.model.run(source.inputs);

  for (const std::string& path : paths) prepare_to_write(path);
  const std::vector<std::string> names = source.model.output_names();
  Json written = Json::array();
  Table table = {{"output", "type", "file", "values"}};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Array& value = outputs[i];
    const std::string& name = names[i];
    const std::string& file = paths[i];
    write_npy(file, value);
    written.push_back({{"name", name},
                       {"dtype", to_string(value.dtype())},
                       {"shape", value.shape()},
                       {"file", file}});
    table.push_back({name, to_string(value.type()), file, first_values(value)});
  }

  if (files.trace) {
    write_report(*files.trace,
                 sized ? Report(sized->plan(), trace(sized->plan(), source.inputs)).chrome_trace()
                       : chrome_trace(trace_stages(source.model, source.inputs)));
  }

  if (request.json) {
    Json report = sized ? describe_plan(sized->plan()) : describe_stages(stages);
    report["outputs"] = written;
    print_json(report);
  } else {
    print_table(table);
  }
  return Exit::Done;
}

}  // namespace braid::apps
