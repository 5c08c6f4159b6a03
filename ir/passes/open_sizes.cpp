#include <braid/ir/operator.h>
#include <braid/ir/passes/open_sizes.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>
#include <braid/ir/weights.h>

#include <algorithm>
#include <map>
#include <set>

namespace braid::passes {
namespace {

/// Whether no input moves along this axis of the result.
bool repeats_along(const Instruction& work, std::int64_t axis) {
  return family_of(work) == Family::Elementwise && work.outputs[0].shape[axis] > 1 &&
         std::ranges::all_of(work.inputs,
                             [&](const View& input) { return input.strides[axis] == 0; });
}

bool repeats(const Instruction& work) {
  for (std::int64_t axis = 0; axis < work.outputs[0].rank(); ++axis) {
    if (repeats_along(work, axis)) return true;
  }
  return false;
}

/// Computes each value once, and has the readers broadcast it. A mask of ones is then one number.
void drop_repeats(Rewrite& rewrite, InstructionId id) {
  const View whole = rewrite[id].outputs[0];
  Instruction once = rewrite[id];
  TensorType type = whole.type();
  for (std::int64_t axis = 0; axis < whole.rank(); ++axis) {
    if (repeats_along(rewrite[id], axis)) type.shape[axis] = 1;
  }
  for (View& input : once.inputs) input.shape = type.shape;
  once.outputs = {rewrite.add_temporary(type, storage_order(whole))};
  const View repeated = broadcast(once.outputs[0], whole.shape);
  const InstructionId added = rewrite.insert_before(id, std::move(once));
  rewrite.erase(rewrite.redirect_readers(whole, repeated) ? id : added);
}

/// Marks what is read only in part, as a table of positions is. Parts that make up a whole, as a
/// recurrent layer's gates do, are the same for every size.
void mark_tables(Rewrite& rewrite) {
  std::map<TensorId, std::set<std::pair<std::int64_t, std::int64_t>>> parts;
  for (const InstructionId id : rewrite.ids()) {
    for (const View& input : rewrite[id].inputs) {
      if (!rewrite.is_fixed(input)) continue;
      const TensorType& type = rewrite.tensor(input.tensor).type;
      const std::int64_t count = distinct_elements(input);
      if (count < element_count(type.shape) && type.bytes() > small_constant_bytes)
        parts[input.tensor].emplace(input.offset, count);
    }
  }
  for (const auto& [id, own] : parts) {
    // What starts at one place is one part, at its longest.
    const std::map<std::int64_t, std::int64_t> longest(own.rbegin(), own.rend());
    std::int64_t read = 0;
    for (const auto& [offset, count] : longest) read += count;
    Tensor& table = rewrite.tensor(id);
    if (read < element_count(table.type.shape)) table.varies_with_sizes = true;
  }
}

}  // namespace

bool may_vary_with_sizes(const Rewrite& rewrite, const Instruction& instruction) {
  const auto is_weight = [&](const View& input) {
    return distinct_elements(input) <= 1 || weight_id(rewrite.tensor(input.tensor).value);
  };
  std::int64_t read = 0;
  for (const View& input : instruction.inputs) {
    if (rewrite.tensor(input.tensor).varies_with_sizes) return true;
    read += distinct_elements(input);
  }
  // Indices that a front end has worked out, as for resizing, follow from the sizes.
  const std::span inputs = instruction.inputs;
  if (instruction.opcode == op::gather && !std::ranges::all_of(inputs.subspan(1), is_weight))
    return true;
  constexpr std::int64_t most_growth = 4;  // Padding one channel for a kernel.
  if (instruction.outputs[0].size() <= most_growth * read) return false;
  return repeats(instruction) || !std::ranges::all_of(inputs, is_weight);
}

bool is_small_enough_for_one_size(const Rewrite& rewrite, const Instruction& instruction) {
  constexpr std::size_t most_bytes = 8 << 10;
  const auto is_small = [&](const View& view) {
    return rewrite.tensor(view.tensor).type.bytes() <= most_bytes;
  };
  return is_small(instruction.outputs[0]) && std::ranges::all_of(instruction.inputs, is_small);
}

Program prepare_for_open_sizes(Program program) {
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    if (rewrite.defines_temporary(id) && rewrite.is_fixed(rewrite[id].outputs[0]) &&
        repeats(rewrite[id]))
      drop_repeats(rewrite, id);
  }
  mark_tables(rewrite);
  return rewrite.finish();
}

}  // namespace braid::passes
