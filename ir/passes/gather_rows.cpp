#include <braid/ir/operator.h>
#include <braid/ir/operators/assembly.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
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

std::vector<View> parts_of(const Instruction& mover) {
  return mover.opcode == op::concat ? concat_parts(mover) : mover.outputs;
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
  const auto is_target = [&](const View& part) { return has_rows(part, length); };
  return !rewrite.is_mutable(output) && std::ranges::all_of(mover.inputs, is_source) &&
         std::ranges::all_of(parts_of(mover), is_target) &&
         is_made_at_once(rewrite, mover.inputs[0].tensor);
}

/// For each row of its result, the row that it is a copy of.
RowNumbers sources_of(const Instruction& mover) {
  const std::vector<View> parts = parts_of(mover);
  RowNumbers sources(mover.outputs[0].size() / parts[0].shape.back());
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

struct Gather {
  View matrix;
  RowNumbers rows;
};

/// Those that this pass has made.
using Gathers = std::map<InstructionId, Gather>;

/// Puts a gather in the place of `id`, to write what that did.
void make_gather(Rewrite& rewrite, Gathers& gathers, InstructionId id, Gather gather) {
  const View& matrix = gather.matrix;
  const View result = as_matrix(rewrite, rewrite[id].outputs[0].tensor, matrix.shape[1]);
  const View numbers =
      rewrite.add_constant(Array::from_integers({DType::Int32, {result.shape[0], 1}}, gather.rows));
  const View table =
      broadcast(transposed(matrix), {result.shape[0], result.shape[1], matrix.shape[0]});
  rewrite.replace(id, {op::gather,
                       {table, broadcast(numbers, result.shape)},
                       {result},
                       {},
                       rewrite[id].name,
                       rewrite[id].category});
  gathers[id] = std::move(gather);
}

/// `last` ends a chain of instructions that move rows.
void compose(Rewrite& rewrite, Gathers& gathers, InstructionId last) {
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
  for (const InstructionId id : std::span(chain).subspan(1)) rewrite.erase(id);
  if (!work) {
    return make_gather(rewrite, gathers, last,
                       {as_matrix(rewrite, source(), length), std::move(rows)});
  }
  rewrite.erase(*producer);
  const View all = work->inputs[0];
  work->inputs[0] = rewrite.add_temporary({all.dtype, {count, all.shape[1]}});
  work->outputs = {as_matrix(rewrite, rewrite[last].outputs[0].tensor, length)};
  make_gather(rewrite, gathers, rewrite.insert_before(last, {op::copy, {}, {work->inputs[0]}}),
              {all, std::move(rows)});
  rewrite.replace(last, std::move(*work));
}

/// Work on single rows does not mind their order. So a gather is not needed if only such work lies
/// between it and later gathers, which can then do its job too.
class Sinker {
 public:
  Sinker(Rewrite& rewrite, Gathers& gathers, InstructionId id)
      : rewrite_(rewrite), gathers_(gathers), id_(id), own_(gathers.at(id)) {}

  void run() {
    const View result = rewrite_[id_].outputs[0];
    if (!is_all_rows(own_.matrix) || !follow(result.tensor)) return;
    for (auto& [id, work] : region_) {
      for (std::size_t i = 0; i < work.inputs.size(); ++i) {
        if (!reorder_input(id, work, i)) return;
      }
    }
    for (auto& [id, work] : region_) rewrite_.replace(id, std::move(work));
    for (auto& [id, later] : exits_) {
      for (std::int64_t& row : later.rows) row = own_.rows[row];
      if (later.matrix.tensor == result.tensor) later.matrix = own_.matrix;
      make_gather(rewrite_, gathers_, id, std::move(later));
    }
    rewrite_.erase(id_);
    gathers_.erase(id_);
  }

 private:
  static constexpr std::size_t most_instructions = 64;  // So that the pass takes linear time.

  [[nodiscard]] bool is_all_rows(const View& view) const {
    return view.rank() > 1 && view.size() == std::ssize(own_.rows) * view.shape.back() &&
           is_contiguous(view) && rewrite_.is_whole(view) && !rewrite_.is_mutable(view);
  }

  [[nodiscard]] bool works_on_rows(InstructionId id) const {
    const Instruction& work = rewrite_[id];
    if (!rewrite_.defines_temporary(id) || !is_all_rows(work.outputs[0])) return false;
    if (family_of(work) == Family::Normalize)
      return row_axes(work) == Axes{work.outputs[0].rank() - 1};
    return work.opcode == op::matmul || family_of(work) == Family::Elementwise;
  }

  /// Adds all that is computed from `tensor` to the region. False unless that ends in gathers.
  bool follow(TensorId tensor) {
    reordered_.insert(tensor);
    const std::int64_t length =
        element_count(rewrite_.tensor(tensor).type.shape) / std::ssize(own_.rows);
    return std::ranges::all_of(rewrite_.readers(tensor), [&](InstructionId id) {
      if (region_.contains(id)) return true;
      if (region_.size() + exits_.size() == most_instructions) return false;
      if (works_on_rows(id))
        return region_.emplace(id, rewrite_[id]).second && follow(rewrite_[id].outputs[0].tensor);
      if (gathers_.contains(id))
        return is_all_rows(exits_.emplace(id, gathers_.at(id)).first->second.matrix);
      if (!moves_rows(rewrite_, id, length)) return false;
      exits_[id] = {as_matrix(rewrite_, tensor, length), sources_of(rewrite_[id])};
      return true;
    });
  }

  /// Whether `other` puts rows in the order that they have before this gather.
  [[nodiscard]] bool is_inverse(const Gather& other) const {
    if (!is_all_rows(other.matrix) || other.rows.size() != own_.rows.size()) return false;
    for (std::int64_t row = 0; row < std::ssize(own_.rows); ++row) {
      if (other.rows[own_.rows[row]] != row) return false;
    }
    return true;
  }

  /// Rows from outside the region, such as a residual, must have been gathered into its order.
  bool reorder_input(InstructionId id, Instruction& work, std::size_t index) const {
    View& input = work.inputs[index];
    const bool is_weights = work.opcode == op::matmul && index == 1;
    const Axes across = all_axes(input.rank() - (is_weights ? 2 : 1));
    if (distinct_elements(select_axes(input, across)) == 1)
      return !reordered_.contains(input.tensor);
    if (is_weights || !is_all_rows(input)) return false;
    if (input.tensor == rewrite_[id_].outputs[0].tensor) {
      input.tensor = own_.matrix.tensor;
      return true;
    }
    if (reordered_.contains(input.tensor)) return true;
    const Instructions& readers = rewrite_.readers(input.tensor);
    if (readers.size() > most_instructions) return false;
    const auto twin = std::ranges::find_if(readers, [&](InstructionId other) {
      return other != id_ && gathers_.contains(other) && rewrite_.is_before(other, id) &&
             is_inverse(gathers_.at(other));
    });
    if (twin == readers.end()) return false;
    input.tensor = rewrite_[*twin].outputs[0].tensor;
    return true;
  }

  Rewrite& rewrite_;
  Gathers& gathers_;
  InstructionId id_;
  const Gather& own_;
  std::set<TensorId> reordered_;
  std::map<InstructionId, Instruction> region_;
  Gathers exits_;
};

}  // namespace

