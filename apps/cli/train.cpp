#include <braid/engine/report.h>
#include <braid/ir/training/losses.h>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <array>
#include <cstdio>
#include <map>
#include <numeric>

#include "cli/json.h"
#include "cli/source.h"
#include "cli/train/data.h"
#include "cli/train/hashes.h"
#include "cli/train/run_record.h"
#include "cli/train/stop_request.h"
#include "cli/train/text_model.h"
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
  train.settings.seed = config.options.seed.value_or(train.settings.seed);
  train.steps = request.steps.value_or(train.steps);
  train.sample.length = request.sample_length.value_or(train.sample.length);
  train.sample.prompt = request.prompt.value_or(train.sample.prompt);
  if (request.prompt && !request.sample_length && train.sample.length == 0)
    train.sample.length = 200;
  if (train.sample.length > 0 && !std::holds_alternative<TrainingConfig::Text>(train.data))
    refuse("only a model that is trained on text can be sampled");
  return config;
}

const Tensor& trained_output(const Program& model, const TrainingConfig& config) {
  for (const TensorId id : model.outputs) {
    if (model.tensors[id].name == config.output) return model.tensors[id];
  }
  return model.tensors[model.outputs.front()];
}

Program logits_of(const Program& model, const TrainingConfig& config) {
  return training::with_logits(training::only_outputs(model, {trained_output(model, config).name}));
}

std::int64_t classes_of(const Program& model, const TrainingConfig& config) {
  return config.loss == Loss::CrossEntropy ? trained_output(model, config).type.shape.back() : 0;
}

/// In a long list, names that differ only in their numbers are given once, as a pattern.
std::string list_names(const std::vector<std::string>& names) {
  constexpr std::size_t most_in_full = 20;
  if (names.size() <= most_in_full) return fmt::format("{}", fmt::join(names, ", "));
  std::map<std::string, std::vector<std::string_view>> groups;
  for (const std::string& name : names) {
    std::string pattern;
    for (const char letter : name) {
      const bool is_digit = letter >= '0' && letter <= '9';
      if (!is_digit || !pattern.ends_with('*')) pattern += is_digit ? '*' : letter;
    }
    groups[pattern].emplace_back(name);
  }
  std::vector<std::string> parts;
  parts.reserve(groups.size());
  for (const auto& [pattern, group] : groups)
    parts.push_back(group.size() == 1 ? std::string(group[0])
                                      : fmt::format("{} ({})", pattern, group.size()));
  return fmt::format("{}", fmt::join(parts, ", "));
}

/// One rank's part in one `braid train`.
class Session {
 public:
  /// Goes on from the config's checkpoint if there is one, unless the claim restarts.
  Session(const Config& config, Program model, const Ranks& ranks, const CheckpointClaim& claim)
      : config_(*config.train),
        options_(config.options),
        ranks_(ranks),
        model_(std::move(model)),
        forward_(with_loss(model_, config_.loss, config_.output)),
        data_(open_data(config_, forward_, classes_of(model_, config_))),
        record_(config_, model_, data_.identity, claim) {
    // The stream that waits for the other ranks needs no core.
    if (ranks_.count() > 1 && options_.device == "cpu" && options_.streams == 0) {
      options_.streams = compile({}, {.device = "cpu"}).options().streams + 1;
    }
    training::Snapshot start;
    if (claim.restarts) {
      // A checkpoint of unknown origin is this run's if the run could have gone on from it.
      if (!record_.may_replace()) static_cast<void>(load_checkpoint());
    } else if (std::optional<RunRecord::Saved> saved = load_checkpoint()) {
      progress_ = saved->progress;
      start = std::move(saved->snapshot);
      say(fmt::format("going on from step {} of {}", progress_.steps, config_.checkpoint.string()));
    }
    if (!config.weights.empty()) {
      if (start.empty()) {
        start = read_weights_for(model_, config.weights, [this](auto message) { say(message); });
      } else {
        say(fmt::format(
            "{} is not used, since the checkpoint exists; --restart starts anew from it",
            config.weights.string()));
      }
    }
    require_agreement(start);
    if (progress_.steps == 0 && config_.loss == Loss::CrossEntropy) {
      const Program logits = logits_of(model_, config_);
      training::require_classes_last(logits);
      if (std::holds_alternative<TrainingConfig::Text>(config_.data))
        require_causal(logits, options_.device, data_.batch_at(0));
    }

    const bool reduces = ranks_.count() > 1 || config_.all_reduce;
    trainer_.emplace(forward_, config_.settings, options_, start,
                     reduces ? std::optional(ranks_) : std::nullopt);
    say(fmt::format("training on {}, in the mode {}, with {} rank{} and {} examples a step",
                    options_.device, to_string(trainer_->plan().options().mode), ranks_.count(),
                    ranks_.count() == 1 ? "" : "s",
                    ranks_.count() * data_.batch_size * config_.settings.accumulation));
    describe_parameters();
  }

