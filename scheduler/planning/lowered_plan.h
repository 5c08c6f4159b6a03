#pragma once

#include <braid/ir/program.h>
#include <braid/scheduler/device/device.h>
#include <braid/scheduler/planning/dependencies.h>
#include <braid/scheduler/planning/logical_streams.h>
#include <braid/scheduler/planning/memory_plan.h>
#include <braid/scheduler/planning/schedule.h>
#include <braid/scheduler/planning/simulator.h>
#include <braid/scheduler/planning/weights.h>

#include <memory>
#include <optional>
#include <vector>

namespace braid::scheduler {

/// A program with its kernels and weights on a device and, once it has been scheduled, its streams
/// and memory. Planning and tuning change it freely. To be run, it must become a VerifiedPlan.
struct LoweredPlan {
  std::shared_ptr<Device> device;  ///< First, so that it outlives the kernels and weights.
  Program program;

  /// Null for a host task, and for an instruction with no element to write.
  std::vector<std::shared_ptr<const Kernel>> kernels;

  Dependencies dependencies;
  std::vector<LogicalStream> logical_streams;
  Schedule schedule;
  MemoryPlan memory;
  std::vector<Buffer> weights;  ///< For each tensor; set for constants.

  /// The device that it is planned for, which need not be the one that runs it, and what each
  /// instruction costs there.
  DeviceInfo target;
  std::vector<Cost> costs;

  [[nodiscard]] std::vector<std::size_t> scratch_bytes() const;
};

/// Finds the dependencies, kernels and costs of a valid program, and puts its weights on the
/// device. `choices` is empty, or has a KernelOptions::choice for each instruction. Weights that
/// are among the `shared` are not placed again. The plan still needs a schedule.
[[nodiscard]] LoweredPlan lower(Program program, std::shared_ptr<Device> device,
                                const KernelOptions& options = {},
                                std::span<const std::string> choices = {},
                                PlacedWeights* shared = nullptr);

/// What `lower` tells the device of each instruction.
[[nodiscard]] std::vector<KernelOptions> options_for_each(const LoweredPlan& plan,
                                                          const KernelOptions& options);

/// Device::lower and Device::time_us for one instruction, which an error names.
[[nodiscard]] std::shared_ptr<const Kernel> lower_one(const LoweredPlan& plan, InstructionId id,
                                                      const KernelOptions& options);
[[nodiscard]] double time_one(const LoweredPlan& plan, InstructionId id, const Kernel& kernel,
                              std::size_t copies);

/// The limits and the policy under which a plan is scheduled.
struct Scheduling {
  std::size_t stream_limit = 1;
  Policy policy;  ///< The default one if empty.
  Issuer issuer;
  std::optional<std::size_t> live_limit;  ///< For `limit_live_memory`.
};

/// Gives the plan a new schedule and memory plan. Throws InputError if the policy's answer is
/// malformed.
void schedule(LoweredPlan& plan, const Scheduling& scheduling);

/// Schedules the plan again, with less and less overlap, until its arena is within `budget` bytes.
/// Throws InputError if even one stream needs more.
void fit_in_budget(LoweredPlan& plan, Scheduling scheduling, std::size_t budget);

}  // namespace braid::scheduler
