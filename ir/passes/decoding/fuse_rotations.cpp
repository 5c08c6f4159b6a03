#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/decoding/rotation.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <array>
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

/// What writes `rotation` to `rotated`, in the place of `id`.
Instruction rotate(Rewrite& rewrite, InstructionId id, const Rotation& rotation,
                   const View& rotated) {
  const View pairs = as_pairs(rotation.heads, rotation.is_interleaved);
  const DType wide = arithmetic_type(rotated.dtype);
  const View signs = rewrite.add_constant(Array::from_doubles({wide, {2, 1}}, {-1, 1}));
  Instruction whole{op::fused,
                    {pairs, rotation.cosines, slice(pairs, pairs.rank() - 2, 1, 2, -1),
                     rotation.sines, broadcast(signs, pairs.shape)},
                    {as_pairs(rotated, rotation.is_interleaved)},
                    {},
                    rewrite[id].name,
                    rewrite[id].category};
  whole.epilogue = {5,
                    {},
                    {{op::mul, {0, 1}, wide},
                     {op::mul, {2, 3}, wide},
                     {op::mul, {6, 4}, wide},
                     {op::add, {5, 7}, rotated.dtype}}};
  return whole;
}

struct Fused {
  InstructionId id;
  Rotation rotation;
  View rotated;
};

/// Makes one instruction of all that write `rotated`, if they rotate whole heads.
std::optional<Fused> fuse(Rewrite& rewrite, InstructionId reader, const View& rotated) {
  const Instructions& writers = rewrite.writers(rotated.tensor);
  if (rewrite.tensor(rotated.tensor).role != Role::Temporary || rewrite.is_mutable(rotated) ||
      !rewrite.is_whole(rotated) || writers.empty() ||
      !std::ranges::all_of(writers, [&](InstructionId id) {
        const Family family = family_of(rewrite[id]);
        return rewrite.is_pure(id) && rewrite.is_before(id, reader) &&
               (family == Family::Elementwise || family == Family::Concat);
      }))
    return std::nullopt;
  const std::optional<Rotation> rotation = find_rotation(rewrite, rotated);
  if (!rotation || 2 * rotation->cosines.shape.back() != rotated.shape.back()) return std::nullopt;

  const InstructionId last = std::ranges::max(
      writers, [&](InstructionId a, InstructionId b) { return rewrite.is_before(a, b); });
  Instruction whole = rotate(rewrite, last, *rotation, rotated);
  const auto is_earlier = [&](InstructionId id) { return !rewrite.is_before(last, id); };
  if (!rewrite.can_run_at(last, whole) ||
      std::ranges::any_of(rewrite.readers(rotated.tensor), is_earlier))
    return std::nullopt;
  for (const InstructionId id : std::vector(writers.begin(), writers.end())) {
    if (id != last) rewrite.erase(id);
  }
  rewrite.replace(last, std::move(whole));
  return Fused{last, *rotation, rotated};
}

/// With its leading axes in the order in which they are stored. The last of them counts heads that
/// lie side by side and share their angles.
Rotation by_head(Rotation rotation) {
  const std::array parts = {&rotation.cosines, &rotation.sines, &rotation.heads};
  const Axes leading = all_axes(rotation.heads.rank() - 1);
  const std::int64_t spacing = rotation.heads.shape.back() * rotation.heads.strides.back();
  std::array<View, 3> outer;
  for (std::size_t i = 0; i < parts.size(); ++i) outer.at(i) = select_axes(*parts.at(i), leading);
  coalesce_unordered(outer);
  const bool has_heads = outer[2].rank() > 0 && outer[2].strides.back() == spacing &&
                         outer[0].strides.back() == 0 && outer[1].strides.back() == 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    View& part = *parts.at(i);
    View& whole = outer.at(i);
    if (!has_heads) {
      whole.shape.push_back(1);
      whole.strides.push_back(&part == &rotation.heads ? spacing : 0);
    }
    for (const std::int64_t axis : other_axes(leading, part.rank())) {
      whole.shape.push_back(part.shape[axis]);
      whole.strides.push_back(part.strides[axis]);
    }
    part = whole;
  }
  return rotation;
}

/// One rotation for both, if the heads of `second` follow those of `first`.
std::optional<Rotation> joined(const Rotation& first, const Rotation& second) {
  Rotation both = by_head(first);
  const Rotation rest = by_head(second);
  const std::int64_t axis = both.heads.rank() - 2;
  if (rest.heads.rank() != both.heads.rank() || rest.is_interleaved != both.is_interleaved)
    return std::nullopt;
  const std::int64_t start = both.heads.shape[axis];
  const std::int64_t count = rest.heads.shape[axis];
  for (const auto part : {&Rotation::heads, &Rotation::cosines, &Rotation::sines}) {
    (both.*part).shape[axis] += count;
    if (!same_elements(slice(both.*part, axis, start, count), rest.*part)) return std::nullopt;
  }
  return both;
}

/// Makes one instruction of the two, if one product made their heads side by side. Its result has
/// the layout of that product's. False if it has left both as they were.
bool merge(Rewrite& rewrite, const Fused& a, const Fused& b) {
  std::optional<Rotation> both = joined(a.rotation, b.rotation);
  if (!both) both = joined(b.rotation, a.rotation);
  if (!both || !is_injective(both->heads) || !rewrite.producer(both->heads.tensor)) return false;
  const TensorType type{a.rotated.dtype, rewrite.tensor(both->heads.tensor).type.shape};
  if (b.rotated.dtype != type.dtype || element_count(type.shape) > 2 * both->heads.size())
    return false;
  const TensorId result = rewrite.add_temporary(type).tensor;
  const auto in_result = [&](const View& heads) {
    return View{result, type.dtype, heads.shape, heads.strides, heads.offset};
  };
  for (const Fused* each : {&a, &b}) {
    const View moved = in_result(each->rotation.heads);
    if (!rewrite.redirect_readers(each->rotated, moved)) return each != &a;
    rewrite.replace(each->id, rotate(rewrite, each->id, each->rotation, moved));
  }
  const auto [early, late] =
      rewrite.is_before(a.id, b.id) ? std::pair(a.id, b.id) : std::pair(b.id, a.id);
  rewrite.erase(late);
  rewrite.replace(early, rotate(rewrite, early, *both, in_result(both->heads)));
  return true;
}

}  // namespace

Program fuse_rotations(Program program) {
  if (!contains(program, op::attention)) return program;
  Rewrite rewrite(std::move(program));
  std::optional<Fused> single;  // The last one, which may yet be merged.
  const auto fuse_and_merge = [&](InstructionId reader, const View& rotated) {
    const std::optional<Fused> fused = fuse(rewrite, reader, rotated);
    if (fused) single = single && merge(rewrite, *single, *fused) ? std::nullopt : fused;
  };
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& reader = rewrite[id];
    if (reader.opcode == op::attention) {
      fuse_and_merge(id, without_repeats(reader.inputs[0]));
      fuse_and_merge(id, without_repeats(reader.inputs[1]));
    }
    // A cache's new rows have the position as their last axis.
    if (reader.opcode == op::scatter && reader.inputs[1].rank() > 1)
      fuse_and_merge(id, transposed(reader.inputs[1]));
  }
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
