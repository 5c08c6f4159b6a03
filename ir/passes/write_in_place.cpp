#include <braid/ir/operator.h>
#include <braid/ir/operators/assembly.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/layouts.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

/// Neighbouring threads should still write neighbouring elements.
bool keeps_inner_axis(const View& before, const View& after) {
  const View sorted = select_axes(after, storage_order(before));
  for (std::int64_t axis = sorted.rank() - 1; axis >= 0; --axis) {
    if (sorted.shape[axis] > 1) return sorted.strides[axis] == 1;
  }
  return true;
}

/// What the producer of `from` would write, to fill `to` instead, if that is possible and no
/// slower.
std::optional<View> rerouted(const Rewrite& rewrite, const Target& target, const View& from,
                             const View& to) {
  const auto id = rewrite.producer(from.tensor);
  if (!id || !rewrite.is_whole(from) || from.dtype != to.dtype) return std::nullopt;
  const View& old = rewrite[*id].outputs[0];
  const std::optional<View> output = carry_over(old, from, to);
  if (!output) return std::nullopt;
  if (!is_product(rewrite[*id])) return keeps_inner_axis(old, *output) ? output : std::nullopt;
  Instruction product = rewrite[*id];
  product.outputs = {*output};
  return has_fast_layout(product, target) ? output : std::nullopt;
}

/// Makes all that read `from` read `to`, unless a product would be slower for it.
bool redirect(Rewrite& rewrite, const Target& target, const View& from, const View& to) {
  return rewrite.redirect_readers(from, to, [&](const Instruction& reader) {
    return !is_product(reader) || has_fast_layout(reader, target);
  });
}

/// Makes the producer of `from` write to `to`, and all that read `from` follow.
bool reroute(Rewrite& rewrite, const Target& target, const View& from, const View& to) {
  const std::optional<View> output = rerouted(rewrite, target, from, to);
  if (!output) return false;
  const InstructionId id = *rewrite.producer(from.tensor);
  if (!redirect(rewrite, target, from, to)) return false;
  Instruction producer = rewrite[id];
  producer.outputs = {*output};
  rewrite.replace(id, std::move(producer));
  return true;
}

/// What a copy or a concat moves, as pairs of a source and its place in the output.
std::vector<std::pair<View, View>> moves_of(const Instruction& mover) {
  if (mover.opcode == op::copy) return {{mover.inputs[0], mover.outputs[0]}};
  const std::vector<View> parts = concat_parts(mover);
  const std::optional<View> sources = as_batch(mover.inputs);
  if (sources) return {{*sources, *as_batch(parts)}};
  std::vector<std::pair<View, View>> moves;
  for (std::size_t i = 0; i < parts.size(); ++i) moves.emplace_back(mover.inputs[i], parts[i]);
  return moves;
}

/// Drops a concat whose parts already lie side by side, as they do within a longer one.
bool forward_concat(Rewrite& rewrite, const Target& target, InstructionId id) {
  const Instruction& concat = rewrite[id];
  const View& output = concat.outputs[0];
  const std::int64_t axis = axis_of(concat);
  View joined = concat.inputs[0];
  joined.shape = output.shape;
  std::int64_t start = 0;
  for (const View& part : concat.inputs) {
    if (!same_elements(part, slice(joined, axis, start, part.shape[axis]))) return false;
    start += part.shape[axis];
  }
  if (!rewrite.defines_temporary(id) || joined.dtype != output.dtype ||
      !keeps_inner_axis(output, joined) || !redirect(rewrite, target, output, joined))
    return false;
  rewrite.erase(id);
  return true;
}

