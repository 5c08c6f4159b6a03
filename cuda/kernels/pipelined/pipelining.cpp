#include <braid/cuda/kernels/common/generated.h>
#include <braid/cuda/kernels/pipelined/pipelined_problem.h>
#include <braid/cuda/kernels/pipelined/pipelining.h>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace braid::cuda {
namespace {

struct Tile {
  int rows, columns;  ///< Of the sums.
};

constexpr std::array tiles = {Tile{64, 16},   Tile{64, 32},   Tile{64, 48},  Tile{64, 64},
                              Tile{64, 96},   Tile{64, 128},  Tile{64, 192}, Tile{128, 32},
                              Tile{128, 48},  Tile{128, 64},  Tile{128, 96}, Tile{128, 128},
                              Tile{128, 192}, Tile{128, 256}, Tile{192, 128}};

std::int64_t count_blocks(const Pipelining& way, const PipelinedSize& size) {
  return divide_up(size.rows, way.rows) * divide_up(size.columns, way.columns) * way.splits;
}

/// The most that each thread can have, if so many warps share a quarter of a multiprocessor.
int registers_among(int warps) { return std::min(512 / warps / 8 * 8, 248); }

bool share_out_registers(Pipelining& way, const PipelinedSize& size) {
  const int consumers = way.rows / 64;
  const int groups = consumers + (size.has_norm ? 1 : 0);
  const int for_norm = size.has_norm ? norm_registers : 0;
  const int least =
      std::max(way.panels * way.panel_columns / 2 + (size.has_norm ? 36 : 28), for_norm);
  const int for_epilogue = size.has_residual ? way.columns / way.splits / 4 : 0;
  int each = registers_among(groups * way.resident_blocks + 1);
  way.threads = 128 * groups + 32;
  // The assembler wants room for the widest instruction even before registers are traded.
  const int at_launch = registers_among((groups + 1) * way.resident_blocks);
  if (each < least + for_epilogue && at_launch >= std::max(way.panel_columns / 2 + 32, for_norm)) {
    const int spare = at_launch * (groups + 1) - producer_registers - for_norm;
    if (const int traded = std::min(spare / consumers / 8 * 8, 240); traded > each) {
      each = way.consumer_registers = traded;
      way.threads = 128 * (groups + 1);
    }
  }
  way.loads_early = each >= least + for_epilogue;
  return each >= least;
}

/// Fills in what follows from the first members, but for the times. False if it does not fit.
bool lay_out(Pipelining& way, const PipelinedSize& size, const Card& card) {
  constexpr int most_stages = 12;
  constexpr int grain = 128;  // Of shared memory.
  const int sum_columns = way.panels * way.panel_columns;
  way.columns = size.has_gate ? way.panel_columns : sum_columns;
  way.steps = static_cast<int>(divide_up(size.depth, std::int64_t{64} * way.splits));
  // Large clusters cannot use the multiprocessors that are left over in each part of the chip.
  const bool needs_splits =
      11 * count_blocks(way, size) <= (way.splits > 2 ? 10 : 11) * card.multiprocessors;
  if (way.columns % (16 * way.splits) != 0 || way.panel_columns % 16 != 0 ||
      (way.splits > 1 && (!needs_splits || way.steps < 3 || size.has_gate || size.has_norm)) ||
      !share_out_registers(way, size))
    return false;

  const int stage_bytes = (way.rows + sum_columns) * 128;
  const int sum_bytes = 4 * way.rows * way.columns;
  const int other_bytes =
      (way.splits > 1 ? sum_bytes : 0) + 4 * sum_columns + 256 + (size.has_norm ? 8 * way.rows : 0);
  const int part = (card.shared_bytes_per_block + 1024) / way.resident_blocks - 1024;
  const int room = part - other_bytes - (way.resident_blocks - 1) * grain;
  way.stages = std::min({room / stage_bytes, way.steps, most_stages});
  const int result_bytes = way.rows * (2 * way.columns / way.splits + 16);
  way.ring_bytes = std::max(way.stages * stage_bytes, result_bytes);
  way.shared_bytes = way.ring_bytes + other_bytes;
  // Blocks that start early double up on the multiprocessors that are free, and a norm's threads
  // suffer most from that. With just over half, a block can share only with another kernel.
  way.keeps_apart =
      size.has_norm && way.resident_blocks == 2 && count_blocks(way, size) <= card.multiprocessors;
  if (way.keeps_apart) way.shared_bytes = part + grain;
  return way.stages >= std::min(3, way.steps) && way.ring_bytes <= room;
}

/// The figures are microseconds, fitted to the times of
/// whole models on an H200 as each product was tried in each way.
double estimate_latency_us(const Pipelining& way, const PipelinedSize& size, const Card& card) {
  // Blocks on the average multiprocessor, and on the busiest. Those that start early may double up.
  const double load = static_cast<double>(count_blocks(way, size)) / card.multiprocessors;
  const bool may_double = way.resident_blocks > 1 && !way.keeps_apart;
  const double peak =
      load > 1 ? std::ceil(load) : 1 + (may_double ? std::min(0.36, 0.72 * load) : 0);
  const double rounds = std::ceil(std::ceil(load) / way.resident_blocks);
  const double sum_columns = way.panels * way.panel_columns;
  const double fetched_rows = way.rows + sum_columns;

  const double in_a_block = std::max({(size.has_norm ? 1.54e-5 : 1.41e-5) * way.rows * sum_columns,
                                      (size.has_short_taps ? 1.1e-3 : 5.9e-4) * fetched_rows,
                                      size.has_norm ? 1.47e-3 * way.rows : 0});
  const double awaiting = way.stages <= 3 && way.stages < way.steps ? 0.18 : 0.02;
  const double in_a_thread = size.has_norm ? 0.075 + 8e-5 * sum_columns : awaiting;
  // With two such blocks, a norm's threads are short of registers.
  const bool is_cramped = size.has_norm && way.rows * way.resident_blocks >= 256;
  const double each_step = std::hypot(peak * in_a_block, rounds * in_a_thread);
  // The loop's own instructions take this long, which the rest of the fit covers for a short sum.
  const double looping = way.columns <= 32 && !size.is_windowed
                             ? std::max(way.steps - 24, 0) * std::max(0.11 - each_step, 0.0)
                             : 0;
  // A norm delays the refilling of the ring.
  const double refilling = way.keeps_apart ? 0.07 * (way.steps - way.stages) : 0;
  const double stepping =
      (is_cramped ? 1.35 : 1) * way.steps * (each_step + 7.9e-4 * load * fetched_rows) + looping +
      refilling;

  const double area = way.rows * way.columns;
  const double each_result =
      5.75e-5 + (size.has_activation ? 2.9e-5 : 0) + (size.has_residual ? 1.17e-4 : 0);
  const double storing = std::lerp(rounds, peak, 0.79) * each_result * area / way.splits;
  const double splitting =
      (way.splits > 2 && way.resident_blocks > 1 ? 0.35 : 0.79) + 1.37e-4 * area;
  const double each_round = (way.columns == 16 ? 0.8 : 0.6) + (size.is_windowed ? 0.45 : 0) +
                            (size.keeps_normed ? 0.3 : 0) + (way.splits > 1 ? splitting : 0);
  const bool holds_up_next =
      leaves_no_room(way.shared_bytes, card) || (size.has_norm && way.resident_blocks == 1);
  const bool fills_card = way.keeps_apart && load > 0.9;
  const bool makes_room_for_norm =
      size.precedes_norm && way.resident_blocks == 2 && way.stages < way.steps && load <= 1;
  return card.on_chip_us(1.04 + stepping + storing + rounds * each_round +
                         (holds_up_next ? late_start_us : 0) + (fills_card ? 0.2 : 0) -
                         (makes_room_for_norm ? 0.45 : 0));
}

}  // namespace

