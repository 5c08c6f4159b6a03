#include <braid/ir/error.h>

#include <CLI/CLI.hpp>
#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <list>
#include <span>

#include "cli/commands.h"
#include "cli/json.h"
#include "common/timing.h"

namespace braid::apps {
namespace {

/// The library stays loaded for good.
void load_policies(const std::filesystem::path& path, Policies& policies) {
  // A bare name would be looked for among the system's libraries.
  void* library = dlopen(absolute(path).c_str(), RTLD_NOW);
  if (library == nullptr) refuse("--policy-library: {}", dlerror());
  auto* add = reinterpret_cast<void (*)(Policies&)>(dlsym(library, "braid_add_policies"));
  if (add == nullptr)
    refuse(R"({} has no `extern "C" void braid_add_policies(braid::Policies&)`)", path.string());
  add(policies);
}

using settings::Form;

/// The flags that take a list in this command, and one value in others.
enum class Lists : std::uint8_t { None, Sizes, Sweeps };

/// NAME=N, or with `several` NAME=N,N,... as one NAME=N each.
std::vector<std::string> split_sizes(const std::string& text, bool several) {
  const std::size_t equals = text.rfind('=');
  if (!several || equals == std::string::npos) return {text};
  std::vector<std::string> sizes(1, text.substr(0, equals + 1));
  for (const char c : text.substr(equals + 1)) {
    if (c == ',') sizes.push_back(text.substr(0, equals + 1));
    if (c != ',') sizes.back() += c;
  }
  return sizes;
}

void take_setting(const settings::Row& row, const std::string& flag, const std::string& text,
                  Lists lists, std::vector<std::string>& values) {
  const bool is_size = row.field.form == Form::Sizes;
  const bool is_named = is_size || row.field.form == Form::Pairs;
  const auto name_of = [](const std::string& size) { return size.substr(0, size.rfind('=')); };
  if (is_named && std::ranges::count(values, name_of(text), name_of) > 0)
    refuse("{} gives '{}' twice", flag, name_of(text));
  for (std::string& value : split_sizes(text, is_size && lists == Lists::Sizes)) {
    row.check({flag, value});
    values.push_back(std::move(value));
  }
}

/// Declares a command's flags, which fill in a Request as they are parsed.
class Subcommand {
 public:
  Subcommand(CLI::App& app, Request& request, const std::string& name, const std::string& summary)
      : command_(*app.add_subcommand(name, summary)), request_(request) {
    command_.add_flag("--json", request.json, "Print one JSON object");
  }

  void flag(const std::string& name, bool& value, const std::string& help) {
    command_.add_flag(name, value, help);
  }

  CLI::Option* option(const std::string& name, const std::string& value, const std::string& help,
                      const std::function<void(const std::string&)>& take) {
    const auto take_each = [name, take](const CLI::results_t& values) {
      // As from a shell's variable that is not set. It would otherwise count as not given.
      if (std::ranges::count(values, "") > 0) refuse("{} must not be empty", name);
      std::ranges::for_each(values, take);
      return true;
    };
    return command_.add_option(name, take_each, help)->type_name(value);
  }

  CLI::Option* sources(const std::string& name, const std::string& help, bool several) {
    return command_.add_option(name, request_.sources, help)
        ->required()
        ->type_name("")
        ->expected(1, several ? -1 : 1)
        ->allow_extra_args(several);
  }

  void inputs(
      const char* help = "A .npy, .safetensors or .pb file; random inputs if there is none") {
    option("--input", "NAME=FILE", help, [this](const auto& text) {
      request_.inputs.push_back(text);
    })->take_all();
  }

  template <class Target>
  CLI::Option* text(const std::string& name, const std::string& value, Target& target,
                    const std::string& help) {
    return option(name, value, help, [&target](const auto& given) { target = given; });
  }

  /// Decimal only: CLI11's own conversion reads 010 as octal.
  template <class Target, class Number>
  void number(const std::string& name, Target& target, Number lowest, Number highest,
              const std::string& help) {
    constexpr bool is_whole = std::is_integral_v<Number>;
    option(name, is_whole ? "N" : "X", help, [=, &target](std::string_view given) {
      Number value{};
      const auto [end, error] = std::from_chars(given.begin(), given.end(), value);
      if (error != std::errc{} || end != given.end() || !(value >= lowest && value <= highest))
        refuse("{} takes a {}number from {} to {}, not '{}'", name, is_whole ? "whole " : "",
               lowest, highest, given);
      target = value;
    });
  }

