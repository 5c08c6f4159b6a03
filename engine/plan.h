#pragma once

#include <braid/engine/options.h>
#include <braid/ir/program.h>

#include <memory>
#include <string>
#include <vector>

namespace braid {

/// Where one instruction of a plan runs.
struct Placement {
  std::string kernel;
  double cost_us = 0;  ///< An estimate.
  std::size_t logical_stream = 0;
  std::size_t physical_stream = 0;
  std::size_t unit = 0;
  std::vector<InstructionId> depends_on;  ///< With implied edges removed.
  std::vector<InstructionId> waits_for;   ///< Through events, on other physical streams.
};

struct PlanSummary {
  std::string device_description;
  std::size_t logical_streams = 0;
  std::size_t physical_streams = 0;
  std::size_t units = 0;
  std::size_t events = 0;
  std::size_t waits = 0;
  std::size_t arena_bytes = 0;
  std::size_t weight_bytes = 0;
  std::size_t buffer_bytes = 0;  ///< An instance's inputs, outputs and state.
  double operations = 0;
  double bytes_moved = 0;             ///< If each instruction moves each operand once.
  double total_work_us = 0;           ///< The sum of all estimates.
  double critical_path_us = 0;        ///< The longest chain of them.
  std::vector<Placement> placements;  ///< One for each instruction of Plan::program().
};

/// A program, scheduled for a device and proved free of races, with its weights on that device.
/// It is immutable: copies are cheap, and any thread may use one. An Instance runs it.
class Plan {
 public:
  /// The program as it will run, after folding and fusion.
  [[nodiscard]] const Program& program() const;

  /// The options with every "auto" and default resolved.
  [[nodiscard]] const Options& options() const;

  [[nodiscard]] PlanSummary summary() const;

 private:
  friend class Instance;
  friend Plan compile(Program program, const Options& options);
  struct Parts;

  explicit Plan(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

/// Throws InputError for a bad program or options, or a device that is not there.
[[nodiscard]] Plan compile(Program program, const Options& options = {});

}  // namespace braid
