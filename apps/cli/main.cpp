#include <braid/ir/error.h>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <list>
#include <span>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/policy_library.h"
#include "common/timing.h"

namespace braid::apps {
namespace {

/// Decimal only: CLI11's own conversion reads 010 as octal.
template <class Number>
Number parse_number(std::string_view flag, std::string_view text, Number lowest, Number highest) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc{} && end == text.end() && value >= lowest && value <= highest)
    return value;
  throw InputError(fmt::format("{} takes a {}number from {} to {}, not '{}'", flag,
                               std::is_integral_v<Number> ? "whole " : "", lowest, highest, text));
}

int parse_count(std::string_view flag, std::string_view text, int most) {
  return text == "auto" ? 0 : parse_number(flag, text, 1, most);
}

/// NAME=N, or with `several` NAME=N,N,...
void add_dim(Request& request, const std::string& text, bool several) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos) throw InputError("--dim takes NAME=N, not '" + text + "'");
  const std::string name = text.substr(0, equals);
  std::vector<std::int64_t>& sizes = request.dim_lists[name];
  if (!sizes.empty()) throw InputError("--dim gives '" + name + "' twice");
  for (std::size_t end = equals; end != std::string::npos;) {
    const std::size_t start = end + 1;
    end = several ? text.find(',', start) : std::string::npos;
    sizes.push_back(parse_number("--dim", text.substr(start, end - start), 0, INT32_MAX));
  }
  request.dims[name] = sizes.front();
}

/// Declares a command's flags, which fill in a Request as they are parsed.
class Command {
 public:
  Command(CLI::App& app, Request& request, const std::string& name, const std::string& summary)
      : command_(*app.add_subcommand(name, summary)), request_(request) {
    command_.add_flag("--json", request.json, "Print one JSON object");
  }

  void flag(const std::string& name, bool& value, const std::string& help) {
    command_.add_flag(name, value, help);
  }

  /// --NAME and --no-NAME. The last one holds.
  void toggle(const std::string& name, std::optional<bool>& value, const std::string& help) {
    command_
        .add_flag_function(
            fmt::format("--{0},!--no-{0}", name), [&value](std::int64_t sum) { value = sum > 0; },
            help)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
        ->check(
            CLI::IsMember({"true", "false", "yes", "no", "on", "off", "1", "0"}, CLI::ignore_case)
                .description(""));
  }

  CLI::Option* option(const std::string& name, const std::string& value, const std::string& help,
                      const std::function<void(const std::string&)>& take) {
    const auto take_each = [name, take](const CLI::results_t& values) {
      // As from a shell's variable that is not set. It would otherwise count as not given.
      if (std::ranges::count(values, "") > 0) throw InputError(name + " must not be empty");
      std::ranges::for_each(values, take);
      return true;
    };
    return command_.add_option(name, take_each, help)->type_name(value);
  }

  void sources(const std::string& name, const std::string& help, bool several) {
    command_.add_option(name, request_.sources, help)
        ->required()
        ->type_name("")
        ->expected(1, several ? -1 : 1)
        ->allow_extra_args(several);
  }

  void weights() {
    option("--weights", "FILE", "A checkpoint whose parameters replace the model's",
           [this](const auto& text) { request_.weights = text; });
  }

  void inputs() {
    weights();
    option("--input", "NAME=FILE",
           "A .npy, .safetensors or .pb file; random inputs if there is none",
           [this](const auto& text) { request_.inputs.push_back(text); })
        ->take_all();
  }

  void file(const std::string& name, std::optional<std::string>& path, const std::string& help) {
    option(name, "FILE", help, [&path](const auto& text) { path = text; });
  }

  void reports() {
    file("--html", request_.report_files.html, html_help);
    file("--dot", request_.report_files.dot, "Write the graph for Graphviz");
    file("--trace", request_.report_files.trace, trace_help);
  }

  void tolerance() {
    option("--tolerance", "X", "The largest relative L2 error that passes",
           [this](const auto& text) {
             request_.tolerance = parse_number("--tolerance", text, 0.0, 1e6);
           });
  }

