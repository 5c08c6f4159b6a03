#include <braid/engine/report.h>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>

#include "cli/bench_chart.h"
#include "cli/bench_subject.h"
#include "cli/named_files.h"
#include "cli/test_data.h"

namespace braid::apps {
namespace {

/// `base` with every combination of the flags' lists, or else the sweep's.
std::vector<Options> combine(GivenSettings lists, GivenSettings swept, const Options& base) {
  lists.merge(swept);
  std::vector all{base};
  for (const settings::Row& row : settings::table()) {
    const auto list = lists.find(row.key);
    if (row.sweep_key.empty() || list == lists.end()) continue;
    for (const Options& earlier : std::exchange(all, {})) {
      for (const std::string& value : list->second) {
        Config config{.options = earlier};
        settings::apply({{list->first, {value}}}, config);
        all.push_back(config.options);
      }
    }
  }
  return all;
}

/// Leaves out the combinations that differ only in what is ignored.
std::vector<Variant> variants_of(std::vector<Options> combinations) {
  std::vector<Variant> variants;
  std::set<std::tuple<Mode, int, int, std::string>> seen;
  for (Options& options : combinations) {
    if (options.mode == Mode::Serial) options.policy = "serial";
    if (options.policy == "serial") options.streams = options.threads = 1;
    if (options.mode == Mode::Graph) options.threads = 1;
    if (seen.emplace(options.mode, options.streams, options.threads, options.policy).second)
      variants.push_back({options});
  }
  return variants;
}

struct Column {
  const char* heading;
  const char* key;
  const char* format;  ///< Null for text.
};

constexpr std::array<Column, 14> columns = {{
    {"source", "source", nullptr},
    {"precision", "precision", nullptr},
    {"mode", "mode", nullptr},
    {"policy", "policy", nullptr},
    {"streams", "physical_streams", "{:.0f}"},
    {"threads", "units", "{:.0f}"},
    {"waits", "waits", "{:.0f}"},
    {"predicted us", "predicted_us", "{:.1f}"},
    {"median us", "median_us", "{:.1f}"},
    {"noise us", "noise_us", "{:.1f}"},
    {"p99 us", "p99_us", "{:.1f}"},
    {"plain us", "plain_median_us", "{:.1f}"},
    {"first ms", "first_compile_ms", "{:.0f}"},
    {"error", "relative_error", "{:.1e}"},
}};

std::string cell(const Json& result, const Column& column) {
  if (!result.contains(column.key)) return "-";
  if (column.format == nullptr) return result[column.key];
  return fmt::format(fmt::runtime(column.format), result[column.key].get<double>());
}

/// A column that no row fills is left out.
void print_results(const Json& results) {
  std::string heading;
  for (const Json& result : results) {
    if (!result.contains("device")) continue;
    const std::string own =
        result["runs"] == 0
            ? fmt::format("Predicted for {}, and not run", result.value("costs_description", ""))
            : fmt::format("{} ({}), {} runs", result.value("device", ""),
                          result.value("device_description", ""), result.value("runs", 0));
    if (std::exchange(heading, own) != own) fmt::print("{}\n", printable(own));
  }
  Table table(1 + results.size());
  for (const Column& column : columns) {
    const auto fills = [&](const Json& result) { return result.contains(column.key); };
    if (std::none_of(results.begin(), results.end(), fills)) continue;
    table[0].emplace_back(column.heading);
    for (std::size_t row = 0; row < results.size(); ++row)
      table[1 + row].push_back(cell(results[row], column));
  }
  table[0].emplace_back("result");
  for (std::size_t row = 0; row < results.size(); ++row)
    table[1 + row].emplace_back(results[row]["passed"] == true ? "ok" : "FAIL");
  print_table(table);
}

constexpr std::array result_names = {"bench.json", "bench.svg"};

void write_results(const std::filesystem::path& folder, const Json& results) {
  for (const char* name : result_names) prepare_to_write(folder / name);
  const std::string text = to_text({{"results", results}});
  write_report(folder / "bench.json", text + '\n');
  write_report(folder / "bench.svg", draw_chart(Json::parse(text)["results"]));
  note(fmt::format("wrote bench.json and bench.svg in {}", folder.string()));
}

/// One model to time, or the failure of a source that gave none.
struct Job {
  std::string name;
  Config config;
  std::vector<Variant> variants;
  std::optional<Failure> failure;
};

/// One failure costs neither the other variants nor the other sources.
class Bench {
 public:
  /// Reads every source's config, so that what one writes is checked against what all keep.
  explicit Bench(const Request& request) : request_(request) {
    for (const std::string& path : request.sources) add_source(path);
    if (request.tolerance &&
        std::ranges::none_of(jobs_, [&](const Job& job) { return may_be_judged(job); }))
      refuse("--tolerance needs expected outputs: give a test-data folder, and no inputs");
    if (request.save_costs || !output_dirs_.empty()) check_files();
    if (request.save_costs) prepare_to_write(*request.save_costs);
  }