void dissolve(Rewrite& rewrite, const Target& target, InstructionId id) {
  const Instruction mover = rewrite[id];
  std::vector<std::pair<View, View>> moves = moves_of(mover);
  // Each move that is left costs a launch, so a concat stays unless at most one would be.
  const auto is_stuck = [&](const auto& move) {
    return !rerouted(rewrite, target, move.first, move.second);
  };
  const auto stuck = std::ranges::count_if(moves, is_stuck);
  if (stuck > 1 || (stuck == 1 && mover.opcode == op::copy)) return;

  std::vector<InstructionId> copies;
  for (const auto& [from, to] : moves) {
    if (to.size() > 0) copies.push_back(rewrite.insert_before(id, {op::copy, {from}, {to}}));
  }
  rewrite.erase(id);
  for (const InstructionId copy : copies) {
    const Instruction move = rewrite[copy];
    rewrite.replace(copy, {op::copy, {}, move.outputs});  // It is no reader if it is to go.
    if (reroute(rewrite, target, move.inputs[0], move.outputs[0])) {
      rewrite.erase(copy);
    } else {
      rewrite.replace(copy, move);
    }
  }
}

/// The readers of `version` that must move before `writer` so that it can overwrite that. Nothing
/// if one of them cannot, or if their results would take more memory meanwhile than is saved.
std::optional<std::vector<InstructionId>> late_readers(const Rewrite& rewrite, TensorId version,
                                                       InstructionId writer) {
  const auto is_ready = [&](TensorId id) {
    const Instructions& all = rewrite.writers(id);
    return all.empty() || (all.size() == 1 && rewrite.is_before(*all.begin(), writer));
  };
  if (!is_ready(version)) return std::nullopt;
  std::vector<InstructionId> late;
  std::size_t bytes = 0;
  for (const InstructionId id : rewrite.readers(version)) {
    if (!rewrite.is_before(writer, id)) continue;
    if (!rewrite.is_pure(id) || !std::ranges::all_of(rewrite[id].inputs, is_ready, &View::tensor))
      return std::nullopt;
    for (const View& output : rewrite[id].outputs) {
      const Tensor& result = rewrite.tensor(output.tensor);
      if (result.role == Role::Temporary) bytes += result.type.bytes();
      if (result.is_mutable || bytes > rewrite[writer].outputs[0].type().bytes())
        return std::nullopt;
    }
    late.push_back(id);
  }
  return late;
}

/// Drops a copy into a mutable tensor, if the producer of its source can overwrite that tensor.
void update_in_place(Rewrite& rewrite, const Target& target, InstructionId copy) {
  const View from = rewrite[copy].inputs[0];
  const View to = rewrite[copy].outputs[0];
  const std::optional<View> output = rerouted(rewrite, target, from, to);
  if (!output) return;
  const InstructionId id = *rewrite.producer(from.tensor);
  Instruction producer = rewrite[id];
  producer.outputs = {*output};
  const auto late = late_readers(rewrite, rewrite.previous_version(to.tensor), id);
  if (!late || !rewrite.can_run_at(id, producer) || !reroute(rewrite, target, from, to)) return;
  rewrite.erase(copy);
  for (const InstructionId reader : *late) {
    // The replacement gives it back its own name and category.
    rewrite.replace(rewrite.insert_before(id, rewrite[reader]), rewrite[reader]);
    rewrite.erase(reader);
  }
}

}  // namespace

Program write_in_place(Program program, const Target& target) {
  if (!contains(program, op::copy) && !contains(program, op::concat)) return program;
  Rewrite rewrite(std::move(program));
  const std::vector<InstructionId> ids = rewrite.ids();
  const auto is_free_concat = [&](InstructionId id) {
    return rewrite[id].opcode == op::concat && rewrite.is_pure(id) &&
           !rewrite.is_mutable(rewrite[id].outputs[0]);
  };
  // From the start, so that each reader in a chain of splits and concats moves only once.
  for (const InstructionId id : ids) {
    if (is_free_concat(id)) forward_concat(rewrite, target, id);
  }
  // From the end, so that concats which extend each other all become parts of the last.
  std::for_each(ids.rbegin(), ids.rend(), [&](InstructionId id) {
    if (is_free_concat(id) && !forward_concat(rewrite, target, id)) dissolve(rewrite, target, id);
  });
  for (const InstructionId id : ids) {
    if (rewrite[id].opcode != op::copy || !rewrite.is_pure(id)) continue;
    if (rewrite.is_mutable(rewrite[id].outputs[0])) {
      update_in_place(rewrite, target, id);
    } else {
      dissolve(rewrite, target, id);
    }
  }
  return rewrite.finish();
}

}  // namespace braid::passes