  void reports() {
    text("--html", "FILE", request_.report_files.html, html_help);
    text("--dot", "FILE", request_.report_files.dot, "Write the graph for Graphviz");
    text("--trace", "FILE", request_.report_files.trace, trace_help);
  }

  void tolerance() {
    number("--tolerance", request_.tolerance, 0.0, 1e6,
           "The largest relative L2 error that passes");
  }

  void settings(Lists lists = Lists::None) {
    for (const settings::Row& row : settings::table()) {
      std::string name(row.flag.empty() ? row.key : row.flag);
      std::ranges::replace(name, '_', '-');
      if (row.field.form == Form::Switch) {
        toggle(row, name);
      } else {
        setting(row, name, lists);
      }
    }
    option("--policy-library", "FILE", "A shared library with policies of your own",
           [this](const auto& text) {
             load_policies(request_.policy_libraries.emplace_back(text), request_.custom_policies);
           })
        ->take_all();
  }

 private:
  std::vector<std::string>& values_of(const settings::Row& row) {
    return request_.settings[std::string(row.key)];
  }

  /// --NAME and --no-NAME. The last one holds.
  void toggle(const settings::Row& row, const std::string& name) {
    const auto take = [this, &row](std::int64_t sum) {
      values_of(row) = {sum > 0 ? "true" : "false"};
    };
    command_.add_flag_function(fmt::format("--{0},!--no-{0}", name), take, std::string(row.help))
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
        ->check(
            CLI::IsMember({"true", "false", "yes", "no", "on", "off", "1", "0"}, CLI::ignore_case)
                .description(""));
  }

  /// --NAME VALUE, and --no-NAME if the setting may be absent.
  void setting(const settings::Row& row, const std::string& name, Lists lists) {
    const Form form = row.field.form;
    const std::string flag = "--" + name;
    const bool is_list = form == Form::Names || (lists == Lists::Sweeps && !row.sweep_key.empty());
    std::string value = form == Form::Number ? "N" : form == Form::Path ? "FILE" : "NAME";
    if (form == Form::Sizes) value += "=N";
    if (form == Form::Pairs) value = "INPUT=OUTPUT";
    if (is_list || (form == Form::Sizes && lists == Lists::Sizes)) value += ",...";
    CLI::Option* added =
        option(flag, value, std::string(row.help), [this, &row, flag, lists](const auto& text) {
          take_setting(row, flag, text, lists, values_of(row));
        });
    if (is_list) added->delimiter(',');
    if (is_list || form == Form::Sizes || form == Form::Pairs) added->take_all();
    if (!row.field.is_optional) return;
    command_
        .add_flag_callback(
            "--no-" + name, [this, &row] { values_of(row) = {""}; },
            fmt::format("Undo a config's '{}'", row.key))
        ->excludes(added);
  }

