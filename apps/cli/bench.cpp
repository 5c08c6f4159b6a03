#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <set>
#include <tuple>

#include "cli/accuracy.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/source.h"
#include "cli/test_data.h"
#include "common/timing.h"

namespace braid::apps {
namespace {

template <class T>
std::vector<T> listed_or(const std::vector<T>& listed, T fallback) {
  return listed.empty() ? std::vector{fallback} : listed;
}

/// Every combination that was asked for, less those that differ only in what the mode ignores.
std::vector<Options> sweep(const Request& request, const Options& base) {
  std::vector<Options> variants;
  std::set<std::tuple<Mode, int, int>> seen;
  for (const Mode mode : listed_or(request.modes, base.mode)) {
    for (const int streams : listed_or(request.streams, base.streams)) {
      for (const int threads : listed_or(request.threads, base.threads)) {
        Options options = base;
        options.mode = mode;
        options.streams = mode == Mode::Serial ? 1 : streams;
        options.threads = mode == Mode::Serial || mode == Mode::Graph ? 1 : threads;
        if (seen.emplace(mode, options.streams, options.threads).second)
          variants.push_back(options);
      }
    }
  }
  return variants;
}

/// One source, loaded once, with the results that each timed variant must reproduce.
class Subject {
 public:
  Subject(const std::string& path, const Request& request) : source_(open_source(path, request)) {
    source_.fill_inputs();
    program_ = source_.model.program(source_.inputs);
    Options options = source_.options;
    options.mode = Mode::Serial;
    const Stopwatch stopwatch;
    const Plan serial = compile(program_, options);
    first_compile_ms_ = stopwatch.milliseconds();
    runs_ = request.runs.value_or(default_runs(serial));
    reference_ = run_reference(serial, source_.inputs, runs_);
    if (source_.data_set.empty()) return;
    comparisons_ = compare_outputs(serial, reference_.outputs,
                                   read_set_outputs(source_.data_set, program_), request.tolerance);
  }

  [[nodiscard]] const Options& options() const { return source_.options; }

  /// Adds to `result`, and gives the fault if the times must not count.
  std::string measure(const Options& options, Json& result) const {
    const Stopwatch stopwatch;
    const Plan plan = compile(program_, options);
    const double compile_ms = stopwatch.milliseconds();
    const Trial trial = run_trial(plan, source_.inputs, runs_);
    const bool matches = trial.same_bits(reference_);

    result.update(describe_plan(plan));
    result.update({{"runs", runs_},
                   {"first_compile_ms", first_compile_ms_},
                   {"compile_ms", compile_ms},
                   {"instance_ms", trial.instance_ms},
                   {"matches_serial", matches}});
    if (!matches) return "the result differs from the serial run's";
    result.update({{"median_us", trial.bound.median_us},
                   {"p99_us", trial.bound.p99_us},
                   {"plain_median_us", trial.plain.median_us},
                   {"plain_p99_us", trial.plain.p99_us}});
    if (!comparisons_.empty()) result["relative_error"] = largest_error(comparisons_);
    return first_fault(comparisons_);
  }

 private:
  Source source_;
  Program program_;
  double first_compile_ms_ = 0;
  int runs_ = 0;
  Trial reference_;
  std::vector<Comparison> comparisons_;
};

void print_results(const Json& results) {
  std::string device;
  Table table = {{"source", "precision", "mode", "streams", "threads", "median us", "p99 us",
                  "plain us", "compile ms", "first ms", "error", "result"}};
  for (const Json& result : results) {
    const auto text = [&](const char* key) { return result.value(key, "-"); };
    const auto figure = [&](const char* key, std::string_view format) {
      return result.contains(key) ? fmt::format(fmt::runtime(format), result[key].get<double>())
                                  : "-";
    };
    if (result.contains("device") && text("device") != device) {
      device = text("device");
      fmt::print("{} ({}), {} runs\n", device, text("device_description"),
                 figure("runs", "{:.0f}"));
    }
    table.push_back({text("source"), text("precision"), text("mode"),
                     figure("physical_streams", "{:.0f}"), figure("units", "{:.0f}"),
                     figure("median_us", "{:.1f}"), figure("p99_us", "{:.1f}"),
                     figure("plain_median_us", "{:.1f}"), figure("compile_ms", "{:.0f}"),
                     figure("first_compile_ms", "{:.0f}"), figure("relative_error", "{:.1e}"),
                     result["passed"] == true ? "ok" : "FAIL"});
  }
  print_table(table);
}

}  // namespace

Exit bench_command(const Request& request) {
  Exit exit = Exit::Done;
  Json results = Json::array();
  const auto record = [&](Json result, const Failure& outcome) {
    result["passed"] = outcome.status == Exit::Done;
    if (outcome.status != Exit::Done) {
      result["message"] = outcome.message;
      note(fmt::format("{}: {}", result.value("source", ""), outcome.message));
    }
    exit = graver(exit, outcome.status);
    results.push_back(std::move(result));
  };

  // One failure costs neither the other variants nor the other sources.
  for (const std::string& path : request.sources) {
    std::optional<Subject> subject;
    try {
      subject.emplace(path, request);
    } catch (const std::exception&) {
      record({{"source", path}}, current_failure());
      continue;
    }
    for (const Options& options : sweep(request, subject->options())) {
      Json result = {{"source", path}, {"mode", to_string(options.mode)}};
      try {
        const std::string fault = subject->measure(options, result);
        record(result, {fault.empty() ? Exit::Done : Exit::Failed, fault});
      } catch (const std::exception&) {
        record(result, current_failure());
      }
    }
  }
  if (request.json) {
    print_json({{"results", results}});
  } else {
    print_results(results);
  }
  return exit;
}

}  // namespace braid::apps
