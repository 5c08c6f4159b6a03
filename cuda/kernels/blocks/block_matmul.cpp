#include <braid/cuda/kernels/blocks/blocking.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/view.h>

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace braid::cuda {
namespace {

/// Nothing if a column's values are not neighbours.
std::optional<BlockValues> values_of(const View& view) {
  const auto width = static_cast<std::int64_t>(size_of(view.dtype));
  const auto step = [&](int axis) { return view.shape[axis] > 1 ? view.strides[axis] : 0; };
  if (step(1) != 0 && step(1) != 1) return std::nullopt;
  std::int64_t alignment = 16;
  for (const std::int64_t elements : {view.offset, step(0), step(1) * view.shape[1]})
    alignment = std::gcd(alignment, elements * width);
  return BlockValues{width, alignment, step(1) != 0, step(0) != 0};
}

std::string columns_of(KernelSource& source, const Instruction& matmul, std::size_t input) {
  return source.rows(input, matmul.inputs[input], 1, Length::Fixed);
}

void define_copy(KernelSource& source, std::string_view name, const BlockCopy& copy) {
  source.define_index(fmt::format("{}_count", name), copy.count);
  source.define_index(fmt::format("{}_bytes", name), copy.bytes);
  source.define_index(fmt::format("{}_piece", name), copy.piece_bytes);
  source.define_flag(fmt::format("is_{}_skewed", name), copy.is_skewed);
}

/// Blocks start wherever the kernel before leaves room, so two may share a multiprocessor while
/// another is idle. Long ones prevent that by taking over half of its shared memory. Two such
/// kernels could not overlap, but a decoder has a product with a norm between any two.
std::int64_t claimed_bytes(const BlockedSize& size, const Blocking& way, const Card& card) {
  const std::int64_t weight_bytes = size.columns * size.halves * size.depth * size.bits / 8;
  const bool keeps_apart = card.has_early_launch() && way.is_resident && way.crowd == 1 &&
                           !size.needs_whole_rows && weight_bytes >= way.blocks * (48 << 10);
  return std::max<std::int64_t>(way.shared_bytes,
                                keeps_apart ? card.shared_bytes_per_block / 2 + 512 : 0);
}

KernelPointer make_blocked(const Lowering& lowering, const BlockedSize& size, const Blocking& way) {
  const Instruction& matmul = lowering.instruction;
  KernelSource source(lowering, "blocks/block_matmul");
  define_epilogue(source, matmul, -1);
  define_left_rows(source, lowering);
  source.define_type("Codes", columns_of(source, matmul, 1));
  source.define_type("ScaleRows", columns_of(source, matmul, scales_input));
  source.define_type("ZeroRows", columns_of(source, matmul, zeros_input));
  define_copy(source, "scale", way.scales);
  define_copy(source, "zero", way.zeros);
  source.define_flag("are_weights_constant", lowering.is_constant(1) &&
                                                 lowering.is_constant(scales_input) &&
                                                 lowering.is_constant(zeros_input));
  source.define_type("Half", to_string(size.half));
  source.define_size("real_rows", size.rows);
  source.add_code(fmt::format("#define BRAID_RESIDENT {:d}", way.is_resident));
  const bool is_light = way.warps() <= 8 || way.held_values <= 32;
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, std::int64_t>>{
           {"gate", attribute(matmul, attr::gate)},
           {"halves", size.halves},
           {"bits", size.bits},
           {"block_size", size.block},
           {"parts", size.parts},
           {"depth", size.depth},
           {"column_count", size.columns},
           {"row_count", way.row_count},
           {"tiles", way.tiles},
           {"run_bytes", way.run_bytes},
           {"depth_warps", way.depth_warps},
           {"stages", way.stages},
           {"span", way.span},
           {"row_bytes", way.row_bytes},
           {"ring_bytes", way.ring_bytes},
           {"spare_bytes", way.spare_bytes},
           {"least_blocks", way.is_resident && is_light ? 2 : 1}})
    source.define_index(name, value);
  KernelPointer kernel = source.build(
      {.blocks = static_cast<unsigned>(way.blocks),
       .threads = static_cast<unsigned>(32 * way.warps()),
       .shared_bytes = static_cast<unsigned>(claimed_bytes(size, way, lowering.card())),
       .layers = static_cast<unsigned>(divide_up(size.rows, way.row_count))},
      way.latency_us);
  kernel->name = way.name();
  return kernel;
}

KernelPointer make_direct(const Lowering& lowering) {
  const Instruction& matmul = lowering.instruction;
  return make_direct_matmul(lowering, [&](KernelSource& source) {
    source.add_code("#include <braid/cuda/kernels/blocks/block_columns.cuh>");
    std::string parts;
    for (const std::size_t input : {std::size_t{1}, scales_input, zeros_input})
      parts += ", " + columns_of(source, matmul, input);
    return fmt::format("BlockColumns<T, {}, {}{}>", attribute(matmul, attr::bits),
                       attribute(matmul, attr::block), parts);
  });
}

}  // namespace

std::optional<BlockedSize> BlockedSize::of(const Instruction& matmul) {
  const View& left = matmul.inputs[0];
  const View& result = matmul.outputs[0];
  const std::int64_t bits = attribute(matmul, attr::bits);
  const std::int64_t block = attribute(matmul, attr::block);
  const std::optional<BlockValues> codes = values_of(matmul.inputs[1]);
  const std::optional<BlockValues> scales = values_of(matmul.inputs[scales_input]);
  const std::optional<BlockValues> zeros = values_of(matmul.inputs[zeros_input]);
  if (!codes || !scales || !zeros || !codes->is_per_block || codes->alignment < 16 ||
      left.size() == 0 || result.size() == 0 || left.shape[1] % (32 / bits) != 0 ||
      block >= 1 << 30 || arithmetic_type(core_of(matmul)) != DType::Float32 ||
      matmul.epilogue.inputs > 1)
    return std::nullopt;
  const DType factor = left_factor_type(matmul);
  return BlockedSize{.rows = result.shape[0],
                     .depth = left.shape[1],
                     .columns = result.shape[1],
                     .halves = matmul.inputs[1].shape[0] / result.shape[1],
                     .bits = bits,
                     .block = block,
                     .half = factor == DType::Float16 ? factor : DType::BFloat16,
                     .parts = size_of(factor) == 2 ? 1 : 3,
                     .needs_whole_rows = norm_of(matmul) || !matmul.prologues.empty(),
                     .scales = *scales,
                     .zeros = *zeros};
}

bool suits_blocks(const Card& card, const Instruction& matmul) {
  const std::optional<BlockedSize> size = BlockedSize::of(matmul);
  return size && !rank_blockings(*size, card).empty();
}

std::vector<Candidate> block_matmul_candidates(const Lowering& lowering) {
  std::vector<Candidate> candidates;
  if (std::optional<BlockedSize> size = BlockedSize::of(lowering.instruction)) {
    size->typical_rows = lowering.typical(size->rows);
    for (const Blocking& way : rank_blockings(*size, lowering.card())) {
      candidates.push_back({way.name(), [&lowering, size = *size, way] {
                              return make_blocked(lowering, size, way);
                            }});
    }
  }
  if (!has_norm_or_gate(lowering.instruction)) {
    candidates.push_back(
        {"direct", [&lowering] { return make_direct(lowering); }, !candidates.empty()});
  }
  return candidates;
}

}  // namespace braid::cuda
