#include <braid/ir/operator.h>
#include <braid/ir/operators/assembly.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cmath>

namespace braid::passes {
namespace {

/// Whether the instruction's own padding would act as `value` does.
bool pads_with(const Instruction& windowed, double value) {
  if (attribute(windowed, attr::ceil_mode)) return false;
  if (windowed.opcode == op::conv) return value == 0;
  if (windowed.opcode == op::max_pool) return value == -INFINITY;
  const auto has_padding = [](const WindowAxis& axis) { return axis.before + axis.after > 0; };
  return windowed.opcode == op::avg_pool && value == 0 &&
         (attribute(windowed, attr::count_padding) ||
          std::ranges::none_of(window_of(windowed), has_padding));
}

/// The index in `whole` at which `part` starts, if it is a box cut from it.
std::optional<Shape> corner_of(const View& part, const View& whole) {
  if (part.rank() != whole.rank()) return std::nullopt;
  Shape corner(whole.rank(), 0);
  View box = whole;
  for (const std::int64_t axis : storage_order(whole)) {
    if (whole.shape[axis] > 1) corner[axis] = (part.offset - box.offset) / whole.strides[axis];
    if (corner[axis] < 0 || corner[axis] + part.shape[axis] > whole.shape[axis])
      return std::nullopt;
    box = slice(box, axis, corner[axis], part.shape[axis]);
  }
  return same_elements(box, part) ? std::optional(corner) : std::nullopt;
}

void fold_into(Rewrite& rewrite, InstructionId id, const Instruction& pad) {
  Instruction windowed = rewrite[id];
  const Padding padding = padding_of(pad);
  const std::optional<double> value = rewrite.scalar_value(pad.inputs[1]);
  const std::optional<Shape> corner = corner_of(windowed.inputs[0], pad.outputs[0]);
  if (!corner || pad.inputs[0].dtype != pad.outputs[0].dtype || !value ||
      !pads_with(windowed, *value) || std::ranges::max(padding.between) > 0) {
    return;
  }
  View source = pad.inputs[0];
  Shape before;
  Shape after;
  for (std::int64_t axis = 0; axis < source.rank(); ++axis) {
    // What is read, in the source's indices, and the part of that which is not padding.
    const std::int64_t begin = (*corner)[axis] - padding.before[axis];
    const std::int64_t end = begin + windowed.inputs[0].shape[axis];
    const std::int64_t first = std::max<std::int64_t>(begin, 0);
    const std::int64_t last = std::min(end, source.shape[axis]);
    if (last <= first || (axis < 2 && last - first < end - begin)) return;
    if (last - first < source.shape[axis]) source = slice(source, axis, first, last - first);
    if (axis < 2) continue;
    before.push_back(first - begin);
    after.push_back(end - last);
  }
  const std::vector<WindowAxis> axes = window_of(windowed);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[i] += axes[i].before;
    after[i] += axes[i].after;
  }
  windowed.inputs[0] = source;
  attr::before.set(windowed.attributes, before);
  attr::after.set(windowed.attributes, after);
  if (windowed.opcode == op::avg_pool) attr::count_padding.set(windowed.attributes, true);
  if (rewrite.can_run_at(id, windowed)) rewrite.replace(id, std::move(windowed));
}

}  // namespace

Program fold_pads(Program program) {
  if (!contains(program, op::pad)) return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    if (!traits_of(rewrite[id]).has_window || !rewrite.is_pure(id)) continue;
    const auto source = rewrite.producer(rewrite[id].inputs[0].tensor);
    if (source && rewrite[*source].opcode == op::pad) fold_into(rewrite, id, rewrite[*source]);
  }
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