  CLI::App& command_;
  Request& request_;
};

constexpr const char* source_help =
    "An ONNX model, text program, plan, YAML config or test-data folder";

void declare_run(Subcommand& run, Request& request) {
  run.sources("SOURCE", source_help, false);
  run.inputs();
  run.text("--output-dir", "DIR", request.output_dir, "Where the outputs go (out)");
  run.text("--trace", "FILE", request.report_files.trace, trace_help);
  run.settings();
}

void declare_generate(Subcommand& generate, Request& request) {
  GenerationSettings& asked = request.generation;
  generate.sources("SOURCE", "An exported decoder's folder or ONNX file, or a YAML config", false);
  generate.text("--tokens", "N,...", request.tokens, "The prompt");
  generate.number("--max-new-tokens", asked.max_new_tokens, 0, INT32_MAX, "The most to give (64)");
  generate.number("--temperature", asked.temperature, 0.0, 1e6,
                  "Draw tokens at random; 0 takes the likeliest (0)");
  generate.number("--top-k", asked.top_k, 0, INT32_MAX, "Draw only from so many of the likeliest");
  generate.number("--top-p", asked.top_p, 0.0, 1.0,
                  "Draw only from the likeliest that have this much probability");
  generate.text("--stop-tokens", "N,...", request.stop_tokens,
                "End after one of these, or none (the model's own)");
  generate.inputs("An encoder's input: a .npy, .safetensors or .pb file");
  generate.settings();
}

void declare_compile(Subcommand& compile, Request& request) {
  compile.sources("SOURCE", source_help, false);
  compile.text("-o,--output", "PLAN", request.plan_file, "The file to write")->required();
  compile.inputs();
  compile.settings(Lists::Sizes);
}

void declare_verify(Subcommand& verify, Request& /*request*/) {
  verify.sources("PLAN", "A file from `compile`, perhaps edited", false);
}

void declare_check(Subcommand& check, Request& /*request*/) {
  check.sources("DIR", "A folder with model.onnx and test_data_set_N", true);
  check.tolerance();
  check.settings();
}

void declare_bench(Subcommand& bench, Request& request) {
  bench.sources("SOURCE", source_help, true);
  bench.inputs();
  bench.number("--runs", request.runs, 1, most_runs, "Timed runs (100 on a GPU, 20 on the CPU)");
  bench.number("--rounds", request.rounds, 1, 1000,
               "Time the combinations in turn this often, and give the noise");
  bench.text("--output-dir", "DIR", request.output_dir,
             "Write bench.json and the chart bench.svg there");
  bench.text("--save-costs", "FILE", request.save_costs,
             "Measure the kernels, and add their costs to this file");
  bench.tolerance();
  bench.settings(Lists::Sweeps);
}

void declare_explain(Subcommand& explain, Request& request) {
  explain.sources("SOURCE", source_help, false);
  explain.inputs();
  explain.flag("--all", request.all, "List every instruction");
  explain.flag("--measure", request.measure, "Run it too, and give the measured time");
  explain.text("--instruction", "NAME", request.instruction,
               "Say what this one waits for, and why; or give its number");
  explain.reports();
  explain.settings();
}

void declare_train(Subcommand& train, Request& request) {
  train.sources("CONFIG", "A YAML config with the key 'train'", false);
  train.number("--steps", request.steps, 1, INT32_MAX, "The step at which the run ends");
  train.text("--checkpoint", "FILE", request.checkpoint,
             "Where the run is saved (out/CONFIG.safetensors)");
  train.text("--output-dir", "DIR", request.output_dir,
             "The folder of a checkpoint that has no name (out)");
  train.flag("--restart", request.restart, "Start at step 0, and replace the checkpoint");
  train.number("--sample", request.sample_length, 0, 1 << 20, "Bytes of text to draw at the end");
  train.text("--prompt", "TEXT", request.prompt, "What the sample goes on from");
  train.reports();
  train.settings();
}

void declare_info(Subcommand& info, Request& /*request*/) {
  info.sources("SOURCE", source_help, false)->required(false);
}

struct Verb {
  const char* name;
  const char* summary;
  void (*declare)(Subcommand&, Request&);
  Exit (*perform)(const Request&);
};

constexpr std::array<Verb, 9> verbs = {{
    {"run", "Run a model and write its outputs as .npy files", declare_run, run_command},
    {"generate", "Generate tokens with an exported decoder", declare_generate, generate_command},
    {"compile", "Save a model's plan, with its weights beside it", declare_compile,
     compile_command},
    {"verify", "Prove a saved plan free of races and deadlocks", declare_verify, verify_command},
    {"check", "Compare results with those in ONNX test-data folders", declare_check, check_command},
    {"bench", "Time models, and check the results that were timed", declare_bench, bench_command},
    {"explain", "Say what limits a model, and show its schedule", declare_explain, explain_command},
    {"train", "Train a model, or go on from its checkpoint", declare_train, train_command},
    {"info", "List a model's inputs and outputs, or the devices and the ONNX operators",
     declare_info, info_command},
}};

Exit dispatch(int argc, char** argv) {
  Request request;
  CLI::App app("Runs a program or a model on many streams, with the results of a serial run.",
               "braid");
  app.set_version_flag("--version", "braid " BRAID_VERSION);
  app.require_subcommand(0, 1);

  std::list<Subcommand> commands;  // The flags' callbacks refer to them.
  for (const Verb& verb : verbs) {
    verb.declare(commands.emplace_back(app, request, verb.name, verb.summary), request);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request_for_help) {
    app.exit(request_for_help);
    return Exit::Done;
  } catch (const CLI::ParseError& error) {
    refuse("{}; see --help", error.what());
  }
  for (const Verb& verb : verbs) {
    if (app.got_subcommand(verb.name)) return verb.perform(request);
  }
  refuse(
      "give a command: run, generate, compile, verify, check, bench, explain, train or info; see "
      "--help");
}

}  // namespace
}  // namespace braid::apps

int main(int argc, char** argv) {
  using namespace braid::apps;
  // Looked for here, so that even a command line that does not parse gets its JSON object.
  const bool json = std::ranges::count(std::span(argv, argc), std::string_view("--json")) > 0;
  return guard_main([&] { return dispatch(argc, argv); }, json ? print_json_error : nullptr);
}
