#include <braid/engine/plan_file.h>
#include <braid/engine/staged_calls.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "cli/accuracy.h"
#include "cli/bench_results.h"
#include "cli/named_files.h"
#include "cli/source.h"
#include "cli/test_data.h"
#include "common/timing.h"

namespace braid::apps {
namespace {

/// One combination of settings, and what has been found out about it.
struct Variant {
  Options options;
  std::optional<Plan> plan;
  std::optional<std::vector<Plan>> stages;  ///< In its place, if the call runs in stages.
  double compile_ms = 0;
  std::vector<Trial> rounds;  ///< Their times alone.
  Failure outcome{Exit::Done, {}};
};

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

/// Each variant has its own scheduling options, and any that cannot be met must not cost the
/// others.
Config without_scheduling_options(Config config) {
  Options& options = config.options;
  options.mode = Mode::Auto;
  options.streams = options.threads = 0;
  options.policy.clear();
  options.memory_budget.reset();
  return config;
}

/// One model, compiled once, so that all its variants have the same kernels and must give the same
/// bits.
class Subject {
 public:
  Subject(Config config, const Request& request)
      : source_(open_source(without_scheduling_options(std::move(config)), request)) {
    source_.fill_inputs();
    const Stopwatch stopwatch;
    const std::optional<SizedModel> sized = source_.model.sized_for_call(source_.inputs);
    // Costs belong to a single plan.
    if (!sized && !request.save_costs && source_.options.costs.empty()) {
      start_stages(request, stopwatch);
    } else {
      base_ = sized ? sized->plan() : source_.model.plan(source_.inputs);
      first_compile_ms_ = stopwatch.milliseconds();
      if (!sized) source_.note_pinned_data();
      start_plan(request);
    }
    if (runs_ == 0 || source_.data_set.empty()) return;
    comparisons_ =
        compare_outputs(source_.model, source_.inputs, reference_.outputs,
                        read_set_outputs(source_.data_set, source_.model, reference_.outputs),
                        {source_.options.precision, request.tolerance});
  }

  /// Times one more round of the variant, unless it has failed. Does not throw.
  void try_once(Variant& variant) {
    if (variant.outcome.status != Exit::Done) return;
    try {
      if (base_ && !variant.plan) {
        const Stopwatch stopwatch;
        variant.plan = reschedule(*base_, variant.options);
        variant.compile_ms = stopwatch.milliseconds();
      }
      if (runs_ == 0) return;
      const Trial trial =
          base_ ? run_trial(*variant.plan, source_.inputs, runs_) : try_stages(variant);
      if (!trial.same_bits(reference_)) {
        variant.rounds.clear();
        variant.outcome = {Exit::Failed, "the result differs from the serial run's"};
        return;
      }
      variant.rounds.push_back({trial.instance_ms, trial.bound, trial.plain});
      if (const std::string fault = first_fault(comparisons_); !fault.empty())
        variant.outcome = {Exit::Failed, fault};
    } catch (const std::exception&) {
      variant.outcome = current_failure();
    }
  }

  [[nodiscard]] Json describe(const Variant& variant) const {
    if (!variant.plan && !variant.stages) {
      Json asked = {{"mode", to_string(variant.options.mode)}};
      if (!variant.options.policy.empty()) asked["policy"] = variant.options.policy;
      return asked;
    }
    Json result = base_ ? describe_plan(*variant.plan) : describe_stages(*variant.stages);
    result.update({{"runs", runs_}, {"first_compile_ms", first_compile_ms_}});
    if (base_) result["compile_ms"] = variant.compile_ms;
    if (runs_ > 0) result["matches_serial"] = !variant.rounds.empty();
    if (variant.rounds.empty()) return result;

    std::vector<Trial> rounds = variant.rounds;
    std::ranges::sort(rounds, {}, [](const Trial& round) { return round.bound.median_us; });
    const Trial& middle = rounds[(rounds.size() - 1) / 2];
    result.update({{"median_us", middle.bound.median_us}, {"p99_us", middle.bound.p99_us}});
    if (base_) {
      result.update({{"instance_ms", middle.instance_ms},
                     {"plain_median_us", middle.plain.median_us},
                     {"plain_p99_us", middle.plain.p99_us}});
    }
    if (rounds.size() > 1) {
      result["noise_us"] = rounds.back().bound.median_us - rounds.front().bound.median_us;
    }
    if (!comparisons_.empty()) result["relative_error"] = largest_error(comparisons_);
    return result;
  }

 private:
  // These two settle the number of runs, and get the serial run's results.

  void start_plan(const Request& request) {
    if (request.save_costs) {
      base_ = measure_costs(*base_, source_.inputs);
      save_costs(*request.save_costs, *base_);
    }
    const PlanSummary summary = base_->summary();
    if (!source_.options.costs.empty() && summary.costs_description != summary.device_description)
      return;
    const Plan serial = reschedule(*base_, {.mode = Mode::Serial});
    runs_ = request.runs.value_or(default_runs(serial));
    reference_ = run_reference(serial, source_.inputs, runs_);
  }

  /// Only a call compiles the stages.
  void start_stages(const Request& request, const Stopwatch& since_start) {
    StagedInstance serial(source_.model, Options{.mode = Mode::Serial});
    reference_.outputs = serial.run(source_.inputs);
    first_compile_ms_ = since_start.milliseconds();
    const std::vector<Plan> plans = serial.plans();
    runs_ = request.runs.value_or(plans.empty() ? 1 : default_runs(plans.front()));
  }

