// The host's half of the attention kernels that pass keys and values through shared memory.

#include <braid/cuda/kernels/attention/attention.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/operators/attention.h>

#include <fmt/core.h>

#include <algorithm>

namespace braid::cuda {
namespace {

/// How many queries and keys a block has in shared memory at once.
struct Tiles {
  const Lowering& lowering;
  std::int64_t queries, keys;
  std::int64_t splits = 1;  ///< The blocks of a cluster, which divide the keys.

  [[nodiscard]] std::int64_t row_bytes(std::size_t input) const {
    const View& view = lowering.instruction.inputs[input];
    return divide_up(view.shape.back() * static_cast<std::int64_t>(size_of(view.dtype)), 128) * 128;
  }

  [[nodiscard]] std::int64_t bytes(std::int64_t stages, std::int64_t query_stages = 1) const {
    return query_stages * queries * row_bytes(0) + stages * keys * (row_bytes(1) + row_bytes(2));
  }

  [[nodiscard]] std::int64_t bands() const { return count_bands(lowering, queries); }

  [[nodiscard]] std::int64_t steps() const {
    return divide_up(lowering.typical(lowering.instruction.inputs[1].shape.end()[-2]), keys);
  }

  /// With what attention_tiles.cuh needs.
  [[nodiscard]] KernelSource begin(std::string path, std::int64_t key_warps = 1) const {
    const std::span inputs = lowering.instruction.inputs;
    KernelSource source = begin_attention(lowering, std::move(path), queries);
    source.define_index("tile_queries", queries);
    source.define_index("tile_keys", keys);
    source.define_index("splits", splits);
    source.define_index("warp_keys", keys / key_warps);
    const std::optional<std::size_t> spans = find_spans(lowering.instruction);
    source.define_type("Spans",
                       spans ? source.rows(*spans, inputs[*spans], -1, Length::Fixed) : "Absent");
    source.define_size("query_stride", inputs[0].strides.end()[-2]);
    source.define_size("key_stride", inputs[1].strides.end()[-2]);
    source.define_size("value_stride", inputs[2].strides.end()[-2]);
    return source;
  }

  /// Blocks that start early crowd onto the multiprocessors that the kernel before left empty. With
  /// this much memory each, none gets more than its share of them.
  [[nodiscard]] std::int64_t spreading_bytes() const {
    const Card& card = lowering.card();
    const std::int64_t share = divide_up(bands() * splits, card.multiprocessors);
    return card.has_early_launch() ? card.shared_bytes_per_block / (share + 1) + 1024 : 0;
  }

