#pragma once

#include <braid/ir/program.h>

#include <span>

namespace braid::scheduler {

/// A host task that may wait for something outside the plan, such as another process. The
/// controller runs it on a side thread, so that no oneTBB task blocks.
struct BlockingTask {
  HostTask task;

  void operator()(std::span<const Array> inputs, std::span<const Array> outputs) const {
    task(inputs, outputs);
  }
};

[[nodiscard]] inline bool may_block(const Instruction& instruction) {
  return instruction.host_task && instruction.host_task->target<BlockingTask>() != nullptr;
}

}  // namespace braid::scheduler
