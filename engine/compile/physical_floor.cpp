#include <braid/engine/compile/physical_floor.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/attention.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace braid {
namespace {

/// Of weights, inputs and outputs. Temporaries could stay on the chip, and state may be skipped.
double bytes_that_must_move(const Program& program) {
  std::vector<double> bytes(program.tensors.size(), 0);
  for (const Instruction& instruction : program.instructions) {
    if (is_opaque(instruction)) continue;
    for_each_operand(instruction, [&](const View& view) {
      const Tensor& tensor = program.tensors[view.tensor];
      if (tensor.role == Role::Temporary || tensor.is_mutable) return;
      // Any number of indices could all pick the same row.
      if (instruction.opcode == op::gather && &view == instruction.inputs.data()) return;
      const auto own = static_cast<double>(distinct_elements(view) * size_of(view.dtype));
      bytes[view.tensor] = std::max(bytes[view.tensor], own);
    });
  }
  return std::accumulate(bytes.begin(), bytes.end(), 0.0);
}

/// Only products count, since other arithmetic could run beside them.
double arithmetic_us(const Instruction& instruction, const scheduler::Peaks& peaks,
                     bool allows_tf32) {
  if (factors_of(instruction).empty() && instruction.opcode != op::normed_matmul &&
      !is_integer_product(instruction))
    return 0;
  double operations = work_of(instruction).operations;
  if (instruction.opcode == op::attention) {
    const auto queries = static_cast<double>(instruction.inputs[0].shape.end()[-2]);
    const auto keys = static_cast<double>(instruction.inputs[1].shape.end()[-2]);
    if (find_spans(instruction)) return 0;
    if (attribute(instruction, attr::causal) && keys > 0)
      operations *= std::min(1.0, queries / keys) / 2;
  }
  const std::size_t width = size_of(instruction.inputs[0].dtype);
  if (width <= 2) return operations * static_cast<double>(width) / 2 / peaks.half_operations_per_us;
  return operations /
         (allows_tf32 ? peaks.tf32_operations_per_us : peaks.float32_operations_per_us);
}

std::size_t longest_chain_of_kernels(const scheduler::LoweredPlan& plan) {
  std::vector<std::size_t> lengths(plan.kernels.size() + 1, 0);
  for (InstructionId id = 0; id < plan.kernels.size(); ++id) {
    for (const InstructionId source : plan.dependencies[id])
      lengths[id] = std::max(lengths[id], lengths[source]);
    if (plan.kernels[id]) ++lengths[id];
  }
  return std::ranges::max(lengths);
}

}  // namespace

void add_physical_floor(const scheduler::LoweredPlan& plan, bool allows_tf32,
                        PlanSummary& summary) {
  const scheduler::Peaks& peaks = plan.target.peaks;
  if (peaks.bytes_per_us == 0) return;
  summary.floor_of_bytes_us =
      std::max(0.0, bytes_that_must_move(plan.program) - peaks.cache_bytes) / peaks.bytes_per_us;
  for (const Instruction& instruction : plan.program.instructions)
    summary.floor_of_arithmetic_us += arithmetic_us(instruction, peaks, allows_tf32);
  summary.floor_of_launches_us =
      static_cast<double>(longest_chain_of_kernels(plan)) * peaks.empty_kernel_us;
}

}  // namespace braid
