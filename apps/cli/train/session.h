#pragma once

#include <braid/engine/config.h>

#include <memory>
#include <optional>
#include <vector>

#include "cli/train/data.h"
#include "cli/train/run_record.h"
#include "common/report_files.h"

namespace braid::apps {

/// One rank's part in one `braid train`.
class Session {
 public:
  /// Goes on from the config's checkpoint if there is one, unless the claim restarts.
  Session(const Config& config, Program model, const Ranks& ranks, const CheckpointClaim& claim);

  /// Until the last step or a signal, which it returns. Either way, it saves a checkpoint.
  int train();

  [[nodiscard]] std::string sample();

  /// Of the step's plan. A trace runs on state of its own, and so takes no step of this run.
  void write_reports(const ReportFiles& files) const;

  [[nodiscard]] const training::Census& census() const { return trainer_->census(); }
  [[nodiscard]] const Plan& plan() const { return trainer_->plan(); }
  [[nodiscard]] const Progress& progress() const { return progress_; }
  [[nodiscard]] const std::vector<double>& losses() const { return losses_; }

 private:
  /// Nothing if there is no checkpoint. Throws InputError if this run could not go on from it.
  [[nodiscard]] std::optional<RunRecord::Saved> load_checkpoint();
  /// Empty if there is no checkpoint.
  [[nodiscard]] training::Snapshot resume();
  void describe_parameters() const;
  void require_agreement(const training::Snapshot& start) const;
  [[nodiscard]] Trainer::Result take_step();
  void keep_checkpoints(bool is_stopping);
  void save();
  void say(std::string_view message) const;

  const TrainingConfig config_;
  Options options_;
  const Ranks ranks_;
  const Program model_;
  std::unique_ptr<Data> data_;
  RunRecord record_;
  std::optional<Trainer> trainer_;
  Progress progress_;
  std::optional<RunRecord::Saved> latest_;  ///< On rank 0.
  bool is_save_due_ = false;
  std::vector<double> losses_;  ///< Of each step of this session.
};

}  // namespace braid::apps
