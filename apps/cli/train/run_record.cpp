#include "cli/train/run_record.h"

#include <braid/ir/error.h>

#include <fmt/core.h>

#include <array>
#include <charconv>

#include "cli/output_files.h"

namespace braid::apps {
namespace {

std::int64_t read_count(Checkpoint& checkpoint, const std::string& key) {
  const std::string& text = checkpoint.notes[key];
  std::int64_t count = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  if (count >= 0 && count <= INT64_MAX / 4 && end == text.data() + text.size()) return count;
  throw InputError(fmt::format("its count of {} is '{}'", key, text));
}

}  // namespace

RunRecord::RunRecord(std::filesystem::path file, const TrainingConfig& config,
                     const std::string& data)
    : file_(std::move(file)) {
  constexpr std::array optimisers = {"sgd", "adam", "adamw"};
  constexpr std::array losses = {"cross_entropy", "squared_error", "none"};
  facts_ = {{"accumulation", std::to_string(config.settings.accumulation)},
            {"data", data},
            {"loss", losses.at(static_cast<std::size_t>(config.loss))},
            {"optimiser", optimisers.at(static_cast<std::size_t>(config.settings.optimiser))},
            {"seed", std::to_string(config.settings.seed)}};

  prepare_to_write(file_);
}

std::optional<RunRecord::Saved> RunRecord::load() {
  if (!exists(file_)) return std::nullopt;
  Checkpoint checkpoint = read_checkpoint(file_);
  for (const auto& [key, ours] : facts_) {
    if (const std::string& theirs = checkpoint.notes[key]; theirs != ours)
      throw InputError(fmt::format("its {} is '{}', but this run's is '{}'", key, theirs, ours));
  }
  Saved saved{{read_count(checkpoint, "steps"), read_count(checkpoint, "examples")},
              std::move(checkpoint.tensors)};
  if (!saved.snapshot.contains("runs")) throw InputError("it lacks the optimiser's state");
  saved_steps_ = saved.progress.steps;
  return saved;
}

void RunRecord::save(const Saved& saved) {
  const Progress& progress = saved.progress;
  Checkpoint checkpoint{saved.snapshot, facts_};
  checkpoint.notes["steps"] = std::to_string(progress.steps);
  checkpoint.notes["examples"] = std::to_string(progress.examples);
  write_checkpoint(file_, checkpoint);
  saved_steps_ = progress.steps;
}

std::string RunRecord::describe_last_good() const {
  if (!saved_steps_) return "this run has saved no checkpoint";
  return fmt::format("{} still holds step {}", file_.string(), *saved_steps_);
}

std::string RunRecord::describe_facts() const {
  std::string text;
  for (const auto& [key, value] : facts_) text += fmt::format("{}={};", key, value);
  return text;
}

}  // namespace braid::apps
