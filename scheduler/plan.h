#pragma once

#include <braid/ir/program.h>
#include <braid/scheduler/dependencies.h>
#include <braid/scheduler/device.h>
#include <braid/scheduler/logical_streams.h>
#include <braid/scheduler/memory_plan.h>
#include <braid/scheduler/schedule.h>

#include <memory>
#include <vector>

namespace braid::scheduler {

/// Everything that the instances of a program share. Nothing in it changes once it is made.
struct Plan {
  std::shared_ptr<Device> device;  ///< First, so that it outlives the kernels and weights.
  Program program;

  /// Null for a host task, and for an instruction with no element to write.
  std::vector<std::shared_ptr<const Kernel>> kernels;

  Dependencies dependencies;
  std::vector<LogicalStream> logical_streams;
  Schedule schedule;
  MemoryPlan memory;
  std::vector<Buffer> weights;  ///< For each tensor; set for constants.

  [[nodiscard]] std::vector<double> costs_us() const;
  [[nodiscard]] std::vector<std::size_t> scratch_bytes() const;
};

/// Told how many instructions have been lowered, by one thread at a time.
using Progress = std::function<void(std::size_t done, std::size_t all)>;

/// Lowers, schedules and verifies a valid program, and puts its weights on the device. With a limit
/// of one stream, the schedule is program order.
[[nodiscard]] Plan make_plan(Program program, std::shared_ptr<Device> device,
                             std::size_t stream_limit, const KernelOptions& options = {},
                             const Progress& progress = {});

/// Schedules and verifies again, with the same kernels and weights.
void reschedule(Plan& plan, std::size_t stream_limit);

}  // namespace braid::scheduler