  /// Of the step's plan. A trace runs on state of its own, and so takes no step of this run.
  void write_reports(const ReportFiles& files) const {
    if (!files.html && !files.dot && !files.trace) return;
    const Plan& plan = trainer_->plan();
    // The learning rate is left at zero, so the many runs on one batch cannot diverge.
    files.write(Report(plan, files.trace ? trace(plan, data_.batch_at(0)) : Measurement{}));
  }

  /// Until the last step or a signal, which it returns. Either way, it saves a checkpoint.
  int train() {
    constexpr double report_interval_ms = 1000;
    const StopRequest stop;
    Stopwatch since_report;
    std::size_t reported = 0;
    while (progress_.steps < config_.steps) {
      const std::int64_t step = progress_.steps + 1;
      // Signals reach ranks at different times, but all must stop after the same step.
      std::array<double, 1> stoppers{};
      Trainer::Result result;
      try {
        result = take_step();
        stoppers[0] = stop.signal() != 0 ? 1 : 0;
        ranks_.sum(stoppers);
        keep_checkpoints(stoppers[0] > 0);
      } catch (const RunError& error) {
        throw RunError(fmt::format("step {}: {}{}", step, error.what(),
                                   ranks_.rank() == 0 ? "; " + record_.describe_last_good() : ""));
      }
      losses_.push_back(result.loss);

      const double elapsed_ms = since_report.milliseconds();
      if (reported == 0 || elapsed_ms >= report_interval_ms || step == config_.steps) {
        const auto count = static_cast<double>(losses_.size() - reported);
        say(fmt::format(
            "step {}/{}  loss {:.4f}{}  rate {:.2e}  {:.3g} ms a step", step, config_.steps,
            std::accumulate(losses_.begin() + reported, losses_.end(), 0.0) / count,
            result.gradient_norm ? fmt::format("  norm {:.3f}", *result.gradient_norm) : "",
            config_.learning_rate.at(step - 1, config_.steps), elapsed_ms / count));
        reported = losses_.size();
        since_report = {};
      }
      if (stoppers[0] > 0) return stop.signal() != 0 ? stop.signal() : SIGTERM;
    }
    return 0;
  }

  /// What `train` did in that time, and a sample if one is asked for.
  void print_outcome(double seconds, bool is_interrupted, bool as_json) {
    if (is_interrupted) note("stopped by a signal; the same command goes on from the checkpoint");
    if (losses_.empty()) note("no step is left; --steps N trains further, and --restart anew");
    const bool samples = !is_interrupted && config_.sample.length > 0;
    const std::string text = samples ? sample() : "";
    if (as_json) {
      const training::Census& census = trainer_->census();
      Json report = describe_plan(trainer_->plan());
      // A step narrows its own products, so its plan may have another precision.
      report.update({{"precision", to_string(options_.precision)},
                     {"ranks", ranks_.count()},
                     {"parameters", census.parameters},
                     {"trained", census.trained},
                     {"not_trained", census.untrained},
                     {"first_step", progress_.steps - std::ssize(losses_)},
                     {"steps", progress_.steps},
                     {"interrupted", is_interrupted},
                     {"seconds", seconds},
                     {"checkpoint", config_.checkpoint.string()},
                     {"losses", losses_}});
      if (samples) report["sample"] = text;
      return print_json(report);
    }
    print_table({{"steps", "first loss", "last loss", "seconds", "checkpoint"},
                 {std::to_string(progress_.steps),
                  losses_.empty() ? "-" : fmt::format("{:.4f}", losses_.front()),
                  losses_.empty() ? "-" : fmt::format("{:.4f}", losses_.back()),
                  fmt::format("{:.1f}", seconds), config_.checkpoint.string()}});
    if (samples) fmt::print("\n{}{}", printable_lines(text), text.ends_with('\n') ? "" : "\n");
  }

 private:
  std::string sample() {
    const training::Snapshot learnt = latest_ ? latest_->snapshot : trainer_->snapshot();
    Program model = logits_of(training::with_parameters(model_, learnt), config_);
    return sample_text(std::move(model), options_, config_.sample, config_.settings.seed);
  }