  [[nodiscard]] LaunchShape shape(std::int64_t clusters, std::int64_t warps,
                                  std::int64_t shared_bytes) const {
    return {.blocks = static_cast<unsigned>(clusters * splits),
            .threads = static_cast<unsigned>(32 * warps),
            .shared_bytes = static_cast<unsigned>(shared_bytes),
            .cluster = static_cast<unsigned>(splits)};
  }
};

/// For the tiles, and then for what the warps hand over.
std::int64_t shared_kernel_bytes(const Tiles& tiles, std::int64_t key_warps) {
  const std::int64_t columns =
      divide_up(tiles.lowering.instruction.inputs[2].shape.back(), 32) * 32;
  return std::max(tiles.bytes(1),
                  key_warps == 1 ? 0 : key_warps * tiles.queries * (columns + 8) * 4);
}

KernelPointer make_shared_kernel(const Tiles& tiles, std::int64_t key_warps) {
  const bool is_3xtf32 = factors_of(tiles.lowering) == Factors::ThreeTf32;
  KernelSource source = tiles.begin("attention/attention_shared", key_warps);
  source.define_flag("is_3xtf32", is_3xtf32);
  return source.build(
      tiles.shape(tiles.bands(), tiles.queries / 16 * key_warps,
                  std::max(shared_kernel_bytes(tiles, key_warps), tiles.spreading_bytes())),
      estimate_us(tiles.lowering, kernel_start_us + 1, is_3xtf32 ? 4e5 : 1.5e6));
}

KernelPointer make_tiled(const Tiles& tiles) {
  const bool has_room = 2 * tiles.bytes(3) < tiles.lowering.card().shared_bytes_per_block;
  const std::int64_t stages = tiles.steps() > 2 && has_room ? 3 : 2;
  KernelSource source = tiles.begin("attention/attention_tiled");
  source.define_index("stages", stages);
  return source.build(
      tiles.shape(tiles.bands(), 4,
                  std::max(tiles.bytes(stages), tiles.steps() > 3 ? tiles.spreading_bytes() : 0)),
      estimate_us(tiles.lowering, kernel_start_us + 1, 2.2e6));
}

bool has_mask(const Instruction& attention) {
  return core_of(attention).inputs.size() > mask_input;
}

/// Whether later queries are likely to see more keys.
bool is_triangular(const Instruction& attention) {
  return attribute(attention, attr::causal) || find_spans(attention);
}

KernelPointer make_pipelined(const Tiles& tiles) {
  const Card& card = tiles.lowering.card();
  const std::int64_t pairs = divide_up(tiles.bands(), 2);
  const bool is_even = !is_triangular(tiles.lowering.instruction);
  // If pairs would leave much of the card idle, it shares out single bands better itself.
  const bool in_pairs =
      !is_even && tiles.splits == 1 &&
      4 * pairs >= 3 * divide_up(pairs, card.multiprocessors) * card.multiprocessors;
  const bool has_many = in_pairs || (is_even && tiles.bands() > card.multiprocessors);
  const std::int64_t blocks =
      has_many ? std::min<std::int64_t>(in_pairs ? pairs : tiles.bands(), card.multiprocessors)
               : tiles.bands();
  const std::int64_t inbox_bytes = (tiles.splits - 1) * tiles.queries * (tiles.row_bytes(2) + 16);
  const auto bytes_for = [&](std::int64_t stages, std::int64_t query_stages) {
    constexpr std::int64_t barrier_bytes = 256;
    return tiles.bytes(stages, query_stages) + inbox_bytes + barrier_bytes;
  };
  const std::int64_t query_stages =
      has_many && bytes_for(2, 2) <= card.shared_bytes_per_block ? 2 : 1;
  const std::int64_t stages = bytes_for(3, query_stages) <= card.shared_bytes_per_block ? 3 : 2;
  KernelSource source = tiles.begin("attention/attention_pipelined");
  source.define_size("band_count", tiles.bands());
  source.define_flag("in_pairs", in_pairs);
  source.define_index("query_stages", query_stages);
  source.define_index("stages", stages);
  return source.build(tiles.shape(blocks, tiles.queries / 16 + 4, bytes_for(stages, query_stages)),
                      estimate_us(tiles.lowering, kernel_start_us + 1, 3e6));
}

std::int64_t widest_head(const Instruction& attention) {
  return std::max(attention.inputs[1].shape.back(), attention.inputs[2].shape.back());
}

std::vector<Candidate> one_group_candidates(const Lowering& lowering) {
  const Tiles narrow{lowering, 64, 64}, wide{lowering, 64, 128};
  std::vector<Tiles> all = {narrow};
  if (widest_head(lowering.instruction) <= 128 && narrow.steps() > 1) all.push_back(wide);
  // Many blocks that are short, or wait for masks, do better if more fit on a multiprocessor.
  const bool wants_more_blocks = (narrow.steps() <= 4 || has_mask(lowering.instruction)) &&
                                 narrow.bands() > 2 * lowering.card().multiprocessors;
  const bool prefers_wide = widest_head(lowering.instruction) <= 64 && !wants_more_blocks;
  std::vector<Candidate> candidates;
  for (const Tiles& tiles : all) {
    candidates.insert(
        prefers_wide ? candidates.begin() : candidates.end(),
        {fmt::format("attention_tiled:{}", tiles.keys), [tiles] { return make_tiled(tiles); }});
  }
  return candidates;
}

std::vector<Candidate> pipeline_candidates(const Lowering& lowering) {
  struct Shape {
    std::int64_t groups, splits;
    double cost;
  };
  const Card& card = lowering.card();
  const std::int64_t width = widest_head(lowering.instruction);
  const std::int64_t keys = width > 128 ? 32 : 128;
  std::vector<Shape> shapes;
  // Three groups hide more of each other's waits, but have no registers to spare.
  const bool is_plain = !has_mask(lowering.instruction) && !is_triangular(lowering.instruction);
  for (std::int64_t groups = 2; groups <= (width <= 64 && is_plain ? 3 : 2); ++groups) {
    const Tiles tiles{lowering, 64 * groups, keys};
    const double step_cost = groups == 2 ? 1.42 : 1.77;  // As measured, for heads of 64.
    const std::int64_t waves = divide_up(tiles.bands(), card.multiprocessors);
    shapes.push_back({groups, 1, step_cost * static_cast<double>(waves * (tiles.steps() + 1))});
    if (card.has_clusters() && 2 * tiles.bands() <= card.multiprocessors && tiles.steps() > 1)
      shapes.push_back(
          {groups, 2, step_cost * static_cast<double>(divide_up(tiles.steps(), 2) + 2)});
  }
  std::ranges::stable_sort(shapes, {}, &Shape::cost);
  std::vector<Candidate> candidates;
  candidates.reserve(shapes.size());
  for (const Shape& shape : shapes) {
    candidates.push_back(
        {fmt::format("attention_pipelined:{}:{}", shape.groups, shape.splits),
         [&lowering, shape, keys] {
           return make_pipelined({lowering, 64 * shape.groups, keys, shape.splits});
         }});
  }
  return candidates;
}

/// It starts more slowly, so it needs long sequences, wide heads, or several bands for each block.
bool prefers_pipeline(const Lowering& lowering) {
  const Tiles tiles{lowering, 128, 128};
  const std::int64_t multiprocessors = lowering.card().multiprocessors;
  const bool has_many = tiles.bands() > 2 * multiprocessors;
  if (4 * tiles.bands() < multiprocessors) return false;
  if (widest_head(lowering.instruction) > 64) return tiles.steps() > 1;
  if (tiles.steps() >= 8) return has_many || !is_triangular(lowering.instruction);
  return has_many && !has_mask(lowering.instruction);
}

/// How a block of the shared kernel divides its work among warps, and a cluster among blocks.
struct Division {
  std::int64_t query_warps, key_warps, splits = 1;