  /// Each call starts from the first state and draws, and so has the sizes of the serial one.
  Trial try_stages(Variant& variant) {
    StagedInstance instance(source_.model, variant.options);
    Trial trial;
    const auto call = [&] { trial.outputs = instance.run(source_.inputs); };
    trial.bound = time_calls(warm_up_for(runs_), runs_, call, [&] { instance.reset(); });
    variant.stages = instance.plans();
    return trial;
  }

  Source source_;
  std::optional<Plan> base_;  ///< None if the call runs in stages.
  double first_compile_ms_ = 0;
  int runs_ = 0;  ///< 0 if the costs are another device's, so that only predictions mean anything.
  Trial reference_;
  std::vector<Comparison> comparisons_;
};

/// One model to time, or the failure of a source that gave none.
struct Job {
  std::string name;
  Config config;
  std::vector<Variant> variants;
  std::optional<Failure> failure;
};

void add_jobs(const std::string& path, const Request& request, std::vector<Job>& jobs) try {
  Config config = configure(path, request);
  Options& options = config.options;
  if (request.save_costs && !config.given.contains("tune") && options.costs.empty())
    options.tune = true;
  if (config.sweep) config.output_dir = or_default_folder(config.output_dir);
  Sweep sweep = std::exchange(config.sweep, {}).value_or(Sweep{});
  if (sweep.models.empty()) sweep.models.push_back({path, config.model});
  const std::vector variants = variants_of(combine(request.settings, sweep.lists, options));
  for (Sweep::Subject& subject : sweep.models) {
    config.model = std::move(subject.model);
    jobs.push_back({subject.name, config, variants});
  }
} catch (const std::exception&) {
  Job& job = jobs.emplace_back(Job{.name = path, .failure = current_failure()});
  job.config.options.files.keep(FileRole::Config, path);
}

/// By their real paths.
using Folders = std::map<std::filesystem::path, std::filesystem::path>;

/// What one source writes is checked against what all keep.
void check_files(const std::vector<Job>& jobs, const Folders& folders, const Request& request) {
  FileRecord files;
  if (request.save_costs) files.write(FileRole::Costs, *request.save_costs);
  for (const auto& [real, folder] : folders) {
    for (const char* name : result_names) files.write(FileRole::BenchResults, folder / name);
  }
  for (const Job& job : jobs) {
    files.merge(job.config.options.files);
    const auto* path = std::get_if<std::filesystem::path>(&job.config.model);
    if (path != nullptr && !job.failure) keep_model_files(files, *path);
  }
  if (request.save_costs) prepare_to_write(*request.save_costs);
}

/// Adds the job's rows to `results`. One failure costs neither the other variants nor other jobs.
Exit time_model(Job job, const Request& request, Json& results) {
  Exit exit = Exit::Done;
  const auto record = [&](const Json& figures, const Failure& outcome) {
    Json& result = results.emplace_back(Json{{"source", job.name}});
    result.update(figures);
    result["passed"] = outcome.status == Exit::Done;
    if (outcome.status != Exit::Done) {
      result["message"] = outcome.message;
      note(fmt::format("{}: {}", job.name, outcome.message));
    }
    return exit = graver(exit, outcome.status);
  };
  if (job.failure) return record(Json::object(), *job.failure);
  try {
    Subject subject(std::move(job.config), request);
    // In turn, so that a drift of the machine falls on all alike.
    for (int round = 0; round < request.rounds; ++round) {
      for (Variant& variant : job.variants) subject.try_once(variant);
    }
    for (const Variant& variant : job.variants) record(subject.describe(variant), variant.outcome);
  } catch (const std::exception&) {
    record(Json::object(), current_failure());
  }
  return exit;
}

}  // namespace

Exit bench_command(const Request& request) {
  std::vector<Job> jobs;
  for (const std::string& path : request.sources) add_jobs(path, request, jobs);
  const auto may_be_judged = [&](const Job& job) {
    const auto* path = std::get_if<std::filesystem::path>(&job.config.model);
    return job.failure || (path != nullptr && is_folder(*path) && job.config.inputs.empty() &&
                           request.inputs.empty());
  };
  if (request.tolerance && std::ranges::none_of(jobs, may_be_judged))
    refuse("--tolerance needs expected outputs: give a test-data folder, and no inputs");
  Folders folders;
  for (const Job& job : jobs) {
    const std::filesystem::path& folder = job.config.output_dir;
    if (!folder.empty()) folders.emplace(real_path(folder), folder);
  }
  if (request.save_costs || !folders.empty()) check_files(jobs, folders, request);

  Json results = Json::array();
  Exit exit = Exit::Done;
  for (Job& job : jobs) exit = graver(exit, time_model(std::move(job), request, results));
  if (!request.json) print_results(results);
  // A command with nothing to show must not cost an earlier one's results.
  const auto has_plan = [](const Json& result) { return result.contains("device"); };
  if (std::any_of(results.begin(), results.end(), has_plan)) {
    for (const auto& [real, folder] : folders) write_results(folder, results);
  }
  if (request.json) print_json({{"results", results}});
  return exit;
}

}  // namespace braid::apps
