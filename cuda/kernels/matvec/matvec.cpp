#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <tuple>

namespace braid::cuda {
namespace {

constexpr std::int64_t most_scalar_rows = 4;
constexpr std::int64_t most_rows = 16;
constexpr std::int64_t most_threads = 512;
constexpr std::int64_t pack_bytes = 16;

/// A matmul in the kernel's terms.
struct MatvecSize {
  explicit MatvecSize(const Instruction& matmul)
      : depth(matmul.inputs[0].shape.back()),
        columns(matmul.outputs[0].shape.back()),
        rows(matmul.outputs[0].size() / columns),
        packs(depth * static_cast<std::int64_t>(size_of(matmul.inputs[1].dtype)) / pack_bytes),
        halves(matmul.inputs[1].shape.back() / columns),
        is_normalised(norm_of(matmul).has_value()) {}

  [[nodiscard]] bool needs_tensor_cores() const { return rows > most_scalar_rows; }

  [[nodiscard]] std::int64_t padded_rows() const {
    return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(rows));
  }

  /// A thread keeps its packs of its rows in registers.
  [[nodiscard]] std::int64_t most_turns() const {
    return 8 / (needs_tensor_cores() ? padded_rows() / 8 : padded_rows());
  }

  /// On the tensor cores, a block's threads share eight columns.
  [[nodiscard]] std::int64_t most_packs() const {
    return most_threads / (needs_tensor_cores() ? 8 : 1) * most_turns();
  }

  /// Copies of whole columns start later than a thread's own, but reach a higher rate. On the
  /// tensor cores, a warp's own would be of half lines.
  [[nodiscard]] bool suits_bulk_copies(const Card& card) const {
    const std::int64_t least_bytes = (needs_tensor_cores() ? 8 : 24) << 20;
    return card.has_warp_groups() && columns * halves * packs * pack_bytes >= least_bytes;
  }

  /// For those. A column is followed by a pack of zeros. On the tensor cores two columns are read
  /// at once, so they start in different halves of the banks.
  [[nodiscard]] std::int64_t pitch() const {
    const std::int64_t skew = needs_tensor_cores() ? 4 : 0;
    return divide_up(packs + 1 - skew, 8) * 8 + skew;
  }

  std::int64_t depth, columns, rows, packs, halves;
  bool is_normalised;
};

/// How a block shares out its work, in the words of matvec_weights.cuh.
struct Streaming {
  std::int64_t turns, group_size, groups, slots;
  std::int64_t pitch;  ///< Zero unless it copies in bulk.
  std::int64_t steps = 1, stages = 1;

  [[nodiscard]] std::int64_t threads() const { return groups * group_size; }
  [[nodiscard]] std::int64_t weight_columns() const { return steps * groups * slots; }

  [[nodiscard]] std::int64_t step_bytes() const {
    return groups * slots * (pitch > 0 ? pitch : group_size * turns) * pack_bytes;
  }

  /// Without the tensor cores, each of a block's results has a thread.
  [[nodiscard]] std::int64_t most_steps(const MatvecSize& size) const {
    return size.needs_tensor_cores() ? INT64_MAX : group_size * size.halves / (slots * size.rows);
  }

  [[nodiscard]] std::int64_t blocks(const MatvecSize& size) const {
    return divide_up(size.columns * size.halves, weight_columns());
  }

