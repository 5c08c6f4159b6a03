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

/// A least-squares fit to what tests/cuda/kernel_survey measures on an H100.
double estimate_latency_us(const Tiling& tiling, const ProductSize& size, const Card& card) {
  const Tile& tile = tiling.tile;
  const int threads = tile.slice_threads() * tiling.slices;
  const int registers = tile.warp_columns == 16 && size.copy_bytes == 16 ? 64 : 104;
  const int resident =
      std::clamp(std::min((card.shared_bytes_per_block + 1024) / (tiling.shared_bytes + 1024),
                          65536 / (threads * registers)),
                 1, 32);
  // Large clusters cannot use the multiprocessors that are left over in each part of the chip.
  const double usable = card.multiprocessors * (tiling.splits > 2 ? 10.0 / 11 : 1);
  const auto blocks = static_cast<double>(tiling.tiles * tiling.splits * size.batch);
  const double load = std::ceil(blocks / usable);  // Blocks on the busiest multiprocessor.
  const double rounds = std::ceil(load / resident);
  const double block_steps = tiling.slices * tiling.steps;
  const double area = tile.rows * tile.columns;
  const double copies = (tile.rows * (size.is_windowed ? 1.5 : 1) + tile.columns) *
                        Tile::step_bytes / size.copy_bytes;

  const bool blocks_next_kernel = 2 * load > resident;
  const double starting = 1.33 + 0.77 * (rounds - 1) + 0.04 * load + (size.is_windowed ? 0.19 : 0) +
                          (blocks_next_kernel ? 0.16 : 0);
  const double stepping =
      0.227 * rounds * tiling.steps + load * block_steps * (3.5e-5 * copies + 1.7e-5 * area);
  const double sharing_cache = 7.5e-6 * blocks * block_steps * (tile.rows + tile.columns) *
                               Tile::step_bytes / card.multiprocessors;
  const double finishing =
      7.4e-5 * load * area * tiling.slices + 0.057 * rounds * area / (threads * tiling.splits);
  const double exchanging = tiling.splits > 1 ? 0.75 + 6.5e-5 * load * area : 0;
  return starting + stepping + sharing_cache + finishing + exchanging;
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
