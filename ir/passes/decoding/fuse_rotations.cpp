#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/decoding/rotation.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <utility>

namespace braid::passes {
namespace {

/// With [2, pairs] in the place of the last axis.
View as_pairs(View heads, bool is_interleaved) {
  const std::int64_t pairs = heads.shape.back() / 2;
  const std::int64_t step = heads.strides.back();
  heads.shape.back() = 2;
  heads.shape.push_back(pairs);
  heads.strides.back() = is_interleaved ? step : step * pairs;
  heads.strides.push_back(is_interleaved ? 2 * step : step);
  return heads;
}

/// The keys of grouped heads, once each.
View without_repeats(View keys) {
  for (std::int64_t axis = 0; axis < keys.rank(); ++axis) {
    if (keys.strides[axis] == 0) keys.shape[axis] = std::min<std::int64_t>(keys.shape[axis], 1);
  }
  return keys;
}

/// Makes one instruction of all that write `rotated`, if they rotate whole heads.
void fuse(Rewrite& rewrite, InstructionId reader, const View& rotated) {
  const Instructions& writers = rewrite.writers(rotated.tensor);
  if (rewrite.tensor(rotated.tensor).role != Role::Temporary || rewrite.is_mutable(rotated) ||
      !rewrite.is_whole(rotated) || writers.empty() ||
      !std::ranges::all_of(writers, [&](InstructionId id) {
        const Family family = family_of(rewrite[id]);
        return rewrite.is_pure(id) && rewrite.is_before(id, reader) &&
               (family == Family::Elementwise || family == Family::Concat);
      }))
    return;
  const std::optional<Rotation> rotation = find_rotation(rewrite, rotated);
  if (!rotation || 2 * rotation->cosines.shape.back() != rotated.shape.back()) return;

  const View pairs = as_pairs(rotation->heads, rotation->is_interleaved);
  const DType wide = arithmetic_type(rotated.dtype);
  const View signs = rewrite.add_constant(Array::from_doubles({wide, {2, 1}}, {-1, 1}));
  const InstructionId last = std::ranges::max(
      writers, [&](InstructionId a, InstructionId b) { return rewrite.is_before(a, b); });
  Instruction whole{op::fused,
                    {pairs, rotation->cosines, slice(pairs, pairs.rank() - 2, 1, 2, -1),
                     rotation->sines, broadcast(signs, pairs.shape)},
                    {as_pairs(rotated, rotation->is_interleaved)},
                    {},
                    rewrite[last].name,
                    rewrite[last].category};
  whole.epilogue = {5,
                    {},
                    {{op::mul, {0, 1}, wide},
                     {op::mul, {2, 3}, wide},
                     {op::mul, {6, 4}, wide},
                     {op::add, {5, 7}, rotated.dtype}}};
  const auto is_earlier = [&](InstructionId id) { return !rewrite.is_before(last, id); };
  if (!rewrite.can_run_at(last, whole) ||
      std::ranges::any_of(rewrite.readers(rotated.tensor), is_earlier))
    return;
  for (const InstructionId id : std::vector(writers.begin(), writers.end())) {
    if (id != last) rewrite.erase(id);
  }
  rewrite.replace(last, std::move(whole));
}

}  // namespace

Program fuse_rotations(Program program) {
  if (!contains(program, op::attention)) return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& reader = rewrite[id];
    if (reader.opcode == op::attention) {
      fuse(rewrite, id, reader.inputs[0]);
      fuse(rewrite, id, without_repeats(reader.inputs[1]));
    }
    // A cache's new rows have the position as their last axis.
    if (reader.opcode == op::scatter && reader.inputs[1].rank() > 1)
      fuse(rewrite, id, transposed(reader.inputs[1]));
  }
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
