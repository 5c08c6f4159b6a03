#pragma once

#include <braid/engine/report.h>

#include <algorithm>
#include <vector>

namespace braid::report {

/// A GPU starts a kernel while the one before it still runs, and then holds it back. This moves
/// that time from the span to its `early_us`, so that the spans of a stream do not overlap. It
/// leaves them in order of time.
inline void settle_early_starts(std::vector<KernelSpan>& kernels, const PlanSummary& summary) {
  std::ranges::stable_sort(kernels, {}, &KernelSpan::end_us);
  std::vector<double> stream_end_us(summary.physical_streams, 0);
  std::vector<double> instruction_end_us(summary.placements.size(), 0);
  for (KernelSpan& kernel : kernels) {
    const Placement& placement = summary.placements[kernel.instruction];
    double turn_us = std::max(kernel.start_us, stream_end_us[placement.physical_stream]);
    for (const InstructionId source : placement.depends_on)
      turn_us = std::max(turn_us, instruction_end_us[source]);
    kernel.early_us = turn_us - kernel.start_us;
    kernel.start_us = turn_us;
    stream_end_us[placement.physical_stream] = kernel.end_us;
    instruction_end_us[kernel.instruction] = kernel.end_us;
  }
  std::ranges::stable_sort(kernels, {}, &KernelSpan::start_us);
}

}  // namespace braid::report
