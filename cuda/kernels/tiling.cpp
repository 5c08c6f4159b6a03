#include <braid/cuda/kernels/generated.h>
#include <braid/cuda/kernels/tiling.h>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace braid::cuda {
namespace {

constexpr std::array<Tile, 11> tiles = {{{16, 16, 16, 16},
                                         {16, 32, 16, 16},
                                         {32, 16, 16, 16},
                                         {32, 32, 16, 16},
                                         {32, 64, 16, 32},
                                         {64, 16, 16, 16},
                                         {64, 32, 16, 32},
                                         {64, 48, 16, 48},
                                         {64, 64, 32, 32},
                                         {128, 32, 32, 32},
                                         {128, 64, 32, 32}}};

double estimate_latency_us(const Tiling& tiling, const ProductSize& size, const Card& card) {
  const Tile& tile = tiling.tile;
  const auto blocks = static_cast<double>(tiling.tiles * tiling.splits * size.batch);
  const double waves = std::ceil(blocks / card.multiprocessors);
  const double block_steps = tiling.steps * tiling.slices;
  const double loading_us =
      waves * block_steps * (tile.rows + tile.columns) * Tile::step_bytes / 8e4;
  return 1.8 + loading_us + 0.1 * tiling.steps + (tiling.splits > 1 ? 0.8 : 0);
}

}  // namespace

int Tile::most_threads() const { return std::min(8 * slice_threads(), 512); }

std::string Tiling::name() const {
  return fmt::format("tiled:{}x{}:{}:{}", tile.rows, tile.columns, slices, splits);
}

std::vector<Tiling> rank_tilings(const ProductSize& size, const Card& card) {
  const std::int64_t all_steps = divide_up(size.depth_bytes, Tile::step_bytes);
  std::vector<Tiling> tilings;
  for (const Tile& tile : tiles) {
    const bool is_oversized = (tile.rows > 16 && tile.rows >= 2 * size.rows) ||
                              (tile.columns > 16 && tile.columns >= 2 * size.columns);
    if (is_oversized) continue;
    for (int slices = 1; slices * tile.slice_threads() <= tile.most_threads(); slices *= 2) {
      for (int splits = 1; splits <= (card.has_clusters() ? 8 : 1) && slices * splits <= all_steps;
           splits *= 2) {
        Tiling tiling{tile, slices, splits};
        tiling.tiles = divide_up(size.rows, tile.rows) * divide_up(size.columns, tile.columns);
        tiling.steps = static_cast<int>(divide_up(all_steps, slices * splits));
        // When the copies are done, a slice's stages are used again for its sums.
        const int stage_bytes = (tile.rows + tile.columns) * Tile::step_bytes;
        const int sum_bytes = tile.rows * (tile.columns + 8) * 4;
        tiling.slice_bytes =
            std::max(std::min(Tile::stages, tiling.steps) * stage_bytes, sum_bytes);
        tiling.shared_bytes =
            slices * tiling.slice_bytes + (splits > 1 ? tile.rows * tile.columns * 4 : 0);
        tiling.latency_us = estimate_latency_us(tiling, size, card);
        if (tiling.shared_bytes <= card.shared_bytes_per_block) tilings.push_back(tiling);
      }
    }
  }
  std::ranges::stable_sort(tilings, {}, &Tiling::latency_us);
  return tilings;
}

}  // namespace braid::cuda
