#pragma once

// The passes ask a device what it can run. Its answers are kept in a costs file, so that the same
// kernels can be made without it.

#include <braid/engine/formats/costs_file.h>
#include <braid/ir/passes/target.h>

#include <set>
#include <string>
#include <string_view>
#include <utility>

namespace braid {

/// Adds to `accepted` a digest of each question that `target` says yes to.
class RecordingTarget final : public passes::Target {
 public:
  RecordingTarget(const passes::Target& target, std::set<std::string>& accepted)
      : target_(target), accepted_(accepted) {}

  [[nodiscard]] bool is_gpu() const override { return target_.is_gpu(); }
  [[nodiscard]] int cores() const override;
  [[nodiscard]] bool runs_compound(const Instruction& instruction) const override;
  [[nodiscard]] bool takes_layout(const Instruction& product) const override;

 private:
  const passes::Target& target_;
  std::set<std::string>& accepted_;
};

/// Answers from such a record. What it is given must outlive it.
class SavedTarget final : public passes::Target {
 public:
  /// `runner` is the device that will run the plan.
  SavedTarget(const scheduler::DeviceInfo& device, const passes::Target& runner)
      : is_gpu_(!device.is_host), threads_(device.default_threads), runner_(runner) {}

  /// A program that `has_changed` asks new questions. So what differs from a saved kernel only in
  /// its attributes is then taken to have a kernel too.
  void add(const SavedProgram& saved, bool has_changed);

  [[nodiscard]] bool is_gpu() const override { return is_gpu_; }
  [[nodiscard]] int cores() const override;
  [[nodiscard]] bool runs_compound(const Instruction& instruction) const override;
  [[nodiscard]] bool takes_layout(const Instruction& product) const override;

 private:
  bool is_gpu_;
  int threads_;
  const passes::Target& runner_;
  std::set<std::string_view> accepted_;
  std::set<std::pair<std::string_view, bool>> kernels_;
};

}  // namespace braid