Program gather_rows(Program program) {
  if (!contains(program, op::copy) && !contains(program, op::concat)) return program;
  constexpr std::int64_t shortest_row = 32;  // A row's number should cost little beside the row.
  constexpr std::int64_t most_rows = 1 << 20;
  Rewrite rewrite(std::move(program));
  Gathers gathers;
  for (const InstructionId id : rewrite.ids()) {
    if (rewrite[id].outputs.size() != 1 || rewrite[id].outputs[0].rank() == 0) continue;
    const View& output = rewrite[id].outputs[0];
    const std::int64_t length = output.shape.back();
    if (length < shortest_row || output.size() <= length || output.size() > most_rows * length ||
        !moves_rows(rewrite, id, length))
      continue;
    const std::optional<InstructionId> next = rewrite.sole_consumer(id);
    if (!next || !moves_rows(rewrite, *next, length) ||
        rewrite[*next].outputs[0].shape.back() != length)
      compose(rewrite, gathers, id);
  }
  // From the end, since a layer's input is its residual too until the layer has been reordered.
  const std::vector<InstructionId> ids = rewrite.ids();
  std::for_each(ids.rbegin(), ids.rend(), [&](InstructionId id) {
    if (gathers.contains(id)) Sinker(rewrite, gathers, id).run();
  });
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
