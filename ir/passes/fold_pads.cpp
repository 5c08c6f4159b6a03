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
  if (attribute<std::int64_t>(windowed.attributes, "ceil_mode", 0) != 0) return false;
  if (windowed.opcode == "conv") return value == 0;
  if (windowed.opcode == "max_pool") return value == -INFINITY;
  const auto has_padding = [](const WindowAxis& axis) { return axis.before + axis.after > 0; };
  return windowed.opcode == "avg_pool" && value == 0 &&
         (counts_padding(windowed) || std::ranges::none_of(window_of(windowed), has_padding));
}

void fold_into(Rewrite& rewrite, InstructionId id, const Instruction& pad) {
  Instruction windowed = rewrite[id];
  const Padding padding = padding_of(pad);
  const std::optional<double> value = rewrite.scalar_value(pad.inputs[1]);
  if (!same_elements(windowed.inputs[0], pad.outputs[0]) || pad.inputs[0].size() == 0 ||
      pad.inputs[0].dtype != pad.outputs[0].dtype || !value || !pads_with(windowed, *value) ||
      std::ranges::max(padding.between) > 0 ||
      padding.before[0] + padding.after[0] + padding.before[1] + padding.after[1] > 0) {
    return;
  }
  Shape before(padding.before.begin() + 2, padding.before.end());
  Shape after(padding.after.begin() + 2, padding.after.end());
  const std::vector<WindowAxis> axes = window_of(windowed);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[i] += axes[i].before;
    after[i] += axes[i].after;
  }
  windowed.inputs[0] = pad.inputs[0];
  windowed.attributes["before"] = before;
  windowed.attributes["after"] = after;
  if (windowed.opcode == "avg_pool") windowed.attributes["count_padding"] = std::int64_t{1};
  rewrite.replace(id, std::move(windowed));
}

}  // namespace

Program fold_pads(Program program) {
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    const Family family = family_of(rewrite[id]);
    if ((family != Family::Conv && family != Family::Pool) || !rewrite.is_pure(id)) continue;
    const auto source = rewrite.producer(rewrite[id].inputs[0].tensor);
    if (source && rewrite[*source].opcode == "pad") fold_into(rewrite, id, rewrite[*source]);
  }
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
