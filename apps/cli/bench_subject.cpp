#include "cli/bench_subject.h"

#include <braid/engine/plan_file.h>

#include <nlohmann/json.hpp>

#include <algorithm>

#include "cli/test_data.h"

namespace braid::apps {
namespace {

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

}  // namespace

Subject::Subject(Config config, const Request& request)
    : source_(open_source(without_scheduling_options(std::move(config)), request)) {
  source_.fill_inputs();
  const Stopwatch stopwatch;
  base_ = source_.model.plan(source_.inputs);
  first_compile_ms_ = stopwatch.milliseconds();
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
  if (source_.data_set.empty()) return;
  comparisons_ =
      compare_outputs(source_.model, source_.inputs, reference_.outputs,
                      read_set_outputs(source_.data_set, serial.program()), request.tolerance);
}

void Subject::try_once(Variant& variant) const {
  if (variant.outcome.status != Exit::Done) return;
  try {
    if (!variant.plan) {
      const Stopwatch stopwatch;
      variant.plan = reschedule(*base_, variant.options);
      variant.compile_ms = stopwatch.milliseconds();
    }
    if (runs_ == 0) return;
    const Trial trial = run_trial(*variant.plan, source_.inputs, runs_);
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

Json Subject::describe(const Variant& variant) const {
  if (!variant.plan) {
    Json asked = {{"mode", to_string(variant.options.mode)}};
    if (!variant.options.policy.empty()) asked["policy"] = variant.options.policy;
    return asked;
  }
  Json result = describe_plan(*variant.plan);
  result.update({{"runs", runs_},
                 {"first_compile_ms", first_compile_ms_},
                 {"compile_ms", variant.compile_ms}});
  if (runs_ > 0) result["matches_serial"] = !variant.rounds.empty();
  if (variant.rounds.empty()) return result;

  std::vector<Trial> rounds = variant.rounds;
  std::ranges::sort(rounds, {}, [](const Trial& round) { return round.bound.median_us; });
  const Trial& middle = rounds[(rounds.size() - 1) / 2];
  result.update({{"instance_ms", middle.instance_ms},
                 {"median_us", middle.bound.median_us},
                 {"p99_us", middle.bound.p99_us},
                 {"plain_median_us", middle.plain.median_us},
                 {"plain_p99_us", middle.plain.p99_us}});
  if (rounds.size() > 1) {
    result["noise_us"] = rounds.back().bound.median_us - rounds.front().bound.median_us;
  }
  if (!comparisons_.empty()) result["relative_error"] = largest_error(comparisons_);
  return result;
}

}  // namespace braid::apps
