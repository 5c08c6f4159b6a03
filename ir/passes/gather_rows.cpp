#include <braid/ir/operator.h>
#include <braid/ir/operators/assembly.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace braid::passes {
namespace {

using RowNumbers = std::vector<std::int64_t>;

/// Whether `view` is made of whole rows of its tensor, if that is cut into rows of `length`.
bool has_rows(const View& view, std::int64_t length) {
  if (view.rank() < 2 || view.shape.back() != length || view.strides.back() != 1) return false;
  for (std::int64_t axis = 0; axis + 1 < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] % length != 0) return false;
  }
  return view.offset % length == 0;
}

RowNumbers rows_of(const View& view) {
  RowNumbers rows;
  const std::int64_t length = view.shape.back();
  for_each_run(view, [&](std::int64_t offset, std::int64_t count) {
    for (std::int64_t at = offset; at < offset + count; at += length) rows.push_back(at / length);
  });
  return rows;
}

/// A gather may read any row of its source, so none can be left to write.
bool is_made_at_once(const Rewrite& rewrite, TensorId id) {
  return rewrite.tensor(id).role == Role::Input || rewrite.producer(id).has_value();
}

/// Whether it is a copy or a concat that makes a temporary from rows of one tensor.
bool moves_rows(const Rewrite& rewrite, InstructionId id, std::int64_t length) {
  const Instruction& mover = rewrite[id];
  if ((mover.opcode != op::copy && mover.opcode != op::concat) || !rewrite.defines_temporary(id))
    return false;
  const View& output = mover.outputs[0];
  const auto is_source = [&](const View& input) {
    return input.tensor == mover.inputs[0].tensor && input.dtype == output.dtype &&
           !rewrite.is_mutable(input) && !rewrite.is_fixed(input) && has_rows(input, length);
  };
  return !rewrite.is_mutable(output) && has_rows(output, length) &&
         std::ranges::all_of(mover.inputs, is_source) &&
         is_made_at_once(rewrite, mover.inputs[0].tensor);
}

/// For each row of its result, the row that it is a copy of.
RowNumbers sources_of(const Instruction& mover) {
  const std::vector<View> parts = mover.opcode == op::concat ? concat_parts(mover) : mover.outputs;
  RowNumbers sources(mover.outputs[0].size() / mover.outputs[0].shape.back());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const RowNumbers from = rows_of(mover.inputs[i]);
    const RowNumbers to = rows_of(parts[i]);
    for (std::size_t row = 0; row < to.size(); ++row) sources[to[row]] = from[row];
  }
  return sources;
}

/// `work` for `count` rows as a matrix, if it does the same to each row of its first input. That
/// input is left with all its rows, and the output as it was.
std::optional<Instruction> for_each_row(Instruction work, std::int64_t count) {
  const View& output = work.outputs[0];
  const bool is_matmul = work.opcode == op::matmul;
  const bool is_norm = (work.opcode == op::layer_norm || work.opcode == op::rms_norm) &&
                       row_axes(work) == Axes{output.rank() - 1};
  if ((!is_matmul && !is_norm) || !is_contiguous(output) || work.inputs[0].size() == 0 ||
      work.inputs[0].size() > output.size())
    return std::nullopt;
  const std::optional<View> rows =
      reshape(work.inputs[0], {output.size() / output.shape.back(), work.inputs[0].shape.back()});
  if (!rows || rows->shape[0] < count) return std::nullopt;
  work.inputs[0] = *rows;
  for (std::size_t i = 1; i < work.inputs.size(); ++i) {
    View& shared = work.inputs[i];
    const std::int64_t last = shared.rank() - 1;
    const Axes own = is_matmul && i == 1 ? Axes{last - 1, last} : Axes{last};
    if (distinct_elements(select_axes(shared, other_axes(own, shared.rank()))) != 1)
      return std::nullopt;
    shared = select_axes(shared, own);
    if (own.size() == 1) shared = broadcast(shared, {count, shared.size()});
  }
  if (is_norm) attr::axes.set(work.attributes, {1});
  return work;
}

View as_matrix(const Rewrite& rewrite, TensorId id, std::int64_t length) {
  const TensorType& type = rewrite.tensor(id).type;
  return whole_view(id, {type.dtype, {element_count(type.shape) / length, length}});
}

std::vector<View> gather_inputs(Rewrite& rewrite, const View& matrix, const RowNumbers& rows) {
  const Shape result = {std::ssize(rows), matrix.shape[1]};
  const View numbers =
      rewrite.add_constant(Array::from_integers({DType::Int32, {result[0], 1}}, rows));
  return {broadcast(transposed(matrix), {result[0], result[1], matrix.shape[0]}),
          broadcast(numbers, result)};
}

/// `last` ends a chain of instructions that move rows.
void compose(Rewrite& rewrite, InstructionId last) {
  const std::int64_t length = rewrite[last].outputs[0].shape.back();
  const std::int64_t count = rewrite[last].outputs[0].size() / length;
  std::vector<InstructionId> chain = {last};
  const auto source = [&] { return rewrite[chain.back()].inputs[0].tensor; };
  const auto sole_producer = [&] {
    const std::optional<InstructionId> id = rewrite.producer(source());
    const bool fits = id && rewrite.sole_consumer(*id) == chain.back() &&
                      rewrite[*id].outputs[0].rank() > 0 &&
                      rewrite[*id].outputs[0].shape.back() == length;
    return fits ? id : std::nullopt;
  };
  std::optional<InstructionId> producer = sole_producer();
  for (; producer && moves_rows(rewrite, *producer, length); producer = sole_producer())
    chain.push_back(*producer);
  std::optional<Instruction> work =
      producer ? for_each_row(rewrite[*producer], count) : std::nullopt;
  if (work && !rewrite.can_run_at(last, *work)) work.reset();
  if (!work && chain.size() == 1) return;

  RowNumbers rows = sources_of(rewrite[last]);
  for (const InstructionId id : std::span(chain).subspan(1)) {
    const RowNumbers earlier = sources_of(rewrite[id]);
    for (std::int64_t& row : rows) row = earlier[row];
  }
  const View result = as_matrix(rewrite, rewrite[last].outputs[0].tensor, length);
  if (work) {
    const View& all = work->inputs[0];
    work->inputs[0] =
        rewrite.compute_before(last, op::gather, gather_inputs(rewrite, all, rows), all.dtype);
  } else {
    work = {op::gather,
            gather_inputs(rewrite, as_matrix(rewrite, source(), length), rows),
            {},
            {},
            rewrite[last].name,
            rewrite[last].category};
  }
  work->outputs = {result};
  rewrite.replace(last, std::move(*work));
}

}  // namespace

Program gather_rows(Program program) {
  if (!contains(program, op::copy) && !contains(program, op::concat)) return program;
  constexpr std::int64_t shortest_row = 32;  // A row's number should cost little beside the row.
  constexpr std::int64_t most_rows = 1 << 20;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    if (rewrite[id].outputs.size() != 1 || rewrite[id].outputs[0].rank() == 0) continue;
    const View& output = rewrite[id].outputs[0];
    const std::int64_t length = output.shape.back();
    if (length < shortest_row || output.size() <= length || output.size() > most_rows * length ||
        !moves_rows(rewrite, id, length))
      continue;
    const std::optional<InstructionId> next = rewrite.sole_consumer(id);
    if (!next || !moves_rows(rewrite, *next, length)) compose(rewrite, id);
  }
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