  bool operator==(const Division&) const = default;
};

/// Warps that share keys spare the L2 cache, but leave fewer blocks to fill the card evenly.
Division preferred_division(const Lowering& lowering) {
  const Card& card = lowering.card();
  const Instruction& attention = lowering.instruction;
  const std::int64_t keys = lowering.typical(attention.inputs[1].shape.end()[-2]);
  const bool is_short = keys <= 128 || size_of(attention.inputs[0].dtype) == 2;
  const auto is_ample = [&](std::int64_t query_warps) {
    return attention.inputs[0].shape.end()[-2] > 8 * query_warps &&
           2 * count_bands(lowering, 16 * query_warps) >= (is_short ? 2 : 5) * card.multiprocessors;
  };
  if (is_ample(4) || keys <= 32) return {4, 1};
  if (is_ample(2) || keys <= 64) return {2, 2};
  const std::int64_t bands = count_bands(lowering, 16);
  if (widest_head(attention) > 128 && bands > card.multiprocessors) return {2, 4};
  std::int64_t splits = card.has_clusters() ? 8 : 1;
  while (splits > 1 && (bands * splits > card.multiprocessors || keys < 256 * splits)) splits /= 2;
  return {1, 4, splits};
}

}  // namespace

std::vector<Candidate> shared_attention_candidates(const Lowering& lowering) {
  std::vector<Division> divisions = {preferred_division(lowering)};
  for (const Division other : {Division{1, 4}, {2, 4}, {2, 2}, {4, 1}, {1, 2}}) {
    if (other != divisions[0]) divisions.push_back(other);
  }
  const bool is_half = size_of(lowering.instruction.inputs[0].dtype) == 2;
  std::vector<Candidate> candidates;
  for (const auto& [query_warps, key_warps, splits] : divisions) {
    Tiles tiles{lowering, 16 * query_warps, is_half && key_warps == 1 ? 64 : 32 * key_warps,
                splits};
    const auto fits = [&tiles, warps = key_warps] {
      return shared_kernel_bytes(tiles, warps) <= tiles.lowering.card().shared_bytes_per_block;
    };
    while (!fits() && tiles.keys > 16 * key_warps) tiles.keys /= 2;
    if (!fits()) continue;
    candidates.push_back({fmt::format("attention_shared:{}:{}:{}", query_warps, key_warps, splits),
                          [tiles, warps = key_warps] { return make_shared_kernel(tiles, warps); }});
  }
  return candidates;
}

std::vector<Candidate> group_attention_candidates(const Lowering& lowering) {
  if (!lowering.card().has_warp_groups() || size_of(lowering.instruction.inputs[0].dtype) != 2)
    return {};
  std::vector<Candidate> candidates = one_group_candidates(lowering);
  if (lowering.instruction.inputs[0].shape.end()[-2] > 64)
    add_candidates(candidates, pipeline_candidates(lowering), prefers_pipeline(lowering));
  return candidates;
}

}  // namespace braid::cuda
