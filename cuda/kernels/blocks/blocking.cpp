#include <braid/cuda/kernels/blocks/blocking.h>
#include <braid/cuda/kernels/common/generated.h>

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace braid::cuda {
namespace {

constexpr std::int64_t most_resident_rows = 16;

std::int64_t round_up(std::int64_t number, std::int64_t unit) {
  return divide_up(number, unit) * unit;
}

double real(std::int64_t count) { return static_cast<double>(count); }

BlockCopy copy_of(const BlockValues& values, std::int64_t blocks_in_run) {
  if (!values.is_per_block && !values.is_per_column) return {};
  const std::int64_t count = values.is_per_block ? blocks_in_run : 1;
  const std::int64_t bytes = count * values.element_bytes;
  const std::int64_t alignment = std::gcd(values.alignment, bytes);
  if (alignment >= 4) return {count, bytes, alignment, false};
  return {count, round_up(bytes + 4 - alignment, 4), 4, true};
}

/// Fills in what follows from the choices, but for the time. False if it does not fit the card.
bool lay_out(Blocking& way, const BlockedSize& size, const Card& card) {
  const std::int64_t word_depth = 32 / size.bits;
  const std::int64_t run_depth = way.run_bytes * 8 / size.bits;
  const std::int64_t chunk_depth = way.depth_warps * run_depth;
  const std::int64_t slots = 16 * way.tiles * way.column_warps;
  const std::int64_t all_passes = divide_up(size.columns * size.halves, slots);
  way.scales = copy_of(size.scales, divide_up(run_depth, size.block));
  way.zeros = copy_of(size.zeros, divide_up(run_depth, size.block));
  way.chunks = divide_up(size.depth, chunk_depth);
  way.passes = way.is_resident ? divide_up(all_passes, way.crowd * card.multiprocessors) : 1;
  way.blocks = divide_up(all_passes, way.passes);

  const std::int64_t stored_depth = way.is_resident ? round_up(size.depth, run_depth) : chunk_depth;
  way.held_values =
      word_depth * divide_up(stored_depth * way.row_count, word_depth * 32 * way.warps());
  // The rows that are read together then lie in different banks.
  way.row_bytes = round_up(2 * stored_depth, 128) + (size.bits == 2 ? 16 : 8 * word_depth);
  const std::int64_t pass_bytes =
      way.depth_warps * way.row_count * (slots + (way.row_count > 2 ? 4 : 0)) * 4;
  way.span = std::clamp<std::int64_t>((8 << 10) / pass_bytes, 1, way.passes);
  way.spare_bytes = way.span * pass_bytes;
  const std::int64_t left_bytes = size.parts * way.row_count * way.row_bytes;
  const std::int64_t spare_bytes = way.depth_warps > 1 ? way.spare_bytes : 0;
  const std::int64_t other_bytes =
      way.is_resident ? left_bytes + spare_bytes : std::max(2 * left_bytes, spare_bytes);

  // Two kernels should fit side by side, so that the next can start. Norms take a little more.
  constexpr std::int64_t reserve = 3 << 10;
  const std::int64_t room = card.shared_bytes_per_block / (2 * way.crowd) - reserve - other_bytes;
  const std::int64_t stage_bytes =
      way.depth_warps * slots * (way.run_bytes + way.scales.bytes + way.zeros.bytes);
  way.stages =
      std::min(std::clamp<std::int64_t>(room / stage_bytes, 2, 8), way.passes * way.chunks);
  way.ring_bytes = way.stages * stage_bytes;
  way.shared_bytes = way.ring_bytes + other_bytes;
  return way.shared_bytes + reserve <= card.shared_bytes_per_block && run_depth <= 8 * size.block &&
         way.held_values <= (way.is_resident ? 64 : 32) &&
         (way.depth_warps == 1 || chunk_depth < 2 * size.depth) &&
         (way.crowd == 1 || (all_passes > card.multiprocessors &&
                             2 * (way.shared_bytes + reserve) <= card.shared_bytes_per_block));
}

/// The instructions of a warp's step.
double count_instructions(const Blocking& way, const BlockedSize& size) {
  const std::int64_t pairs = 16 / size.bits;
  const std::int64_t products =
      divide_up(way.row_count, 8) * divide_up(128 / size.bits, size.block);
  const std::int64_t reading = way.row_count > 16 ? 6 : 1;  // Shared memory is then a limit too.
  const std::int64_t in_a_line =
      way.tiles * (6 * pairs + 4) +
      products * (size.parts * reading + way.tiles * (size.parts * pairs + 4));
  const std::int64_t staging = way.is_resident ? 0 : way.held_values * (size.parts > 1 ? 10 : 2);
  return real(20 + 25 * way.tiles + way.run_bytes / 16 * in_a_line + staging);
}

/// The weights are a least-squares fit to chains of a decoder's products on an H200, whose weights
/// were not in the cache.
double estimate_blocked_us(const Blocking& way, const BlockedSize& size, const Card& card) {
  constexpr double cycles_per_us = 1750;
  const std::int64_t row_groups = divide_up(size.typical_rows, way.row_count);
  // On the busiest multiprocessor.
  const std::int64_t blocks = divide_up(way.blocks * row_groups, card.multiprocessors);
  const std::int64_t together = std::clamp<std::int64_t>(
      std::min(card.shared_bytes_per_block / (way.shared_bytes + card.reserved_bytes_per_block),
               16 / way.warps()),
      1, blocks);
  const double rounds = real(divide_up(blocks, together));
  const double steps = real(way.passes * way.chunks);
  const double instructions =
      steps * count_instructions(way, size) +
      (way.is_resident ? real(way.held_values * (size.parts > 1 ? 14 : 6)) : 0);
  // Blocks that start early and leave room for more are not spread evenly. And 16 warps have too
  // few registers each.
  const double handicap = !way.is_resident || way.crowd > 1 ? 1 : way.warps() > 8 ? 1.4 : 1.2;
  const double issuing =
      instructions * (0.335 * handicap * real(blocks * way.warps()) + 0.5 * rounds) / cycles_per_us;
  const double waiting = rounds * (0.43 * real(way.passes) + (way.is_resident ? 0 : 0.05 * steps));
  const double fetching = 2.5e-5 * real(blocks * way.row_count * size.depth);
  const double reading =
      real(size.columns * size.halves * size.depth * size.bits) / 7 / card.bytes_per_us;
  const double on_chip = issuing + waiting + fetching + (way.run_bytes < 128 ? 0.1 * reading : 0);
  return 0.6 + std::max(reading, on_chip) + 0.15 * std::min(reading, on_chip);
}

std::vector<Blocking> all_ways(const BlockedSize& size) {
  const auto padded = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(size.rows));
  std::vector<Blocking> ways;
  for (const std::int64_t run_bytes : {128, 64, 32}) {
    for (const std::int64_t warps : {8, 16, 4}) {
      for (std::int64_t across = 1; across <= std::min<std::int64_t>(warps, 8); across *= 2) {
        const auto add = [&](bool is_resident, std::int64_t rows, std::int64_t tiles,
                             std::int64_t crowd) {
          ways.push_back({is_resident, rows, tiles, run_bytes, across, warps / across, crowd});
        };
        if (padded <= most_resident_rows && across <= 4) {
          add(true, padded, 1, 1);
          if (warps <= 8) add(true, padded, 1, 2);
        }
        if (size.needs_whole_rows) continue;
        // Larger steps would take too many registers.
        for (std::int64_t rows = std::min(padded, most_resident_rows);
             rows <= std::min<std::int64_t>(padded, 64); rows *= 2) {
          for (const std::int64_t tiles : {1, 2}) {
            if (rows * run_bytes * tiles <= 4096 && warps * rows * tiles <= 512 &&
                (warps <= 8 || rows * tiles <= 16) && (tiles == 1 || rows >= 16))
              add(false, rows, tiles, 1);
          }
        }
      }
    }
  }
  return ways;
}

}  // namespace

std::string Blocking::name() const {
  return fmt::format("blocks:{}x{}x{}:{}x{}:{}", row_count, 16 * tiles, run_bytes, column_warps,
                     depth_warps, is_resident ? crowd : 0);
}

std::vector<Blocking> rank_blockings(const BlockedSize& size, const Card& card) {
  std::vector<Blocking> found;
  if (!card.has_tensor_cores()) return found;
  for (Blocking& way : all_ways(size)) {
    if (!lay_out(way, size, card) || divide_up(size.rows, way.row_count) > 65535) continue;
    way.latency_us = estimate_blocked_us(way, size, card);
    found.push_back(way);
  }
  // The fit for chunks is from 8 rows on. Fewer are better off with no barriers.
  std::ranges::stable_sort(found, {}, [&](const Blocking& way) {
    return std::pair(size.rows <= 4 && !way.is_resident, way.latency_us);
  });
  return found;
}

}  // namespace braid::cuda