  [[nodiscard]] std::string name() const {
    return fmt::format("matvec:{}x{}:{}x{}:{}/{}", group_size, turns, groups, slots, stages, steps);
  }
};

/// Microseconds for a unit of each thing that a multiprocessor does beside reading weights. They
/// are fitted to whole layers of decoders on an H200, with the weights out of the cache.
struct Fit {
  double block, step, left_pack, unfilled_ring;
};

constexpr Fit scalar_fit{.block = 0.14, .step = 0.185, .left_pack = 0.039, .unfilled_ring = 0.15};
constexpr Fit mma_fit{.block = 0.53, .step = 0.1, .left_pack = 0.1, .unfilled_ring = 0.15};

double estimate_matvec_us(const Streaming& streaming, const MatvecSize& size, const Card& card) {
  const std::int64_t registers = 32 + streaming.turns * (size.is_normalised ? 16 : 8);
  const std::int64_t resident = std::max<std::int64_t>(
      std::min({card.shared_bytes_per_block / (streaming.stages * streaming.step_bytes() + 2048),
                card.threads_per_multiprocessor / streaming.threads(),
                card.registers_per_multiprocessor / (registers * streaming.threads())}),
      1);
  // On the busiest multiprocessor, which can take at most twice its share of the bandwidth.
  const std::int64_t blocks = divide_up(streaming.blocks(size), card.multiprocessors);
  const std::int64_t columns = std::max(
      size.columns * size.halves, blocks * streaming.weight_columns() * card.multiprocessors / 2);
  const std::int64_t rounds = divide_up(blocks, resident);

  const Fit& fit = size.needs_tensor_cores() ? mma_fit : scalar_fit;
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  return 0.8 + real(columns * size.packs * pack_bytes) / card.bytes_per_us +
         fit.block * real(blocks) + fit.step * real(rounds * streaming.steps) +
         fit.left_pack * real(rounds * streaming.turns * (size.is_normalised ? 3 : 1)) +
         (streaming.stages == 1 ? fit.unfilled_ring * real(rounds - 1) : 0);
}

/// The ways to share out one step.
std::vector<Streaming> single_steps(const MatvecSize& size, const Card& card) {
  const std::int64_t pitch = size.suits_bulk_copies(card) ? size.pitch() : 0;
  const std::int64_t lanes = size.needs_tensor_cores() ? 4 : 32;  // Of a warp, on one column.
  std::vector<Streaming> found;
  for (std::int64_t turns = 1; turns <= size.most_turns(); ++turns) {
    const std::int64_t warps = divide_up(size.packs, lanes * turns);
    if (32 * warps > most_threads || divide_up(size.packs, lanes * warps) < turns) continue;
    if (size.needs_tensor_cores()) {
      if (warps >= 4) found.push_back({turns, lanes * warps, 8, 1, pitch});
      continue;
    }
    for (std::int64_t groups = divide_up(3, warps); groups == 1 || groups * warps <= 8;
         groups *= 2) {
      for (std::int64_t slots = size.halves; slots <= 8 && turns * slots <= 16; slots *= 2)
        found.push_back({turns, lanes * warps, groups, slots, pitch});
    }
  }
  return found;
}

/// The stages in all of a multiprocessor's shared memory. Zero if too few fit.
std::int64_t stages_filling(const Streaming& streaming, const Card& card) {
  const std::int64_t room = (card.shared_bytes_per_block - (20 << 10)) / streaming.step_bytes();
  const std::int64_t most = streaming.pitch > 0 ? 16 : 3;
  return room >= 2 ? std::min({streaming.steps, room, most}) : 0;
}

/// One block on each multiprocessor. If there were room for two, some would get two and others
/// none.
std::vector<Streaming> filling_the_card(const MatvecSize& size, const Card& card) {
  std::vector<Streaming> found;
  for (Streaming streaming : single_steps(size, card)) {
    streaming.steps = divide_up(streaming.blocks(size), card.multiprocessors);
    streaming.stages = stages_filling(streaming, card);
    if (streaming.stages > 0) found.push_back(streaming);
  }
  return found;
}

/// The stages in half a multiprocessor's shared memory, so that the next kernel can start beside
/// it. Zero if too few fit.
std::int64_t stages_leaving_room(const Streaming& streaming, const Card& card) {
  const std::int64_t room = (card.shared_bytes_per_block / 2 - (8 << 10)) / streaming.step_bytes();
  const std::int64_t stages = std::min({streaming.steps, std::int64_t{3}, room});
  return stages >= std::min<std::int64_t>(streaming.steps, 2) ? stages : 0;
}

std::vector<Streaming> leaving_room(const MatvecSize& size, const Card& card) {
  std::vector<Streaming> found;
  for (Streaming streaming : single_steps(size, card)) {
    const std::int64_t most_steps = std::min<std::int64_t>(streaming.most_steps(size), 16);
    for (; streaming.steps <= most_steps; streaming.steps *= 2) {
      streaming.stages = stages_leaving_room(streaming, card);
      if (streaming.stages > 0) found.push_back(streaming);
    }
  }
  return found;
}

/// For large weights, best first. The longer a multiprocessor's share lasts, the more it matters
/// that all end together.
std::vector<Streaming> for_large_weights(const MatvecSize& size, const Card& card) {
  std::vector<Streaming> found;
  for (Streaming streaming : single_steps(size, card)) {
    const std::int64_t share = divide_up(streaming.blocks(size), card.multiprocessors);
    const std::int64_t step_bytes = streaming.step_bytes();
    const std::int64_t most_steps = streaming.most_steps(size);
    if (share * step_bytes <= 600 << 10) {  // Two blocks, which can start beside the kernel before.
      streaming.steps = std::min(divide_up(share, 2), most_steps);
      streaming.stages = stages_leaving_room(streaming, card);
    } else if (share * step_bytes <= 1 << 20 && share <= most_steps) {  // One, with all the room.
      streaming.steps = share;
      streaming.stages = stages_filling(streaming, card);
    } else {  // Many short ones, each with enough columns to be worth reading the rows for.
      const std::int64_t steps =
          std::max(divide_up(90 << 10, step_bytes), divide_up(12, streaming.weight_columns()));
      streaming.steps = std::min(steps, most_steps);
      streaming.stages = std::min<std::int64_t>(stages_leaving_room(streaming, card), 2);
    }
    // Half the room may not hold even two columns.
    if (streaming.stages == 0 && streaming.slots == size.halves) {
      streaming.steps = std::min(share, most_steps);
      streaming.stages = stages_filling(streaming, card);
    }
    if (streaming.stages > 0) found.push_back(streaming);
  }
  // Steps of about 32 KiB, and few threads, whose registers leave room for other kernels.
  std::ranges::stable_sort(found, {}, [](const Streaming& streaming) {
    return std::tuple(std::abs(streaming.step_bytes() - (32 << 10)) / (6 << 10),
                      std::abs(streaming.turns - 4), streaming.threads());
  });
  return found;
}

std::vector<Streaming> rank_streamings(const MatvecSize& size, const Card& card) {
  const bool is_large = size.suits_bulk_copies(card);
  if (is_large && !size.needs_tensor_cores()) return for_large_weights(size, card);
  const bool fills = size.needs_tensor_cores() && (is_large || size.packs > 256);
  std::vector<Streaming> found = fills ? filling_the_card(size, card) : leaving_room(size, card);
  std::ranges::stable_sort(found, {}, [&](const Streaming& streaming) {
    return estimate_matvec_us(streaming, size, card);
  });
  return found;
}

KernelPointer make_matvec(const Lowering& lowering, const Streaming& streaming) {
  const Instruction& matmul = lowering.instruction;
  const MatvecSize size(matmul);
  const View& weights = matmul.inputs[1];
  KernelSource source(lowering, size.needs_tensor_cores() ? "matvec/matvec_mma" : "matvec/matvec");
  define_epilogue(source, matmul, -1);
  define_left_rows(source, lowering);
  source.define_type("Right",
                     source.rows(1, select_axes(weights, {weights.rank() - 1}),
                                 select_axes(weights, {weights.rank() - 2}), Length::Fixed));
  source.define_flag("are_weights_constant", lowering.is_constant(1));
  source.define_index("gate", attribute(matmul, attr::gate));
  source.define_index("halves", size.halves);
  if (size.needs_tensor_cores()) {
    source.define_size("real_rows", size.rows);
  } else {
    source.add_code(fmt::format("constexpr {} real_rows;", fixed_number(size.rows)));
    source.define_index("step_columns", streaming.slots / size.halves);
  }
  source.define_index("row_count", size.padded_rows());
  source.define_index("depth", size.depth);
  source.define_index("column_count", size.columns);
  source.define_index("group_size", streaming.group_size);
  source.define_index("turns", streaming.turns);
  source.define_index("steps", streaming.steps);
  source.define_index("stages", streaming.stages);
  source.define_flag("copies_in_bulk", streaming.pitch > 0);
  source.define_index("pitch", streaming.pitch);
  // A kernel that fills the card has no room to start much before its turn.
  source.define_index("early_stages", size.needs_tensor_cores() ? 1 : streaming.stages);
  return source.build(
      {.blocks = static_cast<unsigned>(streaming.blocks(size)),
       .threads = static_cast<unsigned>(streaming.threads()),
       .shared_bytes = static_cast<unsigned>(streaming.stages * streaming.step_bytes())},
      estimate_matvec_us(streaming, size, lowering.card()));
}

}  // namespace

