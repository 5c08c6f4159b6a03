#include <braid/ir/error.h>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cstdio>
#include <sstream>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/output_files.h"
#include "cli/source.h"
#include "cli/train/session.h"
#include "common/timing.h"

namespace braid::apps {
namespace {

/// Guards all that a run reads but `--weights`, which may be its own checkpoint.
void refuse_to_replace_inputs(const Request& request, const Config& config, const Model& model) {
  const TrainingConfig& train = *config.train;
  std::vector<std::filesystem::path> files = model.files();
  files.insert(files.end(), {request.sources.front(), config.options.costs});
  files.insert(files.end(), request.policy_libraries.begin(), request.policy_libraries.end());
  if (const auto* text = std::get_if<TrainingConfig::Text>(&train.data))
    files.push_back(text->file);
  if (const auto* tensors = std::get_if<TrainingConfig::Tensors>(&train.data)) {
    for (const auto& [name, file] : tensors->files) files.push_back(file);
  }
  for (const std::filesystem::path& file : files) {
    refuse_to_replace(file, request);
    refuse_to_replace(file, train.checkpoint, "the checkpoint");
  }
}

Program trainable_program(Config& config, const Request& request) {
  const Model model = open_model(config, request);
  refuse_to_replace_inputs(request, config, model);
  if (!model.is_compiled()) return model.program();
  throw InputError(
      "a saved plan cannot be trained, since its weights are folded; name the model that it was "
      "compiled from");
}

Config configure_training(const Request& request) {
  const std::filesystem::path path = request.sources.front();
  Config config = configure(path, request);
  if (!config.train) {
    throw InputError(
        fmt::format("{}: `braid train` takes a YAML config with the key 'train'", path.string()));
  }
  TrainingConfig& train = *config.train;
  train.steps = request.steps.value_or(train.steps);
  train.sample.length = request.sample_length.value_or(train.sample.length);
  train.sample.prompt = request.prompt.value_or(train.sample.prompt);
  if (train.sample.prompt.empty()) throw InputError("--prompt must not be empty");
  if (request.prompt && !request.sample_length && train.sample.length == 0)
    train.sample.length = 200;
  if (train.sample.length > 0 && !std::holds_alternative<TrainingConfig::Text>(train.data))
    throw InputError("only a model that is trained on text can be sampled");
  if (!request.checkpoint.empty()) train.checkpoint = request.checkpoint;
  if (train.checkpoint.empty()) {
    train.checkpoint =
        or_default_folder(config.output_dir) / path.filename().replace_extension(".safetensors");
  }
  refuse_to_replace(train.checkpoint, request);
  return config;
}

void print_outcome(const Session& session, double seconds,
                   const std::filesystem::path& checkpoint) {
  const std::vector<double>& losses = session.losses();
  print_table({{"steps", "first loss", "last loss", "seconds", "checkpoint"},
               {std::to_string(session.progress().steps),
                losses.empty() ? "-" : fmt::format("{:.4f}", losses.front()),
                losses.empty() ? "-" : fmt::format("{:.4f}", losses.back()),
                fmt::format("{:.1f}", seconds), checkpoint.string()}});
}

void print_sample(const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) fmt::print("{}\n", printable(line));
}

}  // namespace

Exit train_command(const Request& request) {
  Config config = configure_training(request);
  const TrainingConfig train = *config.train;
  const Ranks ranks = Ranks::join(train.rank_timeout);
  const bool reports = ranks.rank() == 0;
  // So that a job prints one JSON object, even if it fails.
  if (!reports && std::freopen("/dev/null", "w", stdout) == nullptr)
    throw RunError("cannot open /dev/null");
  if (ranks.count() > 1 && request.report_files.trace)
    throw InputError("--trace takes one rank, since the others would not join in the traced runs");
  if (ranks.count() == 1) announce_device(config.options.device);
  config.options.device = ranks.own_device(config.options.device);

  Session session(config, trainable_program(config, request), ranks, request.restart);
  if (reports) session.write_reports(request.report_files);
  const std::int64_t first_step = session.progress().steps;
  const Stopwatch stopwatch;
  const int signal = session.train();
  const double seconds = stopwatch.milliseconds() / 1000;
  // As a shell reports a signal.
  const Exit status = signal == 0 ? Exit::Done : static_cast<Exit>(128 + signal);
  if (!reports) return status;

  if (signal != 0) note("stopped by a signal; the same command goes on from the checkpoint");
  if (session.losses().empty())
    note("no step is left; --steps N trains further, and --restart anew");
  const bool samples = signal == 0 && train.sample.length > 0;
  const std::string sample = samples ? session.sample() : "";
  if (request.json) {
    Json report = describe_plan(session.plan());
    report.update({{"ranks", ranks.count()},
                   {"parameters", session.parameter_count()},
                   {"first_step", first_step},
                   {"steps", session.progress().steps},
                   {"interrupted", signal != 0},
                   {"seconds", seconds},
                   {"checkpoint", train.checkpoint.string()},
                   {"losses", session.losses()}});
    if (samples) report["sample"] = sample;
    print_json(report);
    return status;
  }
  print_outcome(session, seconds, train.checkpoint);
  if (samples) print_sample('\n' + sample);
  return status;
}

}  // namespace braid::apps