  /// With `sweep`, the mode, the counts and the policy may be lists.
  void settings(bool sweep) {
    Request& request = request_;
    option("--device", "D", "auto, cpu, cuda or cuda:N",
           [&](const auto& text) { request.device = text; });
    const std::string more = sweep ? ",..." : "";
    const std::array lists = {
        option("--mode", "M" + more, "auto, serial, threads or graph",
               [&](const auto& text) { request.modes.push_back(parse_mode(text)); }),
        option("--streams", "N" + more, "The most physical streams",
               [&](const auto& text) {
                 request.streams.push_back(parse_count("--streams", text, Options::most_streams));
               }),
        option("--threads", "N" + more, "The most execution units in the mode threads",
               [&](const auto& text) {
                 request.threads.push_back(parse_count("--threads", text, Options::most_threads));
               }),
        option("--policy", "P" + more, "default, serial, round_robin, greedy or matching",
               [&](const auto& text) { request.policies.push_back(text); })};
    for (CLI::Option* list : lists) {
      if (sweep) list->delimiter(',')->take_all();
    }
    option("--policy-library", "FILE", "A shared library with policies of your own",
           [&](const auto& text) {
             load_policies(request.policy_libraries.emplace_back(text), request.custom_policies);
           })
        ->take_all();
    option("--costs", "FILE", "Plan for the device and with the costs that `bench` saved",
           [&](const auto& text) { request.costs = text; });
    option("--precision", "P", "float32, tf32, float16 or bfloat16",
           [&](const auto& text) { request.precision = parse_precision(text); });
    const bool several = command_.get_name() == "compile";
    option("--dim", several ? "NAME=N,..." : "NAME=N", "A size that the model leaves open",
           [&request, several](const auto& text) { add_dim(request, text, several); })
        ->take_all();
    toggle("fuse", request.fuse, "Use the passes that fuse kernels, as by default, or do not");
    option("--skip-pass", "NAME", "Leave out one of the passes that fuse",
           [&](const auto& text) { request.skip_passes.push_back(text); })
        ->delimiter(',')
        ->take_all();
    option("--memory-budget", "BYTES", "The most for the arena; overlap is given up to fit",
           [&](const auto& text) {
             request.memory_budget =
                 parse_number<std::int64_t>("--memory-budget", text, 0, INT64_MAX);
           });
    toggle("tune", request.tune, "Choose GPU kernels by timing them, and remember the choices");
  }

 private:
  CLI::App& command_;
  Request& request_;
};

constexpr const char* source_help =
    "An ONNX model, text program, plan, YAML config or test-data folder";

void declare_run(Command& run, Request& request) {
  run.sources("SOURCE", source_help, false);
  run.inputs();
  run.option("--output-dir", "DIR", "Where the outputs go (out)",
             [&](const auto& text) { request.output_dir = text; });
  run.file("--trace", request.report_files.trace, trace_help);
  run.settings(false);
}

void declare_compile(Command& compile, Request& request) {
  compile.sources("SOURCE", source_help, false);
  compile
      .option("-o,--output", "PLAN", "The file to write",
              [&](const auto& text) { request.plan_file = text; })
      ->required();
  compile.inputs();
  compile.settings(false);
}

void declare_verify(Command& verify, Request& /*request*/) {
  verify.sources("PLAN", "A file from `compile`, perhaps edited", false);
}

void declare_check(Command& check, Request& /*request*/) {
  check.sources("DIR", "A folder with model.onnx and test_data_set_N", true);
  check.tolerance();
  check.settings(false);
}

void declare_bench(Command& bench, Request& request) {
  bench.sources("SOURCE", source_help, true);
  bench.inputs();
  bench.option("--runs", "N", "Timed runs (100 on a GPU, 20 on the CPU)", [&](const auto& text) {
    request.runs = parse_number("--runs", text, 1, most_runs);
  });
  bench.option("--rounds", "N", "Time the combinations in turn this often, and give the noise",
               [&](const auto& text) { request.rounds = parse_number("--rounds", text, 1, 1000); });
  bench.option("--output-dir", "DIR", "Write bench.json and the chart bench.svg there",
               [&](const auto& text) { request.output_dir = text; });
  bench.option("--save-costs", "FILE", "Measure the kernels, and add their costs to this file",
               [&](const auto& text) { request.save_costs = text; });
  bench.tolerance();
  bench.settings(true);
}

