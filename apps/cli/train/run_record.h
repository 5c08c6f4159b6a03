#pragma once

#include <braid/engine/checkpoint.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "cli/commands.h"

namespace braid::apps {

/// How far a run has got.
struct Progress {
  std::int64_t steps = 0;
  std::int64_t examples = 0;  ///< Over all ranks. With the seed, this fixes the data to come.
};

/// How a run came by its checkpoint's path, which decides what it may do to a file that is there.
struct CheckpointClaim {
  std::filesystem::path config;
  bool is_default = false;    ///< The config names no checkpoint, so a namesake may have taken it.
  bool is_by_flag = false;    ///< The user has named this very file.
  bool is_elsewhere = false;  ///< And it is not the config's own.
  bool restarts = false;
};

/// Settles `train.checkpoint`, and adds it to the config's record of files.
[[nodiscard]] CheckpointClaim claim_checkpoint(Config& config, const Request& request);

/// A run's checkpoint file, whose it is, and the facts that a run must share with it to go on.
class RunRecord {
 public:
  struct Saved {
    Progress progress;
    training::Snapshot snapshot;
  };

  /// Makes the folder. Throws InputError if no checkpoint could be written there.
  RunRecord(const TrainingConfig& config, const Program& model, const std::string& data,
            CheckpointClaim claim);

  /// Nothing if there is no file. Throws InputError, with the cause, if it is of another run.
  [[nodiscard]] std::optional<Saved> load();

  /// Whether there is no file, or one that is known to be the user's to replace.
  [[nodiscard]] bool may_replace() const;

  /// Throws RunError if another run has taken the path since this one started.
  void save(const Saved& saved);

  /// Why the file cannot be used, and what to do instead.
  [[nodiscard]] std::string describe_refusal(std::string_view cause) const;

  /// For a message after a failure.
  [[nodiscard]] std::string describe_last_good() const;

  /// Equal for ranks that can train together.
  [[nodiscard]] std::string describe_facts() const;

 private:
  void require_not_anothers(const Checkpoint::Notes& theirs) const;

  std::filesystem::path file_;
  CheckpointClaim claim_;
  Checkpoint::Notes facts_;
  Checkpoint::Notes owner_;  ///< The config's path from the checkpoint's folder, and its operators.
  Checkpoint::Notes saved_owner_;  ///< What `save` records: none in a file that is no config's own.
  bool was_absent_ = false;
  std::optional<std::int64_t> saved_steps_;
};

}  // namespace braid::apps
