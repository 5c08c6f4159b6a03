#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace braid::cuda {
namespace {

constexpr std::int64_t most_rows = 4;
constexpr std::int64_t most_threads = 512;
constexpr std::int64_t pack_bytes = 16;

/// A matmul in the kernel's terms.
struct MatvecSize {
  explicit MatvecSize(const Instruction& matmul)
      : depth(matmul.inputs[0].shape.back()),
        columns(matmul.outputs[0].shape.back()),
        rows(matmul.outputs[0].size() / columns),
        packs(depth * static_cast<std::int64_t>(size_of(matmul.inputs[1].dtype)) / pack_bytes),
        halves(matmul.inputs[1].shape.back() / columns) {}

  /// A thread keeps its packs of every row in registers.
  [[nodiscard]] std::int64_t most_turns() const { return rows == 1 ? 8 : rows == 2 ? 4 : 2; }

  std::int64_t depth, columns, rows, packs, halves;
};

/// How matvec.cuh shares out the work.
struct Streaming {
  std::int64_t turns, group_size, groups, step_columns, steps, stages;

  [[nodiscard]] std::int64_t threads() const { return groups * group_size; }
  [[nodiscard]] std::int64_t block_columns() const { return steps * groups * step_columns; }

  [[nodiscard]] std::int64_t step_bytes(const MatvecSize& size) const {
    return threads() * turns * step_columns * size.halves * pack_bytes;
  }

  [[nodiscard]] std::string name() const {
    return fmt::format("matvec:{}x{}:{}x{}:{}/{}", group_size, turns, groups, step_columns, stages,
                       steps);
  }
};

double estimate_matvec_us(const Streaming& streaming, const MatvecSize& size, const Card& card) {
  const auto blocks = static_cast<double>(divide_up(size.columns, streaming.block_columns()));
  const double peak = std::ceil(blocks / card.multiprocessors);
  const double bytes =
      peak * card.multiprocessors *
      static_cast<double>(streaming.block_columns() * size.halves * size.packs * pack_bytes);
  const auto in_a_thread = static_cast<double>(
      streaming.turns * (2 + streaming.step_columns * size.halves * streaming.steps));
  return 1.1 + bytes / card.bytes_per_us + 0.015 * in_a_thread + 0.1 * peak;
}

std::vector<Streaming> rank_streamings(const MatvecSize& size, const Card& card) {
  // Half, so that the next kernel can start beside it.
  const std::int64_t most_bytes = card.shared_bytes_per_block / 2 - (8 << 10);
  std::vector<Streaming> found;
  const auto add = [&](Streaming streaming) {
    const auto sums = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(size.rows)) *
                      size.halves * streaming.step_columns;
    if (sums > 32 || streaming.turns * streaming.step_columns * size.halves > 16) return;
    for (; streaming.block_columns() * size.rows <= streaming.threads() && streaming.steps <= 16;
         streaming.steps *= 2) {
      streaming.stages =
          std::min({streaming.steps, std::int64_t{3}, most_bytes / streaming.step_bytes(size)});
      if (streaming.stages >= std::min<std::int64_t>(streaming.steps, 2))
        found.push_back(streaming);
    }
  };
  for (std::int64_t turns = 1; turns <= size.most_turns(); ++turns) {
    const std::int64_t group_size = 32 * divide_up(size.packs, 32 * turns);
    if (group_size > most_threads || divide_up(size.packs, group_size) < turns) continue;
    for (std::int64_t groups = divide_up(96, group_size); groups == 1 || groups * group_size <= 256;
         groups *= 2) {
      for (const std::int64_t step_columns : {1, 2, 4, 8})
        add({turns, group_size, groups, step_columns, 1});
    }
  }
  std::ranges::stable_sort(found, {}, [&](const Streaming& streaming) {
    return estimate_matvec_us(streaming, size, card);
  });
  return found;
}

