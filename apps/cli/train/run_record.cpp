#include "cli/train/run_record.h"

#include <braid/engine/printable.h>
#include <braid/ir/error.h>
#include <braid/ir/operators/opcodes.h>

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <set>
#include <utility>

#include "cli/named_files.h"

namespace braid::apps {
namespace {

std::int64_t read_count(Checkpoint& checkpoint, const std::string& key) {
  const std::string& text = checkpoint.notes[key];
  std::int64_t count = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  if (count >= 0 && count <= INT64_MAX / 4 && end == text.data() + text.size()) return count;
  refuse("its count of {} is '{}'", key, text);
}

std::filesystem::path folder_of(const std::filesystem::path& file) {
  return real_path(absolute(file).parent_path());
}

/// Relative, so that a project can be moved or copied whole. A link to a config is a config of its
/// own, since the paths in it are taken from the link's folder.
std::string path_from(const std::filesystem::path& checkpoint,
                      const std::filesystem::path& config) {
  const std::filesystem::path whole = folder_of(config) / config.filename();
  return printable(whole.lexically_relative(folder_of(checkpoint)).string());
}

/// Tells apart models with the same parameters. Copies come and go with the batch size.
std::string operators_of(const Program& model) {
  std::set<std::string_view> opcodes;
  for (const Instruction& instruction : model.instructions)
    opcodes.insert(to_string(instruction.opcode));
  opcodes.erase(to_string(op::copy));
  return fmt::format("{}", fmt::join(opcodes, " "));
}

}  // namespace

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

RunRecord::RunRecord(const TrainingConfig& config, const Program& model, const std::string& data,
                     CheckpointClaim claim)
    : file_(config.checkpoint), claim_(std::move(claim)) {
  constexpr std::array optimisers = {"sgd", "adam", "adamw"};
  constexpr std::array losses = {"cross_entropy", "squared_error", "none"};
  facts_ = {{"accumulation", std::to_string(config.settings.accumulation)},
            {"data", data},
            {"loss", losses.at(static_cast<std::size_t>(config.loss))},
            {"optimiser", optimisers.at(static_cast<std::size_t>(config.settings.optimiser))},
            {"seed", std::to_string(config.settings.seed)}};
  owner_ = {{"config", path_from(file_, claim_.config)}, {"operators", operators_of(model)}};
  if (!claim_.is_elsewhere) saved_owner_ = owner_;

  prepare_to_write(file_);
  was_absent_ = !exists(file_);
}

std::optional<RunRecord::Saved> RunRecord::load() {
  if (!exists(file_)) return std::nullopt;
  Checkpoint checkpoint = read_checkpoint(file_);
  require_not_anothers(checkpoint.notes);
  for (const auto& [key, ours] : facts_) {
    if (const std::string& theirs = checkpoint.notes[key]; theirs != ours)
      refuse("its {} is '{}', but this run's is '{}'", key, theirs, ours);
  }
  Saved saved{{read_count(checkpoint, "steps"), read_count(checkpoint, "examples")},
              std::move(checkpoint.tensors)};
  if (!saved.snapshot.contains("runs")) refuse("it lacks the optimiser's state");
  if (claim_.restarts) return saved;

  saved_steps_ = saved.progress.steps;
  for (const auto& [key, ours] : owner_) {
    if (checkpoint.notes.contains(key)) saved_owner_.emplace(key, checkpoint.notes[key]);
  }
  return saved;
}

void RunRecord::require_not_anothers(const Checkpoint::Notes& theirs) const {
  if (!theirs.contains("config") || theirs.at("config") == owner_.at("config")) return;
  // If that config is gone, it may have been moved or renamed to this one.
  const std::filesystem::path config = (folder_of(file_) / theirs.at("config")).lexically_normal();
  std::error_code unknown;
  const bool is_there = exists(config, unknown);
  const bool may_share = claim_.is_by_flag || (!claim_.is_default && !claim_.restarts);
  if (is_there && !may_share) refuse("it is the checkpoint of {}", config.string());
  if ((is_there || !claim_.is_by_flag) && theirs.contains("operators") &&
      theirs.at("operators") != owner_.at("operators"))
    refuse("it is the checkpoint of another model, from {}", config.string());
}

bool RunRecord::may_replace() const {
  if (claim_.is_by_flag || !exists(file_)) return true;
  try {
    const Checkpoint::Notes theirs = read_checkpoint(file_).notes;
    if (!theirs.contains("config")) return !claim_.is_default;
    return theirs.at("config") == owner_.at("config");
  } catch (const InputError&) {
    return false;
  }
}

std::string RunRecord::describe_refusal(std::string_view cause) const {
  return fmt::format(
      "cannot {} {}: {}; give another --checkpoint, or {}--restart to replace this one",
      claim_.restarts ? "replace" : "go on from", file_.string(), cause,
      may_replace() ? "" : fmt::format("--checkpoint {} ", file_.string()));
}

void RunRecord::save(const Saved& saved) {
  if (std::exchange(was_absent_, false) && !may_replace()) {
    throw RunError(fmt::format("another run has written {} meanwhile; give another --checkpoint",
                               file_.string()));
  }
  const Progress& progress = saved.progress;
  Checkpoint checkpoint{saved.snapshot, facts_};
  checkpoint.notes.insert(saved_owner_.begin(), saved_owner_.end());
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