std::string Pipelining::name() const {
  return fmt::format("pipelined:{}x{}:{}:{}", rows, panels * panel_columns, splits,
                     resident_blocks);
}

std::vector<Pipelining> rank_pipelinings(const PipelinedSize& size, const Card& card,
                                         const Company& company) {
  std::vector<Pipelining> ways;
  for (const auto [rows, columns] : tiles) {
    const int panels = size.has_gate || columns > 128 ? 2 : 1;
    const int result_columns = size.has_gate ? columns / 2 : columns;
    if ((rows > 64 && rows >= 2 * size.rows) ||
        (result_columns > 16 && result_columns >= 2 * size.columns))
      continue;
    for (const int splits : {1, 2, 4, 8}) {
      int shared_bytes = 0;
      for (const int resident_blocks : {2, 1}) {
        Pipelining way{rows, panels, columns / panels, splits, resident_blocks};
        if (!lay_out(way, size, card) || way.shared_bytes == shared_bytes) continue;
        shared_bytes = way.shared_bytes;
        way.latency_us = estimate_latency_us(way, size, card);
        const double load = static_cast<double>(count_blocks(way, size)) / card.multiprocessors;
        way.contended_us = way.latency_us + company.delay_us(way.latency_us, load);
        ways.push_back(way);
      }
    }
  }
  std::ranges::stable_sort(ways, {}, &Pipelining::contended_us);
  return ways;
}

}  // namespace braid::cuda
