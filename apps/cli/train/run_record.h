#pragma once

#include <braid/engine/checkpoint.h>
#include <braid/engine/training_config.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace braid::apps {

struct Progress {
  std::int64_t steps = 0;
  std::int64_t examples = 0;  ///< Over all ranks. With the seed, this fixes the data to come.
};

/// A run's checkpoint file, and the facts that a run must share with it to go on from it.
class RunRecord {
 public:
  struct Saved {
    Progress progress;
    training::Snapshot snapshot;
  };

  /// Makes the folder. Throws InputError if no checkpoint could be written there.
  RunRecord(std::filesystem::path file, const TrainingConfig& config, const std::string& data);

  [[nodiscard]] const std::filesystem::path& file() const { return file_; }

  /// Nothing if there is no file. Throws InputError, with the cause, if it is of another run.
  [[nodiscard]] std::optional<Saved> load();

  void save(const Saved& saved);

  /// For a message after a failure.
  [[nodiscard]] std::string describe_last_good() const;

  /// Equal for ranks that can train together.
  [[nodiscard]] std::string describe_facts() const;

 private:
  std::filesystem::path file_;
  Checkpoint::Notes facts_;
  std::optional<std::int64_t> saved_steps_;
};

}  // namespace braid::apps
