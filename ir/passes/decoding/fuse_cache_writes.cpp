#include <braid/ir/operator.h>
#include <braid/ir/operators/cached_attention.h>
#include <braid/ir/operators/indexing.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/decoding/rotation.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

View without_axis(const View& view, std::int64_t axis) {
  return select_axes(view, other_axes({normalize_axis(axis, view.rank())}, view.rank()));
}

/// A scatter that puts one row into each matrix of a cache, in an attention's terms.
struct CacheWrite {
  InstructionId id;
  View old_cache, row, position;
  bool from_end;
};

std::optional<CacheWrite> find_write(const Rewrite& rewrite, InstructionId attention,
                                     const View& cache) {
  if (!rewrite.is_updated(cache)) return std::nullopt;
  const InstructionId id = *rewrite.writers(cache.tensor).begin();
  const Instruction& scatter = rewrite[id];
  if (scatter.opcode != op::scatter || !rewrite.is_pure(id) || scatter.inputs.size() != 3 ||
      scatter.inputs[1].shape.back() != 1 || reduction_of(scatter) ||
      scatter.attributes.contains(attr::failure.name))
    return std::nullopt;
  const View& written = scatter.outputs[0];
  const auto is_earlier = [&](InstructionId reader) {
    return reader != attention && rewrite.is_before(reader, attention);
  };
  if (!rewrite.can_run_at(attention, {op::fused, {cache}}) || cache.size() != written.size() ||
      !is_injective(cache) || cache.shape.end()[-2] != written.shape.back() ||
      cache.strides.end()[-2] != written.strides.back() ||
      std::ranges::any_of(rewrite.readers(cache.tensor), is_earlier))
    return std::nullopt;

  const auto old_cache = carry_over(cache, written, scatter.inputs[0]);
  std::vector<View> views = {without_axis(scatter.inputs[1], -1),
                             without_axis(scatter.inputs[2], -1)};
  if (!old_cache || !carry_all_over(without_axis(cache, -2), without_axis(written, -1), views) ||
      views[1].strides.back() != 0)
    return std::nullopt;
  return CacheWrite{id, *old_cache, views[0], without_axis(views[1], -1),
                    attribute(scatter, attr::from_end)};
}

/// If the queries and the key are rotated alike.
void take_in_rotation(const Rewrite& rewrite, Instruction& attention) {
  std::vector<View>& inputs = attention.inputs;
  const std::optional<Rotation> of_key = find_rotation(rewrite, inputs[cached::new_key]);
  const std::optional<Rotation> of_queries =
      of_key ? find_rotation(rewrite, inputs[cached::queries]) : std::nullopt;
  const auto is_shared = [](const View& of_each, const View& table) {
    return (of_each.shape.end()[-3] == 1 || of_each.strides.end()[-3] == 0) &&
           same_elements(without_axis(of_each, -3), table);
  };
  if (!of_queries || of_queries->is_interleaved != of_key->is_interleaved ||
      !is_shared(of_queries->cosines, of_key->cosines) ||
      !is_shared(of_queries->sines, of_key->sines))
    return;
  inputs[cached::queries] = of_queries->heads;
  inputs[cached::new_key] = of_key->heads;
  inputs.insert(inputs.end(), {of_key->cosines, of_key->sines});
  if (of_key->is_interleaved) attr::interleaved.set(attention.attributes, true);
}

void fuse(Rewrite& rewrite, InstructionId id, const Target& target) {
  Instruction attention = rewrite[id];
  const std::vector<View> inputs = attention.inputs;
  const std::optional<CacheWrite> key = find_write(rewrite, id, inputs[1]);
  const std::optional<CacheWrite> value = find_write(rewrite, id, inputs[2]);
  if (!key || !value || key->id == value->id || !same_elements(key->position, value->position) ||
      key->from_end != value->from_end)
    return;
  attention.opcode = op::cached_attention;
  attention.inputs = {key->old_cache, value->old_cache, inputs[0], key->row,
                      value->row,     key->position,    inputs[3]};
  attention.outputs.insert(attention.outputs.begin(), {inputs[1], inputs[2]});
  attention.attributes.erase(attr::causal.name);
  attr::from_end.set(attention.attributes, key->from_end);
  take_in_rotation(rewrite, attention);

  const auto is_cache = [&](const View& view) {
    return rewrite.home(view.tensor) == rewrite.home(inputs[1].tensor) ||
           rewrite.home(view.tensor) == rewrite.home(inputs[2].tensor);
  };
  const Instruction rest{op::fused,
                         {attention.inputs.begin() + cached::queries, attention.inputs.end()},
                         {attention.outputs.back()}};
  const auto is_in_place = [&](std::size_t cache) {
    View old = attention.inputs[cache];
    if (rewrite.previous_version(attention.outputs[cache].tensor) != old.tensor) return false;
    old.tensor = attention.outputs[cache].tensor;
    return same_elements(old, attention.outputs[cache]);
  };
  if (!is_in_place(cached::keys) || !is_in_place(cached::values) ||
      std::ranges::any_of(operands_of(rest), is_cache) || !rewrite.can_run_at(id, rest) ||
      !target.runs_compound(attention))
    return;
  rewrite.erase(key->id);
  rewrite.erase(value->id);
  rewrite.replace(id, std::move(attention));
}

}  // namespace

Program fuse_cache_writes(Program program, const Target& target) {
  if (std::ranges::count(program.instructions, op::scatter, &Instruction::opcode) == 0)
    return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& attention = rewrite[id];
    if (attention.opcode == op::attention && attention.inputs.size() == 4 && rewrite.is_pure(id) &&
        !attribute(attention, attr::causal) && !rewrite.is_mutable(attention.outputs[0]) &&
        rewrite.home(attention.inputs[1].tensor) != rewrite.home(attention.inputs[2].tensor))
      fuse(rewrite, id, target);
  }
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
