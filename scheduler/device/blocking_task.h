#pragma once

#include <braid/ir/program.h>

#include <span>

namespace braid::scheduler {

/// A host task that may wait for something outside the plan, such as another process. The
/// controller runs it on a side thread, so that no oneTBB task blocks.
struct BlockingTask {
  HostTask task;
  double cost_us = 0;  ///< A guess, so that the plan starts it early and puts little behind it.

  void operator()(std::span<const Array> inputs, std::span<const Array> outputs) const {
    task(inputs, outputs);
  }
};

/// Null for any other instruction.
[[nodiscard]] inline const BlockingTask* blocking_task_of(const Instruction& instruction) {
  return instruction.host_task ? instruction.host_task->target<BlockingTask>() : nullptr;
}

}  // namespace braid::scheduler
