#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/windows.h>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>

namespace braid::cuda {
namespace {

/// Candidates by their badness.
using Ranking = std::multimap<double, Candidate>;

KernelSource start_source(const Lowering& lowering, std::string path, int vector_width, int span) {
  const Instruction& conv = lowering.instruction;
  KernelSource source(lowering, std::move(path));
  define_epilogue(source, conv, 1);
  define_window(source, lowering, vector_width);
  source.define_index("span", span);
  source.define_flag("are_weights_constant", lowering.is_constant(1));
  source.define_type("Weights", source.rows(1, conv.inputs[1], 0, Length::Fixed));
  return source;
}

double estimate_depthwise_us(const Lowering& lowering) {
  return estimate_us(lowering, kernel_start_us, scalar_operations_per_us);
}

KernelPointer build_in_registers(const Lowering& lowering, int vector_width, int span) {
  const View& output = lowering.instruction.outputs[0];
  const std::int64_t lines = output.size() / (output.shape[1] * output.shape.back());
  KernelSource source = start_source(lowering, "depthwise/depthwise", vector_width, span);
  const std::int64_t spans = divide_up(output.shape.back(), span);
  source.define_size("line_spans", spans);
  source.define_size("line_count", lines);
  return source.build(spread(lines * output.shape[1] / vector_width * spans),
                      estimate_depthwise_us(lowering));
}

/// The more that a thread takes, the less work there is in all, so the best is the most that leaves
/// enough threads to fill the card, or half of it beside other kernels.
Ranking rank_in_registers(const Lowering& lowering, std::size_t most) {
  constexpr std::int64_t most_weight_bytes = 400;
  const View& weights = lowering.instruction.inputs[1];
  const View& output = lowering.instruction.outputs[0];
  const std::int64_t taps = weights.size() / output.shape[1];
  const double ideal = static_cast<double>(lowering.typical(output.size())) /
                       (256.0 * lowering.card().multiprocessors);
  const auto badness = [](std::pair<int, int> way, double best) {
    return std::abs(std::log(way.first * way.second / std::min(best, 16.0)));
  };
  std::multimap<double, std::pair<int, int>> ways;
  for (const int span : {4, 2, 1}) {
    for (const int vector_width : {2, 4, 8, 1}) {
      const auto bytes = static_cast<std::int64_t>(vector_width * size_of(weights.dtype));
      if (output.shape[1] % vector_width != 0 || bytes > 16 || taps * bytes > most_weight_bytes ||
          (bytes < 4 && output.shape[1] % 2 == 0))
        continue;
      ways.emplace(badness({vector_width, span}, ideal), std::pair(vector_width, span));
    }
  }
  Ranking ranking;
  for (const auto& entry : ways) {
    if (ranking.size() == most) break;
    const std::pair way = entry.second;
    ranking.emplace(
        badness(way, lowering.options.concurrent_kernels > 0 ? 2 * ideal : ideal),
        Candidate{fmt::format("depthwise:{}x{}", way.first, way.second), [&lowering, way] {
                    return build_in_registers(lowering, way.first, way.second);
                  }});
  }
  return ranking;
}

/// How patch.cuh cuts a convolution up.
struct Cut {
  bool uses_tensor_cores = false;
  int pixel_bytes = 128;           ///< Of a tile's channels, at most. This is a line of the cache.
  int vector_width = 2, span = 1;  ///< Of a thread's strip.
  int spans = 1, rows = 1;
};

class Patch {
 public:
  Patch(const Lowering& lowering, const Cut& cut) : lowering_(lowering), cut_(cut) {
    const Instruction& conv = lowering.instruction;
    const std::vector<WindowAxis> axes = window_of(conv);
    height_ = axes.size() == 2 ? axes[0] : WindowAxis{};
    width_ = axes.back();
    const std::int64_t all = conv.outputs[0].shape[1];
    element_bytes_ = static_cast<std::int64_t>(size_of(conv.inputs[0].dtype));
    fetch_width_ = std::gcd(all, 16 / element_bytes_);
    // The channels are shared out evenly.
    const std::int64_t grain = cut.uses_tensor_cores ? 8 : fetch_width_;
    const std::int64_t parts = divide_up(all * element_bytes_, cut.pixel_bytes);
    channels_ = divide_up(all, parts * grain) * grain;
    const std::int64_t images = conv.outputs[0].shape[0];
    const auto typical_side = [&](const WindowAxis& axis) {
      return lowering.options.open_sizes == OpenSizes::Any ? lowering.typical(axis.output)
                                                           : axis.output;
    };
    blocks_ = images * divide_up(all, channels_) * tiles_down(height_.output) *
              tiles_across(width_.output);
    typical_blocks_ = lowering.typical(images) * divide_up(all, channels_) *
                      tiles_down(typical_side(height_)) * tiles_across(typical_side(width_));
  }

