#include <braid/cuda/kernels/common/generated.h>
#include <braid/cuda/kernels/tiled/tiling.h>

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
  const bool is_oversized = (tile.rows > 16 && tile.rows >= 2 * size.typical_rows) ||
                            (tile.columns > 16 && tile.columns >= 2 * size.columns);
  // Narrow copies of a wide tile take too many registers.
  if (is_oversized || (tile.columns > 64 && size.copy_bytes < 16)) return false;
  // With short sums of bytes the time goes on requantising, which needs the registers.
  if (size.factors == Factors::Bytes && tile.columns > 64 && size.depth_bytes <= 512) return false;
  // Warp groups would truncate a right factor that is not rounded.
  return !tile.is_grouped || (card.has_warp_groups() && size.factors != Factors::Tf32);
}

std::int64_t count_blocks(const Tiling& tiling, const ProductSize& size) {
  return divide_up(size.typical_rows, tiling.tile.rows) *
         divide_up(size.columns, tiling.tile.columns) * tiling.splits * size.batch;
}

/// Fills in what follows from the tile, the slices and the splits, but for the times.
void lay_out(Tiling& tiling, const ProductSize& size, const Card& card) {
  const Tile& tile = tiling.tile;
  tiling.steps = static_cast<int>(
      divide_up(size.depth_bytes, std::int64_t{Tile::step_bytes} * tiling.slices * tiling.splits));
  const int right_parts = tile.is_grouped && size.factors == Factors::ThreeTf32 ? 2 : 1;
  tiling.stage_bytes = (tile.rows + right_parts * tile.columns) * Tile::step_bytes;
  const int sum_bytes = tile.rows * tile.columns * 4;
  const auto stage = [&](int stages) {
    tiling.stages = std::min(stages, tiling.steps);
    // When the copies are done, a slice's stages are used again for its sums.
    tiling.slice_bytes =
        std::max(tiling.stages * tiling.stage_bytes, tiling.slices > 1 ? sum_bytes : 0);
    const int inbox_bytes = tiling.splits > 1 ? sum_bytes + 16 : 0;
    return tiling.shared_bytes = tiling.slices * tiling.slice_bytes + inbox_bytes;
  };
  // More than four stages pay only if they hold every step, and leave room for the next kernel.
  if (stage(6) <= card.shared_bytes_per_block / 2 && !tiling.refills()) return;
  // Requantising takes about as long as multiplying, so other blocks should do one meanwhile.
  const bool is_light = tiling.slices == 1 && tile.columns <= 64;
  const bool has_company =
      size.factors == Factors::Bytes && count_blocks(tiling, size) > card.multiprocessors;
  const int most_blocks = !has_company ? 1 : is_light ? 3 : 2;
  const int blocks = std::clamp(card.shared_bytes_per_block / stage(3), 1, most_blocks);
  if (stage(4) > card.shared_bytes_per_block / blocks) stage(3);
}

/// Whether a 3xTF32 product stays within twice the error of cuBLAS's float32. That is least where
/// cuBLAS adds up few terms in a row: in a short sum, or where it divides the sum to fill the card.
bool keeps_float32(const Tiling& tiling, const ProductSize& size) {
  const std::int64_t depth = size.depth_bytes / 4;
  const std::int64_t narrower = std::min(size.rows, size.columns);
  if (depth < 16 || narrower == 1) return false;
  const std::int64_t terms_in_a_row =
      narrower <= 16 ? 0 : size.batch * size.rows * size.columns * depth / 500'000;
  // A warp's sums leave the tensor cores four times in a step. A group's leave once, and so are
  // truncated more.
  if (tiling.tile.is_grouped) return terms_in_a_row >= std::max(100, tiling.steps);
  return 4 * tiling.steps <= std::max<std::int64_t>(64, terms_in_a_row);
}

int estimate_block_registers(const Tiling& tiling, const ProductSize& size) {
  const Tile& tile = tiling.tile;
  const int threads = tile.slice_threads() * tiling.slices;
  const int sums = tile.warp_rows * tile.warp_columns / 32;
  const auto quads =
      static_cast<int>(divide_up(tile.rows * tile.columns / 4 / tiling.splits, threads));
  int registers = 32 + sums + (tiling.refills() ? 24 : 0) + (size.copy_bytes < 16 ? 16 : 0);
  if (size.factors == Factors::ThreeTf32) registers += tile.is_grouped ? 32 + sums : 24;
  if (size.factors != Factors::ThreeTf32 || quads <= 4) registers += 8 * quads;  // The addends.
  return threads * registers;
}

