#pragma once

#include <braid/engine/options.h>
#include <braid/ir/program.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace braid {

/// Bytes of an instance's arena.
struct ArenaBlock {
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

/// Where one instruction of a plan runs.
struct Placement {
  std::string kernel;
  double cost_us = 0;  ///< An estimate.
  std::size_t logical_stream = 0;
  std::size_t physical_stream = 0;
  std::size_t unit = 0;
  std::vector<InstructionId> depends_on;  ///< With implied edges removed.
  std::vector<InstructionId> waits_for;   ///< Through events, on other physical streams.
  double share = 0;                       ///< The part of the device that it fills, up to 1.
  double start_us = 0;                    ///< In the simulator.
  double end_us = 0;
  std::optional<ArenaBlock> scratch;
};

/// A plan's streams, memory and predicted times, for reports.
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

  std::string costs_description;  ///< The device that the costs and predictions are for.
  bool costs_measured = false;    ///< Otherwise they come from a model.
  std::size_t costs_lacking = 0;  ///< The kernels that Options::costs has no figure for.
  double predicted_us = 0;        ///< A run in the plan's mode, in the simulator.
  double serial_us = 0;           ///< The same on one stream.
  double capacity_us = 0;         ///< The sum of each estimate times its share.
  double launch_us = 0;           ///< A run if its kernels took no time.
  double budget_us = 0;           ///< What the memory budget adds to `predicted_us`.
  std::size_t serial_arena_bytes = 0;

  /// No kernels could make a run shorter than the largest of these, on the device of the costs.
  double floor_of_bytes_us = 0;       ///< To move the weights, inputs and outputs once.
  double floor_of_arithmetic_us = 0;  ///< At the device's peak rate.
  double floor_of_launches_us = 0;    ///< The longest chain, if its kernels were empty.

  std::vector<std::optional<ArenaBlock>> blocks;  ///< One for each tensor of Plan::program().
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

  struct Parts;  ///< Opaque.

 private:
  explicit Plan(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

/// Throws InputError for a bad program or options, or a device that is not there.
[[nodiscard]] Plan compile(Program program, const Options& options = {});

/// The same kernels and weights under another mode, streams, threads, policy, memory budget and
/// priority. The rest of `options` is not read.
[[nodiscard]] Plan reschedule(const Plan& plan, const Options& options);

}  // namespace braid
