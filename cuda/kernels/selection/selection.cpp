#include <braid/cuda/kernels/common/generated.h>
#include <braid/ir/operator.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <cstdint>

namespace braid::cuda {
namespace {

KernelPointer make_nonzero(const Lowering& lowering) {
  constexpr unsigned threads = 1024;
  constexpr double step_us = 0.7;
  const View& mask = lowering.instruction.inputs[0];
  KernelSource source(lowering, "selection/nonzero");
  source.define_type("Mask", source.view(0, mask, {}, Length::Ragged));
  source.define_type("Positions",
                     source.view(1, lowering.instruction.outputs[0], {}, Length::Ragged));
  const auto steps = static_cast<double>(divide_up(mask.size(), threads));
  return source.build({.threads = threads}, kernel_start_us + step_us * steps);
}

KernelPointer make_suppression(const Lowering& lowering) {
  constexpr unsigned threads = 512;
  constexpr double turn_us = 1;
  const Instruction& instruction = lowering.instruction;
  const View& boxes = instruction.inputs[0];
  const View& positions = instruction.outputs[0];
  const std::int64_t axis = positions.rank() - 1;
  const std::int64_t shared_bytes = divide_up(boxes.shape[axis], 32L * threads) * threads * 4;
  if (shared_bytes + 1024 > lowering.card().shared_bytes_per_block)
    fail<UnsupportedError>("{} boxes in a row are too many for this GPU", boxes.shape[axis]);

  KernelSource source(lowering, "selection/non_max_suppression");
  source.define_type("Boxes", source.rows(0, select_axes(boxes, all_axes(axis)),
                                          select_axes(boxes, {axis, axis + 1}), Length::Ragged));
  source.define_type("Scores", source.rows(1, instruction.inputs[1], axis, Length::Ragged));
  source.define_type("Threshold", source.view(2, instruction.inputs[2]));
  source.define_type("Positions", source.rows(3, positions, axis, Length::Ragged));
  return source.build({.blocks = static_cast<unsigned>(positions.size() / positions.shape[axis]),
                       .threads = threads,
                       .shared_bytes = static_cast<unsigned>(shared_bytes)},
                      kernel_start_us + turn_us * static_cast<double>(positions.shape[axis]));
}

}  // namespace

KernelPointer make_selection(const Lowering& lowering) {
  if (lowering.instruction.opcode == op::nonzero) return make_nonzero(lowering);
  return make_suppression(lowering);
}

}  // namespace braid::cuda