  [[nodiscard]] bool fits() const {
    if (fetch_width_ % cut_.vector_width != 0) return false;
    const auto sum_bytes =
        static_cast<std::int64_t>(size_of(arithmetic_type(lowering_.instruction)));
    const std::int64_t row_bytes = patch_width() * channels_ * element_bytes_ + 16;  // Padded.
    const std::int64_t weight_bytes = cut_.uses_tensor_cores ? 0 : taps() * channels_ * sum_bytes;
    const std::int64_t fetch_registers = fetches() * (1 + fetch_width_ * element_bytes_ / 4);
    return warps() <= (cut_.uses_tensor_cores ? 8 : 16) &&
           patch_height() * row_bytes + weight_bytes <= 41 << 10 && fetch_registers <= 80 &&
           blocks_ <= INT32_MAX;
  }

  /// Instructions that one warp issues, times the warps that take turns with it.
  [[nodiscard]] double badness() const {
    const std::int64_t span = cut_.span;
    const std::int64_t loads = reach(width_, span);
    const std::int64_t multiplying =
        cut_.uses_tensor_cores
            ? 2 * taps() + divide_up(height_.window, 2) * 2 * (loads + width_.window * span)
            : height_.window * (loads * (1 + cut_.vector_width) +
                                width_.window * (1 + span * cut_.vector_width));
    const std::int64_t instructions =
        130 + 25 * row_parts() + 12 * fetches() + multiplying + 10 * span;
    // Its own on the busiest multiprocessor, and those of a concurrent kernel like it on the
    // average one.
    const double load = static_cast<double>(typical_blocks_) / lowering_.card().multiprocessors;
    const double blocks = std::ceil(load) + load;
    return static_cast<double>(instructions) * (blocks * static_cast<double>(warps()) + 12);
  }

  [[nodiscard]] std::string name() const {
    return cut_.uses_tensor_cores
               ? fmt::format("diagonal:{}x{}:{}x{}", channels_, cut_.span, cut_.spans, cut_.rows)
               : fmt::format("patch:{}x{}:{}x{}", cut_.vector_width, cut_.span, cut_.spans,
                             cut_.rows);
  }

  [[nodiscard]] KernelPointer build() const {
    KernelSource source = start_source(
        lowering_, cut_.uses_tensor_cores ? "depthwise/depthwise_mma" : "depthwise/depthwise_patch",
        cut_.vector_width, cut_.span);
    source.define_index("fetch_width", fetch_width_);
    source.define_index("tile_channels", channels_);
    source.define_index("tile_spans", cut_.spans);
    source.define_index("tile_height", cut_.rows);
    source.define_size("tiles_across", tiles_across(width_.output));
    source.define_size("tiles_down", tiles_down(height_.output));
    return source.build({static_cast<unsigned>(blocks_), static_cast<unsigned>(32 * warps())},
                        estimate_depthwise_us(lowering_));
  }

 private:
  static std::int64_t reach(const WindowAxis& axis, std::int64_t outputs) {
    return (outputs - 1) * axis.stride + (axis.window - 1) * axis.dilation + 1;
  }

  [[nodiscard]] std::int64_t tiles_down(std::int64_t rows) const {
    return divide_up(rows, cut_.rows);
  }

  [[nodiscard]] std::int64_t tiles_across(std::int64_t columns) const {
    return divide_up(columns, std::int64_t{cut_.spans} * cut_.span);
  }

  [[nodiscard]] std::int64_t taps() const { return height_.window * width_.window; }
  [[nodiscard]] std::int64_t patch_height() const { return reach(height_, cut_.rows); }

  [[nodiscard]] std::int64_t patch_width() const {
    return reach(width_, std::int64_t{cut_.spans} * cut_.span);
  }