void define_left(KernelSource& source, const Lowering& lowering) {
  const Instruction& matmul = lowering.instruction;
  std::vector<std::string> extras;
  std::vector<DType> types = {DType::Float32};
  bool are_constant = true;
  for (const std::size_t extra : extras_of(matmul, 0)) {
    extras.push_back(source.rows(extra, matmul.inputs[extra], -1, Length::Fixed));
    types.push_back(matmul.inputs[extra].dtype);
    are_constant = are_constant && lowering.is_constant(extra);
  }
  source.define_type("Left", source.rows(0, matmul.inputs[0], -1, Length::Fixed));
  source.define_type("Extras", list_of(extras));
  source.define_flag("are_extras_constant", are_constant);
  source.define_function("prologue", expression_on(matmul, 0), types);
  source.define_flag("is_normalised", norm_of(matmul).has_value());
  source.define_flag("is_centred", norm_of(matmul) == op::layer_norm);
  source.define_number("epsilon", attribute(matmul, attr::epsilon));
}

KernelPointer make_matvec(const Lowering& lowering, const Streaming& streaming) {
  const Instruction& matmul = lowering.instruction;
  const MatvecSize size(matmul);
  const View& weights = matmul.inputs[1];
  KernelSource source(lowering, "matvec/matvec");
  define_epilogue(source, matmul, -1);
  define_left(source, lowering);
  source.define_type("Right",
                     source.rows(1, select_axes(weights, {weights.rank() - 1}),
                                 select_axes(weights, {weights.rank() - 2}), Length::Fixed));
  source.define_flag("are_weights_constant", lowering.is_constant(1));
  source.define_index("gate", attribute(matmul, attr::gate));
  source.define_index("real_rows", size.rows);
  source.define_index("row_count",
                      static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(size.rows)));
  source.define_index("depth", size.depth);
  source.define_index("column_count", size.columns);
  source.define_index("group_size", streaming.group_size);
  source.define_index("turns", streaming.turns);
  source.define_index("step_columns", streaming.step_columns);
  source.define_index("steps", streaming.steps);
  source.define_index("stages", streaming.stages);
  return source.build(
      {.blocks = static_cast<unsigned>(divide_up(size.columns, streaming.block_columns())),
       .threads = static_cast<unsigned>(streaming.threads()),
       .shared_bytes = static_cast<unsigned>(streaming.stages * streaming.step_bytes(size))},
      estimate_matvec_us(streaming, size, lowering.card()));
}

}  // namespace

bool suits_matvec(const Card& card, const Instruction& matmul) {
  if (matmul.opcode != op::matmul || matmul.outputs[0].size() == 0) return false;
  const MatvecSize size(matmul);
  const View& weights = matmul.inputs[1];
  return size.rows <= most_rows && size.packs >= 16 &&
         size.packs <= most_threads * size.most_turns() && card.has_tensor_cores() &&
         footprint(weights).size() == size.depth * size.columns * size.halves &&
         weights.strides.end()[-2] == 1 && byte_alignment(weights) >= pack_bytes &&
         size.depth * size_of(weights.dtype) % pack_bytes == 0 &&
         arithmetic_type(core_of(matmul)) == DType::Float32 && matmul.epilogue.inputs == 1 &&
         !matmul.prologues.contains(1);
}

std::vector<Candidate> matvec_candidates(const Lowering& lowering) {
  // Its sizes are compiled in, and only those of weights are sure to stay the same.
  const bool may_vary = lowering.has_open_sizes() && !lowering.is_constant(1);
  if (!suits_matvec(lowering.card(), lowering.instruction) ||
      (may_vary && !is_wrapped(lowering.instruction)))
    return {};
  std::vector<Candidate> candidates;
  for (const Streaming& streaming :
       rank_streamings(MatvecSize(lowering.instruction), lowering.card()))
    candidates.push_back(
        {streaming.name(), [&lowering, streaming] { return make_matvec(lowering, streaming); }});
  return candidates;
}

}  // namespace braid::cuda