  Exit perform() {
    for (Job& job : jobs_) time_model(std::move(job));
    if (!request_.json) print_results(results_);
    // A command with nothing to show must not cost an earlier one's results.
    const auto has_plan = [](const Json& result) { return result.contains("device"); };
    if (std::any_of(results_.begin(), results_.end(), has_plan)) {
      for (const auto& [real, folder] : output_dirs_) write_results(folder, results_);
    }
    if (request_.json) print_json({{"results", results_}});
    return exit_;
  }

 private:
  void add_source(const std::string& path) {
    try {
      Config config = configure(path, request_);
      Options& options = config.options;
      if (request_.save_costs && !config.given.contains("tune") && options.costs.empty())
        options.tune = true;
      if (config.sweep) config.output_dir = or_default_folder(config.output_dir);
      if (!config.output_dir.empty())
        output_dirs_.emplace(real_path(config.output_dir), config.output_dir);
      Sweep sweep = std::exchange(config.sweep, {}).value_or(Sweep{});
      if (sweep.models.empty()) sweep.models.push_back({path, config.model});
      for (Sweep::Subject& subject : sweep.models) {
        config.model = std::move(subject.model);
        jobs_.push_back(
            {subject.name, config, variants_of(combine(request_.settings, sweep.lists, options))});
      }
    } catch (const std::exception&) {
      Job& job = jobs_.emplace_back(Job{.name = path, .failure = current_failure()});
      job.config.options.files.keep(FileRole::Config, path);
    }
  }

  [[nodiscard]] bool may_be_judged(const Job& job) const {
    const auto* path = std::get_if<std::filesystem::path>(&job.config.model);
    return job.failure || (path != nullptr && is_folder(*path) && job.config.inputs.empty() &&
                           request_.inputs.empty());
  }

  void check_files() const {
    FileRecord files;
    if (request_.save_costs) files.write(FileRole::Costs, *request_.save_costs);
    for (const auto& [real, folder] : output_dirs_) {
      for (const char* name : result_names) files.write(FileRole::BenchResults, folder / name);
    }
    for (const Job& job : jobs_) {
      files.merge(job.config.options.files);
      const auto* path = std::get_if<std::filesystem::path>(&job.config.model);
      if (path != nullptr && !job.failure) keep_model_files(files, *path);
    }
  }

  void time_model(Job job) {
    if (job.failure) return record(job.name, Json::object(), *job.failure);
    try {
      const Subject subject(std::move(job.config), request_);
      // In turn, so that a drift of the machine falls on all alike.
      for (int round = 0; round < request_.rounds; ++round) {
        for (Variant& variant : job.variants) subject.try_once(variant);
      }
      for (const Variant& variant : job.variants)
        record(job.name, subject.describe(variant), variant.outcome);
    } catch (const std::exception&) {
      record(job.name, Json::object(), current_failure());
    }
  }

  void record(const std::string& name, const Json& figures, const Failure& outcome) {
    Json result = {{"source", name}};
    result.update(figures);
    result["passed"] = outcome.status == Exit::Done;
    if (outcome.status != Exit::Done) {
      result["message"] = outcome.message;
      note(fmt::format("{}: {}", name, outcome.message));
    }
    exit_ = graver(exit_, outcome.status);
    results_.push_back(std::move(result));
  }

  const Request& request_;
  std::vector<Job> jobs_;
  std::map<std::filesystem::path, std::filesystem::path> output_dirs_;  ///< By their real paths.
  Json results_ = Json::array();
  Exit exit_ = Exit::Done;
};

}  // namespace

Exit bench_command(const Request& request) { return Bench(request).perform(); }

}  // namespace braid::apps
