#include <braid/cuda/kernels/attention/attention.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/view.h>

#include <fmt/core.h>

#include <algorithm>

namespace braid::cuda {
namespace {

std::int64_t count_blocks(const View& output, std::int64_t queries_in_a_block) {
  const std::int64_t queries = output.shape.end()[-2];
  return output.size() / (queries * output.shape.back()) * divide_up(queries, queries_in_a_block);
}

/// With what attention_softmax.cuh needs.
KernelSource begin_source(const Lowering& lowering, std::string path, std::int64_t tile_queries) {
  const Instruction& instruction = lowering.instruction;
  const std::span inputs = instruction.inputs;
  KernelSource source(lowering, std::move(path));
  define_softmax(source, instruction, inputs[0], inputs[1]);
  source.define_size("query_tiles", divide_up(inputs[0].shape.end()[-2], tile_queries));
  source.define_type("Queries", source.rows(0, inputs[0], -1, Length::Fixed));
  source.define_type("Keys", source.rows(1, inputs[1], -1, Length::Fixed));
  source.define_type("Values", source.rows(2, inputs[2], -1, Length::Fixed));
  const bool has_mask = core_of(instruction).inputs.size() > mask_input;
  source.define_type("Mask", has_mask
                                 ? source.rows(mask_input, inputs[mask_input], -1, Length::Ragged)
                                 : "Absent");
  const std::vector<View> operands = operands_of(instruction);
  source.define_type("Output", source.wrapped(inputs.size(), [&](std::size_t i) {
    return source.rows(i, operands[i], -1, Length::Fixed);
  }));
  return source;
}

/// Whether keys and values are alike, with widths that are multiples of these.
bool has_heads(const View& keys, const View& values, std::int64_t of_keys, std::int64_t widest) {
  const auto fits = [&](const View& view, std::int64_t multiple) {
    return view.size() > 0 && view.shape.back() % multiple == 0 && view.shape.back() <= widest;
  };
  return keys.dtype == values.dtype && fits(keys, of_keys) && fits(values, 8);
}

bool suits_warps(const Card& card, const Instruction& attention,
                 const scheduler::KernelOptions& options) {
  const std::span inputs = attention.inputs;
  return inputs[0].dtype == inputs[1].dtype && inputs[0].size() > 0 &&
         fits_warps(card, inputs[0].shape.end()[-2], inputs[1], inputs[2], options);
}

bool suits_tiles(const Card& card, const Instruction& attention) {
  const std::span inputs = attention.inputs;
  return card.has_warp_groups() && size_of(inputs[0].dtype) == 2 &&
         inputs[0].dtype == inputs[1].dtype && inputs[0].size() > 0 &&
         has_heads(inputs[1], inputs[2], 8, 256);
}

KernelPointer make_for_warps(const Lowering& lowering, std::int64_t warps, bool starts_early) {
  const bool is_3xtf32 = factors_of(lowering) == Factors::ThreeTf32;
  KernelSource source = begin_source(lowering, "attention/attention", 16);
  source.define_flag("is_3xtf32", is_3xtf32);
  if (!starts_early) source.start_late();
  return source.build(
      {.blocks = static_cast<unsigned>(count_blocks(lowering.instruction.outputs[0], 16)),
       .threads = static_cast<unsigned>(32 * warps)},
      estimate_us(lowering, kernel_start_us + 1, is_3xtf32 ? 2.5e5 : 1e6));
}

KernelPointer make_tiled(const Lowering& lowering, std::int64_t tile_keys) {
  constexpr std::int64_t tile_queries = 64;
  const std::span inputs = lowering.instruction.inputs;
  const Card& card = lowering.card();
  const auto row_bytes = [&](std::size_t input) {
    return divide_up(inputs[input].shape.back(), 64) * 128;
  };
  const auto bytes_for = [&](std::int64_t stages) {
    return tile_queries * row_bytes(0) + stages * tile_keys * (row_bytes(1) + row_bytes(2));
  };
  const std::int64_t steps = divide_up(lowering.typical(inputs[1].shape.end()[-2]), tile_keys);
  const std::int64_t stages = steps > 2 && 2 * bytes_for(3) < card.shared_bytes_per_block ? 3 : 2;
  const std::int64_t blocks = count_blocks(lowering.instruction.outputs[0], tile_queries);
  // Long blocks take enough memory that no multiprocessor gets more than its share of them.
  const std::int64_t share = divide_up(blocks, card.multiprocessors);
  const std::int64_t least_bytes = steps > 3 ? card.shared_bytes_per_block / (share + 1) + 1024 : 0;

  KernelSource source = begin_source(lowering, "attention/attention_tiled", tile_queries);
  source.define_index("tile_keys", tile_keys);
  source.define_index("stages", stages);
  source.define_type("Spans", core_of(lowering.instruction).inputs.size() > spans_input
                                  ? source.rows(spans_input, inputs[spans_input], -1, Length::Fixed)
                                  : "Absent");
  source.define_size("query_stride", inputs[0].strides.end()[-2]);
  source.define_size("key_stride", inputs[1].strides.end()[-2]);
  source.define_size("value_stride", inputs[2].strides.end()[-2]);
  return source.build(
      {.blocks = static_cast<unsigned>(blocks),
       .threads = 128,
       .shared_bytes = static_cast<unsigned>(std::max(bytes_for(stages), least_bytes))},
      estimate_us(lowering, kernel_start_us + 1, 2.2e6));
}

std::vector<Candidate> candidates_for_warps(const Lowering& lowering) {
  if (!suits_warps(lowering.card(), lowering.instruction, lowering.options)) return {};
  const View& output = lowering.instruction.outputs[0];
  const std::int64_t keys = lowering.instruction.inputs[1].shape.end()[-2];
  // More warps finish a block sooner, but each costs shared memory and work at the end.
  const bool is_card_full = count_blocks(output, 16) > 4 * lowering.card().multiprocessors;
  const std::int64_t most_warps = is_card_full ? 2 : output.shape.back() > 64 ? 4 : 8;
  const std::int64_t warps = std::min(divide_up(lowering.typical(keys), 16), most_warps);

  // Blocks that start early crowd onto the few multiprocessors that the kernel before left empty.
  std::vector<Candidate> candidates;
  for (const bool starts_early : {is_card_full, !is_card_full}) {
    if (starts_early && !lowering.card().has_early_launch()) continue;
    for (std::int64_t count = warps; count > 0 && count >= warps / 2; count /= 2) {
      candidates.push_back({fmt::format("attention:{}:{}", count, starts_early ? "early" : "late"),
                            [&lowering, count, starts_early] {
                              return make_for_warps(lowering, count, starts_early);
                            }});
    }
  }
  return candidates;
}

std::vector<Candidate> candidates_for_tiles(const Lowering& lowering) {
  if (!suits_tiles(lowering.card(), lowering.instruction)) return {};
  const std::span inputs = lowering.instruction.inputs;
  const std::int64_t width = std::max(inputs[1].shape.back(), inputs[2].shape.back());
  std::vector<std::int64_t> tiles = {64};
  // Many short blocks do better if more of them fit on a multiprocessor.
  const std::int64_t keys_in_all = lowering.typical(inputs[1].shape.end()[-2]);
  const bool are_many_and_short =
      keys_in_all <= 256 &&
      count_blocks(lowering.instruction.outputs[0], 64) > 2 * lowering.card().multiprocessors;
  if (width <= 128 && inputs[1].shape.end()[-2] > 64)
    tiles.insert(width <= 64 && !are_many_and_short ? tiles.begin() : tiles.end(), 128);
  std::vector<Candidate> candidates;
  candidates.reserve(tiles.size());
  for (const std::int64_t keys : tiles) {
    candidates.push_back({fmt::format("attention_tiled:{}", keys),
                          [&lowering, keys] { return make_tiled(lowering, keys); }});
  }
  return candidates;
}

/// cuDNN compiles a kernel for each size, which pays only on long sequences.
bool suits_library(const Lowering& lowering) {
  const Instruction& attention = lowering.instruction;
  return attention.inputs.size() == mask_input && size_of(attention.inputs[0].dtype) == 2 &&
         attention.inputs[0].shape.end()[-2] > 64 && attention.inputs[1].shape.end()[-2] >= 512 &&
         attribute(attention, attr::scale) > 0 && !attribute(attention, attr::causal) &&
         !attribute(attention, attr::nan_to_zero) && !lowering.has_open_sizes();
}

}  // namespace

void define_softmax(KernelSource& source, const Instruction& attention, const View& queries,
                    const View& keys) {
  source.define_type("T", "float");
  source.define_number("scale", attribute(attention, attr::scale));
  source.define_flag("is_causal", attribute(attention, attr::causal));
  source.define_flag("masked_to_zero", attribute(attention, attr::masked_to_zero));
  source.define_flag("nan_to_zero", attribute(attention, attr::nan_to_zero));
  source.define_size("query_count", queries.shape.end()[-2]);
  source.define_size("key_count", keys.shape.end()[-2]);
}

bool fits_warps(const Card& card, std::int64_t queries, const View& keys, const View& values,
                const scheduler::KernelOptions& options) {
  // Wider heads in 3xTF32 spill registers, and for many queries separate products are then faster.
  const bool is_3xtf32 = keys.dtype == DType::Float32 && !options.allow_tf32;
  const std::int64_t widest = is_3xtf32 && queries > 16 ? 64 : 128;
  return card.has_tensor_cores() && keys.dtype != DType::Float64 &&
         has_heads(keys, values, 16, widest);
}

bool can_run_attention(const Card& card, const Instruction& instruction,
                       const scheduler::KernelOptions& options) {
  return suits_warps(card, instruction, options) || suits_tiles(card, instruction);
}

std::vector<Candidate> attention_candidates(const Lowering& lowering) {
  // Tiles do less work in all, but share it among a quarter as many blocks.
  const View& output = lowering.instruction.outputs[0];
  const bool prefers_tiles =
      output.shape.end()[-2] > 32 && count_blocks(output, 16) > lowering.card().multiprocessors;
  std::vector<Candidate> candidates = candidates_for_warps(lowering);
  const std::vector<Candidate> tiled = candidates_for_tiles(lowering);
  candidates.insert(prefers_tiles ? candidates.begin() : candidates.end(), tiled.begin(),
                    tiled.end());
  if (is_wrapped(lowering.instruction)) return candidates;
  const std::vector<Candidate> split = split_candidates(lowering);
  const bool prefers_split = lowering.instruction.inputs[1].shape.end()[-2] > 128 &&
                             count_blocks(output, 16) < lowering.card().multiprocessors;
  candidates.insert(prefers_split ? candidates.begin() : candidates.end(), split.begin(),
                    split.end());
  if (suits_library(lowering)) {
    // Tiles keep up with it on heads of 64, but take half as long again on those of 128.
    const bool prefers_library = work_of(lowering.instruction).operations > 5e10 &&
                                 (tiled.empty() || output.shape.back() > 64);
    candidates.insert(prefers_library ? candidates.begin() : candidates.end(),
                      {"cudnn", [&lowering] { return make_dnn_attention(lowering); }});
  }
  return candidates;
}

}  // namespace braid::cuda
