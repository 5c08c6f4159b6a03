#include <braid/ir/error.h>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cstdio>
#include <sstream>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/source.h"
#include "cli/train/session.h"
#include "common/timing.h"

namespace braid::apps {
namespace {

Program trainable_program(Config& config) {
  const Model model = open_model(config);
  if (!model.is_compiled()) return model.program();
  refuse(
      "a saved plan cannot be trained, since its weights are folded; name the model that it was "
      "compiled from");
}

Config configure_training(const Request& request) {
  const std::filesystem::path path = request.sources.front();
  Config config = configure(path, request);
  if (!config.train)
    refuse("{}: `braid train` takes a YAML config with the key 'train'", path.string());
  TrainingConfig& train = *config.train;
  train.steps = request.steps.value_or(train.steps);
  train.sample.length = request.sample_length.value_or(train.sample.length);
  train.sample.prompt = request.prompt.value_or(train.sample.prompt);
  if (request.prompt && !request.sample_length && train.sample.length == 0)
    train.sample.length = 200;
  if (train.sample.length > 0 && !std::holds_alternative<TrainingConfig::Text>(train.data))
    refuse("only a model that is trained on text can be sampled");
  return config;
}

/// Settles `train.checkpoint`, and adds it to the record.
CheckpointClaim claim_checkpoint(Config& config, const Request& request) {
  const std::filesystem::path path = request.sources.front();
  std::filesystem::path& checkpoint = config.train->checkpoint;
  CheckpointClaim claim{
      .config = path, .is_default = checkpoint.empty(), .restarts = request.restart};
  const bool is_named = !claim.is_default || !request.checkpoint.empty();
  if (is_named && !request.output_dir.empty())
    refuse("--output-dir cannot move a checkpoint that has a name; use --checkpoint alone");
  checkpoint = checkpoint_of(config, path);
  if (!request.checkpoint.empty()) {
    claim.is_by_flag = true;
    claim.is_elsewhere = real_path(request.checkpoint) != real_path(checkpoint);
    checkpoint = request.checkpoint;
  }
  // A run that goes on does not read the weights, so they may be its checkpoint.
  config.options.files.write(FileRole::Checkpoint, checkpoint,
                             request.restart ? std::nullopt : std::optional(FileRole::Weights));
  return claim;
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
  const CheckpointClaim claim = claim_checkpoint(config, request);
  const TrainingConfig train = *config.train;
  const Ranks ranks = Ranks::join(train.rank_timeout);
  const bool reports = ranks.rank() == 0;
  // So that a job prints one JSON object, even if it fails.
  if (!reports && std::freopen("/dev/null", "w", stdout) == nullptr)
    throw RunError("cannot open /dev/null");
  if (ranks.count() > 1 && request.report_files.trace)
    refuse("--trace takes one rank, since the others would not join in the traced runs");
  if (ranks.count() == 1) announce_device(config.options);
  config.options.device = ranks.own_device(config.options.device);

  Session session(config, trainable_program(config), ranks, claim);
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
    // A step narrows its own products, so its plan may have another precision.
    report.update({{"precision", to_string(config.options.precision)},
                   {"ranks", ranks.count()},
                   {"parameters", session.census().parameters},
                   {"trained", session.census().trained},
                   {"not_trained", session.census().untrained},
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
