#include <braid/cuda/runtime/check.h>
#include <braid/cuda/trial_operands.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>
#include <braid/scheduler/planning/memory_plan.h>

#include <algorithm>

namespace braid::cuda {

TrialOperands::TrialOperands(const Instruction& instruction, std::size_t scratch_bytes,
                             StreamView stream, Fill fill) {
  const std::size_t first = scheduler::alignment + scheduler::aligned(scratch_bytes);
  std::size_t end = first;
  std::vector<std::size_t> offsets;
  for (const View& view : operands_of(instruction)) {
    offsets.push_back(end + view.offset * size_of(view.dtype));
    end += scheduler::aligned((std::max<std::int64_t>(last_offset(view), 0) + 1) *
                              size_of(view.dtype));
  }
  memory_ = allocate_ordered(end, stream);
  stream.clear(memory_.get(), first);
  check(cudaMemsetAsync(memory_.get() + first, static_cast<int>(fill), end - first, stream.get()),
        "fill a kernel's trial operands");
  for (const std::size_t offset : offsets) operands_.push_back(memory_.get() + offset);
}

Arguments TrialOperands::arguments() const {
  return {operands_, memory_.get() + scheduler::alignment,
          reinterpret_cast<scheduler::IndexFault*>(memory_.get())};
}

}  // namespace braid::cuda