int resident_blocks(const Tiling& tiling, const ProductSize& size, const Card& card) {
  const int reserved = card.reserved_bytes_per_block;
  return std::clamp(
      std::min((card.shared_bytes_per_block + reserved) / (tiling.shared_bytes + reserved),
               card.registers_per_multiprocessor / estimate_block_registers(tiling, size)),
      1, card.blocks_per_multiprocessor);
}

/// Whether all the time goes on reading weights that are too large for the cache.
bool streams_weights(const ProductSize& size) {
  return size.typical_rows <= 16 && size.columns * size.depth_bytes > 32'000'000;
}

/// Microseconds for a unit of each thing that a kernel does: a least-squares fit to what
/// tests/cuda/kernel_survey measures.
struct Fit {
  double start, grouping, refilling, fetched_byte;
  double own_copy, rounded_row, shared_read, copy, warp_sum, group_sum;
  double slice_sum, splitting, split_sum, store, own_store;
};

constexpr Fit one_product_on_h100{.start = 1.11,
                                  .grouping = 0.05,
                                  .refilling = 0.26,
                                  .fetched_byte = 1.7e-6,
                                  .own_copy = 9.67e-3,
                                  .rounded_row = 3.52e-3,
                                  .shared_read = 5.88e-4,
                                  .copy = 4.31e-5,
                                  .warp_sum = 0,
                                  .group_sum = 0,
                                  .slice_sum = 3.13e-5,
                                  .splitting = 0.325,
                                  .split_sum = 1.42e-4,
                                  .store = 9.42e-5,
                                  .own_store = 2.7e-3};

constexpr Fit three_products_on_h200{.start = 1.26,
                                     .grouping = 0.223,
                                     .refilling = 0.555,
                                     .fetched_byte = 3.11e-6,
                                     .own_copy = 5.72e-3,
                                     .rounded_row = 7.91e-3,
                                     .shared_read = 4.2e-4,
                                     .copy = 2.4e-5,
                                     .warp_sum = 8.1e-5,
                                     .group_sum = 5.05e-5,
                                     .slice_sum = 5.76e-5,
                                     .splitting = 0.261,
                                     .split_sum = 1.45e-4,
                                     .store = 5.92e-5,
                                     .own_store = 7.07e-3};

double estimate_latency_us(const Tiling& tiling, const ProductSize& size, const Card& card) {
  const Tile& tile = tiling.tile;
  // Large clusters cannot use the multiprocessors that are left over in each part of the chip.
  const double usable = card.multiprocessors * (tiling.splits > 2 ? 10.0 / 11 : 1);
  // Blocks on the average multiprocessor, and on the busiest.
  const double load = static_cast<double>(count_blocks(tiling, size)) / usable;
  const double peak = std::ceil(load);
  const double rounds = std::ceil(peak / resident_blocks(tiling, size, card));
  const double area = tile.rows * tile.columns;
  const double copies = (tile.rows * (size.is_windowed ? 1.5 : 1) + tile.columns) *
                        Tile::step_bytes / size.copy_bytes;
  const double shared_reads =
      area / (tile.is_grouped ? 64 : tile.warp_rows) + area / tile.warp_columns;

  const Fit& fit =
      size.factors == Factors::ThreeTf32 ? three_products_on_h200 : one_product_on_h100;
  const double starting =
      fit.start + (tile.is_grouped ? fit.grouping : 0) + (tiling.refills() ? fit.refilling : 0);
  const double fetching = fit.fetched_byte * load * (tile.rows + tile.columns) *
                          static_cast<double>(size.depth_bytes) / tiling.splits;
  const double in_a_thread =
      fit.own_copy * copies / tile.slice_threads() +
      (size.factors > Factors::Halves ? fit.rounded_row * tile.warp_rows : 0);
  const double in_a_slice = fit.shared_read * shared_reads + fit.copy * copies +
                            (tile.is_grouped ? fit.group_sum : fit.warp_sum) * area;
  const double stepping = tiling.steps * (rounds * in_a_thread + peak * tiling.slices * in_a_slice);
  const double adding = (tiling.slices > 1 ? fit.slice_sum * peak * area * tiling.slices : 0) +
                        (tiling.splits > 1 ? fit.splitting + fit.split_sum * load * area : 0);
  const double storing =
      area / tiling.splits *
      (fit.store * load + fit.own_store * rounds / (tile.slice_threads() * tiling.slices));
  // Streamed weights come faster in the longer runs that slices read, and need
  // eight of those on their way at once.
  const auto weight_bytes = static_cast<double>(size.columns * size.depth_bytes);

  const double slowness = 0.7 + 0.5 / tiling.slices + (tiling.slices * tiling.splits < 8 ? 0.4 : 0);
  const double streaming = streams_weights(size) ? weight_bytes / card.bytes_per_us * slowness : 0;
  const bool holds_up_next =
      size.factors == Factors::Halves && leaves_no_room(tiling.shared_bytes, card);
  // The fit is for fast tensor cores. Slow ones can be the limit themselves.
  const double products = size.factors == Factors::ThreeTf32 ? 3 : 1;
  const double multiplying = peak * area * tiling.steps * tiling.slices * Tile::step_bytes *
                             products / (card.operations_per_cycle() * card.cycles_per_us);
  return streaming +
         card.on_chip_us(starting + fetching + adding + storing +
                         (holds_up_next ? late_start_us : 0)) +
         std::max(card.on_chip_us(stepping), multiplying);
}