  void describe_parameters() const {
    const training::Census& all = trainer_->census();
    say(fmt::format("parameters to train: {}, in {} tensor{}: {}", all.parameters,
                    all.trained.size(), all.trained.size() == 1 ? "" : "s",
                    list_names(all.trained)));
    if (!all.untrained.empty()) say("not trained: " + list_names(all.untrained));
    if (!all.doubts.empty())
      say("this run goes on, but it does not train as PyTorch would: " + all.doubts[0]);
  }

  /// Nothing if there is no checkpoint. Throws InputError if this run could not go on from it.
  std::optional<RunRecord::Saved> load_checkpoint() {
    try {
      std::optional<RunRecord::Saved> saved = record_.load();
      if (!saved) return {};
      // Only for its verdict, so that a fault of the device is not blamed on the checkpoint.
      static_cast<void>(training::Step(forward_, config_.settings, saved->snapshot));
      return saved;
    } catch (const InputError& error) {
      throw InputError(record_.describe_refusal(error.what()));
    }
  }

  /// Ranks that start apart would drift further without a sign, or wait for each other in vain.
  void require_agreement(const training::Snapshot& start) const {
    if (ranks_.count() == 1) return;
    std::string facts = fmt::format(
        "{} {} {} {} {} {} {}", record_.describe_facts(), progress_.steps, progress_.examples,
        config_.steps, config_.checkpoint_every, config_.learning_rate.peak, data_.batch_size);
    for (const Tensor& tensor : model_.tensors)
      facts += std::to_string(fingerprint(tensor.value.bytes()));
    for (const auto& [name, value] : start) facts += std::to_string(fingerprint(value.bytes()));
    const auto own = static_cast<double>(fingerprint(std::as_bytes(std::span(facts))) >> 12);
    std::vector<double> all(ranks_.count(), 0);
    all[ranks_.rank()] = own;
    ranks_.sum(all);
    for (int rank = 1; rank < ranks_.count(); ++rank) {
      if (all[rank] == all[0]) continue;
      refuse(
          "the ranks 0 and {} differ in their config, data or checkpoint; all must see "
          "the same files",
          rank);
    }
  }

  Trainer::Result take_step() {
    const double rate = config_.learning_rate.at(progress_.steps, config_.steps);
    const std::int64_t runs = config_.settings.accumulation;
    Trainer::Result result;
    double sum = 0;
    for (std::int64_t run = 0; run < runs; ++run) {
      result = trainer_->step(data_.batch_at(progress_.examples + ranks_.rank() * data_.batch_size),
                              rate);
      sum += result.loss;
      progress_.examples += ranks_.count() * data_.batch_size;
    }
    ++progress_.steps;
    result.loss = sum / static_cast<double>(runs);
    return result;
  }

  /// Finite parameters may yet be so large that they give no finite loss. So a snapshot replaces
  /// the checkpoint only after a further run, unless a signal leaves no time for one.
  void keep_checkpoints(bool is_stopping) {
    const bool is_last = progress_.steps == config_.steps;
    if (is_save_due_) save();
    is_save_due_ = is_stopping || is_last || progress_.steps % config_.checkpoint_every == 0;
    if (!is_save_due_) return;
    if (ranks_.rank() == 0) latest_ = {progress_, trainer_->snapshot()};
    if (is_last && !is_stopping)
      trainer_->step(data_.batch_at(progress_.examples - data_.batch_size), 0);
    if (is_last || is_stopping) save();
  }

  void save() {
    if (ranks_.rank() == 0) record_.save(*latest_);
    // The others wait, because mpirun ends all ranks once one has left.
    std::array<double, 1> nothing{};
    ranks_.sum(nothing);
  }

  void say(std::string_view message) const {
    if (ranks_.rank() == 0) note(message);
  }

  const TrainingConfig config_;
  Options options_;
  const Ranks ranks_;
  const Program model_;
  const Program forward_;  ///< With its loss.
  const Data data_;
  RunRecord record_;
  std::optional<Trainer> trainer_;
  Progress progress_;
  std::optional<RunRecord::Saved> latest_;  ///< On rank 0.
  bool is_save_due_ = false;
  std::vector<double> losses_;  ///< Of each step of this session.
};

}  // namespace

Exit train_command(const Request& request) {
  Config config = configure_training(request);
  const CheckpointClaim claim = claim_checkpoint(config, request);
  const Ranks ranks = Ranks::join(config.train->rank_timeout);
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
  const Stopwatch stopwatch;
  const int signal = session.train();
  if (reports) session.print_outcome(stopwatch.milliseconds() / 1000, signal != 0, request.json);
  return signal == 0 ? Exit::Done : static_cast<Exit>(128 + signal);  // As a shell reports it.
}

}  // namespace braid::apps
