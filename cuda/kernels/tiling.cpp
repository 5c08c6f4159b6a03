#include <braid/cuda/kernels/generated.h>
#include <braid/cuda/kernels/tiling.h>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace braid::cuda {
namespace {

constexpr Tile grouped(int rows, int columns) { return {rows, columns, 16, columns, true}; }

constexpr std::array tiles = {Tile{16, 16, 16, 16},  Tile{16, 32, 16, 16},  Tile{32, 16, 16, 16},
                              Tile{32, 32, 16, 16},  Tile{32, 64, 16, 32},  Tile{64, 16, 16, 16},
                              Tile{64, 32, 16, 32},  Tile{64, 48, 16, 48},  Tile{64, 64, 32, 32},
                              Tile{128, 32, 32, 32}, Tile{128, 64, 32, 32}, grouped(64, 16),
                              grouped(64, 32),       grouped(64, 48),       grouped(64, 64),
                              grouped(64, 96),       grouped(64, 128),      grouped(128, 32),
                              grouped(128, 64),      grouped(128, 96),      grouped(128, 128)};

bool suits(const Tile& tile, const ProductSize& size, const Card& card) {
  const bool is_oversized = (tile.rows > 16 && tile.rows >= 2 * size.rows) ||
                            (tile.columns > 16 && tile.columns >= 2 * size.columns);
  // Narrow copies of a wide tile take too many registers.
  if (is_oversized || (tile.columns > 64 && size.copy_bytes < 16)) return false;
  return !tile.is_grouped || (card.has_warp_groups() && (!size.is_tf32 || size.is_right_rounded));
}

/// Fills in what follows from the tile, the slices and the splits, but for the times.
void lay_out(Tiling& tiling, const ProductSize& size, const Card& card) {
  const Tile& tile = tiling.tile;
  tiling.tiles = divide_up(size.rows, tile.rows) * divide_up(size.columns, tile.columns);
  tiling.steps = static_cast<int>(
      divide_up(size.depth_bytes, std::int64_t{Tile::step_bytes} * tiling.slices * tiling.splits));
  const int stage_bytes = (tile.rows + tile.columns) * Tile::step_bytes;
  const int sum_bytes = tile.rows * tile.columns * 4;
  const auto stage = [&](int stages) {
    tiling.stages = std::min(stages, tiling.steps);
    // When the copies are done, a slice's stages are used again for its sums.
    tiling.slice_bytes = std::max(tiling.stages * stage_bytes, tiling.slices > 1 ? sum_bytes : 0);
    const int inbox_bytes = tiling.splits > 1 ? sum_bytes + 16 : 0;
    return tiling.shared_bytes = tiling.slices * tiling.slice_bytes + inbox_bytes;
  };
  // More than four stages pay only if they hold every step, and leave room for the next kernel.
  if (stage(6) <= card.shared_bytes_per_block / 2 && !tiling.refills()) return;
  if (stage(4) > card.shared_bytes_per_block) stage(3);
}

int resident_blocks(const Tiling& tiling, const ProductSize& size, const Card& card) {
  const Tile& tile = tiling.tile;
  const int threads = tile.slice_threads() * tiling.slices;
  const auto quads =
      static_cast<int>(divide_up(tile.rows * tile.columns / 4 / tiling.splits, threads));
  const int registers = 32 + tile.warp_rows * tile.warp_columns / 32 + 8 * quads +
                        (tiling.refills() ? 24 : 0) + (size.copy_bytes < 16 ? 16 : 0);
  return std::clamp(std::min((card.shared_bytes_per_block + 1024) / (tiling.shared_bytes + 1024),
                             65536 / (threads * registers)),
                    1, 32);
}

/// For `crowd` such products at once. A least-squares fit to what tests/cuda/kernel_survey measures
/// on an H100.
double estimate_latency_us(const Tiling& tiling, const ProductSize& size, const Card& card,
                           int crowd) {
  const Tile& tile = tiling.tile;
  // Large clusters cannot use the multiprocessors that are left over in each part of the chip.
  const double usable = card.multiprocessors * (tiling.splits > 2 ? 10.0 / 11 : 1);
  // Blocks on the average multiprocessor, and on the busiest.
  const double load =
      static_cast<double>(tiling.tiles * tiling.splits * size.batch * crowd) / usable;
  const double peak = std::ceil(load);
  const double rounds = std::ceil(peak / resident_blocks(tiling, size, card));
  const double area = tile.rows * tile.columns;
  const double copies = (tile.rows * (size.is_windowed ? 1.5 : 1) + tile.columns) *
                        Tile::step_bytes / size.copy_bytes;
  const double shared_reads =
      area / (tile.is_grouped ? 64 : tile.warp_rows) + area / tile.warp_columns;

  const double starting = 1.11 + (tile.is_grouped ? 0.05 : 0) + (tiling.refills() ? 0.26 : 0);
  const double fetching = 1.7e-6 * load * (tile.rows + tile.columns) *
                          static_cast<double>(size.depth_bytes) / tiling.splits;
  const double in_a_thread =
      9.67e-3 * copies / tile.slice_threads() + (size.is_tf32 ? 3.52e-3 * tile.warp_rows : 0);
  const double stepping =
      tiling.steps *
      (rounds * in_a_thread + peak * tiling.slices * (5.88e-4 * shared_reads + 4.31e-5 * copies));
  const double adding = (tiling.slices > 1 ? 3.13e-5 * peak * area * tiling.slices : 0) +
                        (tiling.splits > 1 ? 0.325 + 1.42e-4 * load * area : 0);
  const double storing =
      area / tiling.splits *
      (9.42e-5 * load + 2.7e-3 * rounds / (tile.slice_threads() * tiling.slices));
  return starting + fetching + stepping + adding + storing;
}

}  // namespace

std::string Tiling::name() const {
  return fmt::format("tiled:{}x{}{}:{}:{}", tile.rows, tile.columns, tile.is_grouped ? "g" : "",
                     slices, splits);
}

std::vector<Tiling> rank_tilings(const ProductSize& size, const Card& card, int crowd) {
  const std::int64_t all_steps = divide_up(size.depth_bytes, Tile::step_bytes);
  std::vector<Tiling> tilings;
  for (const Tile& tile : tiles) {
    if (!suits(tile, size, card)) continue;
    for (int slices = 1; slices <= 8 && slices * tile.slice_threads() <= 512; slices *= 2) {
      for (int splits = 1; splits <= (card.has_clusters() ? 8 : 1) && slices * splits <= all_steps;
           splits *= 2) {
        Tiling tiling{tile, slices, splits};
        lay_out(tiling, size, card);
        if (tiling.shared_bytes > card.shared_bytes_per_block) continue;
        tiling.latency_us = estimate_latency_us(tiling, size, card, 1);
        // Rivals are there for only a part of its time.
        tiling.crowded_us =
            std::lerp(tiling.latency_us, estimate_latency_us(tiling, size, card, crowd), 0.4);
        tilings.push_back(tiling);
      }
    }
  }
  std::ranges::stable_sort(tilings, {}, &Tiling::crowded_us);
  return tilings;
}

}  // namespace braid::cuda