/// In a plan, steps that are not fetched early wait for a cold cache, a cluster of eight waits for
/// room, and the kernel after a plain product may wait for half of a multiprocessor. This is fitted
/// to the times of whole models in half precision.
double estimate_waiting_us(const Tiling& tiling, const ProductSize& size, const Card& card,
                           const Company& company) {
  const int late_steps = tiling.steps - tiling.stages;
  const bool takes_most = card.has_early_launch() && !size.is_windowed &&
                          2 * tiling.shared_bytes > card.shared_bytes_per_block;
  const bool holds_up_norm = takes_most && size.precedes_norm && card.has_warp_groups() &&
                             5 * count_blocks(tiling, size) > 3 * card.multiprocessors;
  // In a chain of convolutions, the threads of further slices delay the next kernel more than the
  // memory of a cluster does.
  const bool is_in_chain = size.is_convolution && !size.is_windowed && company.crowding == 0;
  const double next_us = is_in_chain                       ? 0.08 * std::log2(tiling.slices)
                         : takes_most && tiling.splits > 1 ? 0.2
                                                           : 0;
  // Beside others, a cluster of large tiles waits until several multiprocessors have room at once.
  const double excess = std::max(0.0, tiling.tile.rows * tiling.tile.columns / 4096.0 - 1);
  const double room_us =
      size.is_convolution && tiling.splits > 2 ? 0.3 * company.crowding * excess : 0;
  return (holds_up_norm ? 1.5 : 0) + 0.17 * std::min(late_steps, 4) +
         (size.is_windowed ? 0.1 * std::max(late_steps - 4, 0) : 0) +
         (tiling.splits == 8 ? 0.38 : 0) + next_us + room_us;
}

double estimate_in_plan_us(const Tiling& tiling, const ProductSize& size, const Card& card,
                           const Company& company) {
  if (streams_weights(size)) return tiling.latency_us;
  const double load = static_cast<double>(count_blocks(tiling, size)) / card.multiprocessors;
  // The blocks of a cluster come and go together, which disturbs others less.
  return tiling.latency_us + company.delay_us(tiling.latency_us, load) -
         (tiling.splits > 1 ? 0.4 * company.crowding : 0) +
         (size.factors == Factors::Halves ? estimate_waiting_us(tiling, size, card, company) : 0);
}

}  // namespace

std::string Tiling::name() const {
  return fmt::format("tiled:{}x{}{}:{}:{}", tile.rows, tile.columns, tile.is_grouped ? "g" : "",
                     slices, splits);
}

std::vector<Tiling> rank_tilings(const ProductSize& size, const Card& card,
                                 const Company& company) {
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
        if (size.factors == Factors::ThreeTf32 &&
            (!keeps_float32(tiling, size) ||
             estimate_block_registers(tiling, size) > card.registers_per_multiprocessor))
          continue;
        tiling.latency_us = estimate_latency_us(tiling, size, card);
        tiling.contended_us = estimate_in_plan_us(tiling, size, card, company);
        tilings.push_back(tiling);
      }
    }
  }
  std::ranges::stable_sort(tilings, {}, &Tiling::contended_us);
  return tilings;
}

}  // namespace braid::cuda