  [[nodiscard]] std::int64_t warps() const {
    const std::int64_t strips = std::int64_t{cut_.spans} * cut_.rows;
    return cut_.uses_tensor_cores ? channels_ / 8 * divide_up(strips, 16)
                                  : divide_up(channels_ / cut_.vector_width * strips, 32);
  }

  /// PatchFetcher takes a row of the patch in this many.
  [[nodiscard]] std::int64_t row_parts() const {
    return divide_up(patch_width() * channels_ / fetch_width_, 32 * warps());
  }

  /// Of one thread, for the patch and the weights.
  [[nodiscard]] std::int64_t fetches() const {
    const std::int64_t threads = 32 * warps();
    const std::int64_t in_a_pixel = channels_ / fetch_width_;
    const std::int64_t down = threads / divide_up(patch_width() * in_a_pixel, row_parts());
    return row_parts() * divide_up(patch_height(), down) +
           (cut_.uses_tensor_cores ? 0 : divide_up(taps() * in_a_pixel, threads));
  }

  const Lowering& lowering_;
  Cut cut_;
  WindowAxis height_, width_;
  std::int64_t element_bytes_, fetch_width_, channels_, blocks_, typical_blocks_;
};

/// Adds only the best tile for this kind of strip, so that the candidates which get timed differ.
void add_best_tile(const Lowering& lowering, Cut cut, Ranking& ranking) {
  std::optional<Patch> best;
  for (const int spans : {1, 2, 3, 4}) {
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 11, 14, 16}) {
      cut.spans = spans;
      cut.rows = rows;
      const Patch patch(lowering, cut);
      if (patch.fits() && (!best || patch.badness() < best->badness())) best.emplace(patch);
    }
  }
  if (!best) return;
  ranking.emplace(best->badness(),
                  Candidate{best->name(), [patch = *best] { return patch.build(); }});
}

Ranking rank_patches(const Lowering& lowering) {
  Ranking ranking;
  for (const int vector_width : {4, 2, 1}) {
    for (const int span : {7, 4, 3, 2})
      add_best_tile(lowering, {.vector_width = vector_width, .span = span}, ranking);
  }
  return ranking;
}

Ranking rank_on_tensor_cores(const Lowering& lowering) {
  constexpr std::int64_t most_taps = 64;  // Each takes a register.
  const Instruction& conv = lowering.instruction;
  const View& weights = conv.inputs[1];
  const std::int64_t channels = weights.shape[0];
  const bool are_halves = size_of(weights.dtype) == 2 && conv.inputs[0].dtype == weights.dtype &&
                          arithmetic_type(conv) == DType::Float32;
  if (!lowering.card().has_tensor_cores() || !are_halves || channels < 8 ||
      weights.size() / channels > most_taps)
    return {};
  Ranking ranking;
  for (const int span : {7, 6, 4, 3, 2}) {
    add_best_tile(lowering, {.uses_tensor_cores = true, .span = span}, ranking);
    if (channels > 32)
      add_best_tile(lowering, {.uses_tensor_cores = true, .pixel_bytes = 64, .span = span},
                    ranking);
  }
  return ranking;
}

Ranking best_of(Ranking ranking, std::size_t most) {
  while (ranking.size() > most) ranking.erase(std::prev(ranking.end()));
  return ranking;
}

}  // namespace

std::vector<Candidate> depthwise_candidates(const Lowering& lowering) {
  const Instruction& conv = lowering.instruction;
  const std::vector<WindowAxis> axes = window_of(conv);
  if (axes.size() > 2 || conv.inputs[0].size() == 0 || axes.back().dilation > 4 ||
      axes.back().stride > 4)
    return {};

  const bool is_large = conv.inputs[1].size() / conv.outputs[0].shape[1] > 9;
  const Ranking in_registers = rank_in_registers(lowering, is_large ? 1 : 4);
  Ranking patches = best_of(rank_on_tensor_cores(lowering), is_large ? 5 : 3);
  patches.merge(best_of(rank_patches(lowering), is_large && patches.empty() ? 4 : 2));
  std::vector<Candidate> candidates;
  for (const auto& entry : is_large ? patches : in_registers) candidates.push_back(entry.second);
  for (const auto& entry : is_large ? in_registers : patches) candidates.push_back(entry.second);
  return candidates;
}

}  // namespace braid::cuda
