#include <braid/cuda/kernels/common/generated.h>
#include <braid/cuda/kernels/persistent/teaming.h>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace braid::cuda {
namespace {

constexpr std::array teamings = {
    Teaming{128, 128, 1, 2}, Teaming{128, 96, 1, 2},  Teaming{128, 96, 1, 3},
    Teaming{128, 64, 1, 3},  Teaming{64, 128, 1, 4},  Teaming{256, 96, 2, 1},
    Teaming{256, 128, 2, 1}, Teaming{192, 128, 3, 1}, Teaming{192, 96, 3, 1}};

/// Fills in the registers and the stages. False if it does not fit.
bool lay_out(Teaming& way, const PersistentSize& size, const Card& card) {
  constexpr int most_stages = 8;
  const int groups = way.teams * way.team_groups;
  const int at_launch = 512 / (groups + 1) / 8 * 8;
  way.producer_registers = size.is_windowed ? 32 + way.rows / 4 : 32;
  way.consumer_registers =
      std::min((at_launch * (groups + 1) - way.producer_registers) / groups / 8 * 8, 240);

  const int stage_bytes = (way.rows + way.columns) * 128;
  const int other_bytes =
      2 * way.teams * (way.columns * size.column_bytes + 32 * size.extra_count) + 256;
  const int room = card.shared_bytes_per_block - other_bytes;
  way.stages = std::min(room / stage_bytes, most_stages);
  way.shared_bytes = way.stages * stage_bytes + other_bytes;
  return way.stages >= 3 && way.spare_registers() >= 16 && way.producer_registers <= at_launch;
}

std::int64_t count_tiles(const Teaming& way, const PersistentSize& size) {
  return divide_up(size.rows, way.rows) * divide_up(size.columns, way.columns);
}

/// The figures are microseconds, fitted to the times of whole models on an H200 as each product was
/// tried in each way.
double estimate_latency_us(const Teaming& way, const PersistentSize& size, const Card& card) {
  // Tiles on the average multiprocessor, and on the busiest.
  const double load = static_cast<double>(count_tiles(way, size)) / card.multiprocessors;
  const double peak = std::ceil(load);
  const double busy = std::min(load, 1.0);
  const double area = way.rows * way.columns;
  const auto steps = static_cast<double>(divide_up(size.depth_bytes, 128));

  const double fetching = 1.3e-3 * steps * busy * (way.rows + way.columns);
  const double gathering = size.is_windowed ? (2.3e-3 * steps + 3.6e-3) * way.rows : 0;
  const double multiplying = (way.team_groups == 3 ? 1.92e-5 : 1.82e-5) * steps * area;
  const double product = std::max({fetching, gathering, multiplying});

  // An epilogue is unrolled, and a long one outgrows the instruction cache.
  const double slowdown = std::max(1.0, 0.7 + way.thread_sums() * size.epilogue_instructions / 7e3);
  const double computing = 6.2e-6 * (size.epilogue_instructions + 1.6) * slowdown;
  const double epilogue = area * std::max(computing, 3.6e-5 * busy * size.result_bytes);

  // Even different teams' products and epilogues overlap only in part.
  const double later_tile = way.teams == 1 ? product + 0.82 * epilogue
                                           : std::max(std::hypot(product, 1.06 * epilogue),
                                                      (product + 1.86 * epilogue) / way.teams);
  return card.on_chip_us(3.1 + product + epilogue + (peak - 1) * later_tile);
}

}  // namespace

std::string Teaming::name() const {
  return fmt::format("persistent:{}x{}:{}x{}", rows, columns, teams, team_groups);
}

std::vector<Teaming> rank_teamings(const PersistentSize& size, const Card& card) {
  std::vector<Teaming> ways;
  for (Teaming way : teamings) {
    if ((way.columns > 64 && way.columns >= size.columns + 32) || !lay_out(way, size, card))
      continue;
    way.latency_us = estimate_latency_us(way, size, card);
    ways.push_back(way);
  }
  std::ranges::stable_sort(ways, {}, &Teaming::latency_us);
  return ways;
}

bool fills_card(const PersistentSize& size, const Card& card) {
  return size.rows * size.columns >= std::int64_t{5500} * card.multiprocessors;
}

bool beats_other_kernels(const Teaming& way, const PersistentSize& size, const Card& card) {
  if (size.is_integer) return true;
  // The pipelined kernel is as quick at windows, unless it must pad their taps.
  if (size.is_windowed) return size.has_short_taps && size.columns >= 64;
  // In deep sums the libraries have the higher peak, as they share loads among blocks. But they
  // need a second kernel for an activation.
  const bool is_plain = size.epilogue_instructions <= 3;
  if (size.columns < 64 ||
      (size.depth_bytes > 2048 && is_plain && count_tiles(way, size) > card.multiprocessors))
    return false;
  // The others are slow to read a residual, and do not multiply during an activation.
  const bool has_residual = size.result_bytes > 2;
  // With one tile of one step in each block, though, there is nothing for it to overlap.
  if (has_residual && size.depth_bytes <= 2048)
    return size.depth_bytes > 128 || count_tiles(way, size) > card.multiprocessors;
  return size.rows * size.columns / card.multiprocessors >=
         (has_residual || !is_plain ? 17'000 : 34'000);
}

}  // namespace braid::cuda
