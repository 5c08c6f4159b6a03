#include <braid/ir/operator.h>
#include <braid/ir/passes/keep_inner_axes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/passes/split_axes.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <utility>

namespace braid::passes {
namespace {

/// Makes `reader` read `to`. False if it cannot, or is a product that would have to copy it back.
bool follow(Instruction& reader, const View& from, const View& to) {
  for (View& input : reader.inputs) {
    if (input.tensor != from.tensor) continue;
    std::vector<View> moved = {to};
    if (!split_and_carry_over(reader, input, from, moved)) return false;
    input = moved[0];
    if (traits_of(reader).factors > 0 && input.rank() > 1 &&
        input.strides[reader.opcode == op::conv ? 1 : input.rank() - 1] != 1)
      return false;
  }
  return true;
}

bool store_in(Rewrite& rewrite, InstructionId id, const Axes& order) {
  Instruction work = rewrite[id];
  const View from = work.outputs[0];
  work.outputs = {rewrite.add_temporary(from.type(), order)};
  std::vector<std::pair<InstructionId, Instruction>> readers;
  for (const InstructionId reader : rewrite.readers(from.tensor)) {
    constexpr std::size_t most_inputs = 16;  // A long concat would be copied for each of its parts.
    if (!rewrite.is_pure(reader) || rewrite[reader].inputs.size() > most_inputs ||
        !follow(readers.emplace_back(reader, rewrite[reader]).second, from, work.outputs[0]))
      return false;
  }
  rewrite.replace(id, std::move(work));
  for (auto& [reader, instruction] : readers) rewrite.replace(reader, std::move(instruction));
  return true;
}

void keep_inner_axis(Rewrite& rewrite, InstructionId id) {
  const Instruction& work = rewrite[id];
  const View& result = work.outputs[0];
  const auto input = std::ranges::find(work.inputs, result.size(), distinct_elements);
  if (input == work.inputs.end()) return;
  for (std::int64_t axis = 0; axis < result.rank(); ++axis) {
    if (result.shape[axis] == 1 || input->strides[axis] != 1 || result.strides[axis] == 1) continue;
    if (store_in(rewrite, id, storage_order(*input))) return;
    // Readers may still be able to follow if only this axis moves. A short one is not worth it.
    Axes order = storage_order(result);
    std::erase(order, axis);
    order.push_back(axis);
    if (result.shape[axis] >= 16) store_in(rewrite, id, order);
    return;
  }
}

}  // namespace

Program keep_inner_axes(Program program) {
  if (!contains(program, op::copy)) return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    const Family family = family_of(rewrite[id]);
    if ((family == Family::Elementwise || family == Family::Normalize) &&
        rewrite.defines_temporary(id) && !rewrite.is_mutable(rewrite[id].outputs[0]))
      keep_inner_axis(rewrite, id);
  }
  return rewrite.finish();
}

}  // namespace braid::passes