void define_left_rows(KernelSource& source, const Lowering& lowering) {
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

DType left_factor_type(const Instruction& matmul) {
  const Expression& prologue = expression_on(matmul, 0);
  if (!prologue.empty()) return kept_type(prologue.steps.back());
  return norm_of(matmul) ? DType::Float32 : matmul.inputs[0].dtype;
}

bool suits_matvec(const Card& card, const Instruction& matmul) {
  if (matmul.opcode != op::matmul || matmul.outputs[0].size() == 0) return false;
  const MatvecSize size(matmul);
  const View& weights = matmul.inputs[1];
  const DType left = left_factor_type(matmul);
  // With nothing to take in, the tiled kernel is the faster on the tensor cores.
  if (size.needs_tensor_cores() &&
      (!is_wrapped(matmul) || left != weights.dtype || size_of(left) != 2))
    return false;
  return size.rows <= most_rows && size.packs >= 16 && size.packs <= size.most_packs() &&
         card.has_tensor_cores() &&
         distinct_elements(select_axes(weights, all_axes(weights.rank() - 2))) == 1 &&
         footprint(weights).size() == size.depth * size.columns * size.halves &&
         weights.strides.end()[-2] == 1 && byte_alignment(weights) >= pack_bytes &&
         size.depth * size_of(weights.dtype) % pack_bytes == 0 &&
         arithmetic_type(core_of(matmul)) == DType::Float32 && matmul.epilogue.inputs == 1 &&
         !matmul.prologues.contains(1) && !rank_streamings(size, card).empty();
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