void declare_explain(Command& explain, Request& request) {
  explain.sources("SOURCE", source_help, false);
  explain.inputs();
  explain.flag("--all", request.all, "List every instruction");
  explain.flag("--measure", request.measure, "Run it too, and give the measured time");
  explain.option("--instruction", "NAME",
                 "Say what this one waits for, and why; or give its number",
                 [&](const auto& text) { request.instruction = text; });
  explain.reports();
  explain.settings(false);
}

void declare_train(Command& train, Request& request) {
  train.sources("CONFIG", "A YAML config with the key 'train'", false);
  train.option("--steps", "N", "The step at which the run ends", [&](const auto& text) {
    request.steps = parse_number("--steps", text, 1, INT32_MAX);
  });
  train.option("--checkpoint", "FILE", "Where the run is saved (out/CONFIG.safetensors)",
               [&](const auto& text) { request.checkpoint = text; });
  train.option("--output-dir", "DIR", "The folder of a checkpoint that has no name (out)",
               [&](const auto& text) { request.output_dir = text; });
  train.flag("--restart", request.restart, "Start at step 0, and replace the checkpoint");
  train.weights();
  train.option("--sample", "N", "Bytes of text to draw at the end", [&](const auto& text) {
    request.sample_length = parse_number("--sample", text, 0, 1 << 20);
  });
  train.option("--prompt", "TEXT", "What the sample goes on from",
               [&](const auto& text) { request.prompt = text; });
  train.reports();
  train.settings(false);
}

void declare_nothing(Command& /*command*/, Request& /*request*/) {}

struct Verb {
  const char* name;
  const char* summary;
  void (*declare)(Command&, Request&);
  Exit (*perform)(const Request&);
};

constexpr std::array<Verb, 8> verbs = {{
    {"run", "Run a model and write its outputs as .npy files", declare_run, run_command},
    {"compile", "Save a model's plan, with its weights beside it", declare_compile,
     compile_command},
    {"verify", "Prove a saved plan free of races and deadlocks", declare_verify, verify_command},
    {"check", "Compare results with those in ONNX test-data folders", declare_check, check_command},
    {"bench", "Time models, and check the results that were timed", declare_bench, bench_command},
    {"explain", "Say what limits a model, and show its schedule", declare_explain, explain_command},
    {"train", "Train a model, or go on from its checkpoint", declare_train, train_command},
    {"info", "List the version, the devices and the ONNX operators", declare_nothing, info_command},
}};

Exit dispatch(int argc, char** argv) {
  Request request;
  CLI::App app("Runs a program or a model on many streams, with the results of a serial run.",
               "braid");
  app.set_version_flag("--version", "braid " BRAID_VERSION);
  app.require_subcommand(0, 1);

  std::list<Command> commands;  // The flags' callbacks refer to them.
  for (const Verb& verb : verbs) {
    verb.declare(commands.emplace_back(app, request, verb.name, verb.summary), request);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request_for_help) {
    app.exit(request_for_help);
    return Exit::Done;
  } catch (const CLI::ParseError& error) {
    throw InputError(fmt::format("{}; see --help", error.what()));
  }
  for (const Verb& verb : verbs) {
    if (app.got_subcommand(verb.name)) return verb.perform(request);
  }
  throw InputError(
      "give a command: run, compile, verify, check, bench, explain, train or info; see --help");
}

}  // namespace
}  // namespace braid::apps

int main(int argc, char** argv) {
  using namespace braid::apps;
  // Looked for here, so that even a command line that does not parse gets its JSON object.
  const bool json = std::ranges::count(std::span(argv, argc), std::string_view("--json")) > 0;
  return guard_main([&] { return dispatch(argc, argv); }, json ? print_json_error : nullptr);
}
