#include <braid/cuda/kernels/products.h>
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

KernelSource start_source(const Lowering& lowering, std::string name, int lanes, int span) {
  const Instruction& conv = lowering.instruction;
  KernelSource source(lowering, std::move(name));
  define_epilogue(source, conv, 1);
  define_window(source, lowering, lanes);
  source.define_index("span", span);
  source.define_flag("are_weights_constant", lowering.is_constant(1));
  source.define_type("Weights", source.rows(1, conv.inputs[1], 0));
  return source;
}

double estimate_depthwise_us(const Lowering& lowering) {
  return estimate_us(lowering, kernel_start_us, scalar_operations_per_us);
}

KernelPointer build_in_registers(const Lowering& lowering, int lanes, int span) {
  const View& output = lowering.instruction.outputs[0];
  const std::int64_t lines = output.size() / (output.shape[1] * output.shape.back());
  KernelSource source = start_source(lowering, "depthwise", lanes, span);
  source.define_index("line_count", lines);
  return source.build(
      spread(lines * output.shape[1] / lanes * divide_up(output.shape.back(), span)),
      estimate_depthwise_us(lowering));
}

/// The more that a thread takes, the less work there is in all, so the best is the most that leaves
/// enough threads to fill the card.
Ranking rank_in_registers(const Lowering& lowering) {
  constexpr std::int64_t most_weight_bytes = 400;
  const View& weights = lowering.instruction.inputs[1];
  const View& output = lowering.instruction.outputs[0];
  const std::int64_t taps = weights.size() / output.shape[1];
  const double ideal =
      static_cast<double>(output.size()) / (256.0 * lowering.card().multiprocessors);
  Ranking ranking;
  for (const int span : {4, 2, 1}) {
    for (const int lanes : {2, 4, 8, 1}) {
      const auto bytes = static_cast<std::int64_t>(lanes * size_of(weights.dtype));
      if (output.shape[1] % lanes != 0 || bytes > 16 || taps * bytes > most_weight_bytes ||
          (bytes < 4 && output.shape[1] % 2 == 0))
        continue;
      ranking.emplace(
          std::abs(std::log(lanes * span / std::min(ideal, 16.0))),
          Candidate{fmt::format("depthwise:{}x{}", lanes, span), [&lowering, lanes, span] {
                      return build_in_registers(lowering, lanes, span);
                    }});
    }
  }
  return ranking;
}

/// How depthwise_patch.cuh cuts a convolution up.
class Patch {
 public:
  Patch(const Lowering& lowering, int lanes, int span, int spans, int rows)
      : lowering_(lowering), lanes_(lanes), span_(span), spans_(spans), rows_(rows) {
    const Instruction& conv = lowering.instruction;
    const std::vector<WindowAxis> axes = window_of(conv);
    height_ = axes.size() == 2 ? axes[0] : WindowAxis{};
    width_ = axes.back();
    // About one line of the cache for each pixel, shared out evenly.
    const std::int64_t all = conv.outputs[0].shape[1];
    element_bytes_ = static_cast<std::int64_t>(size_of(conv.inputs[0].dtype));
    fetch_lanes_ = std::gcd(all, 16 / element_bytes_);
    const std::int64_t parts = divide_up(all * element_bytes_, 128);
    channels_ = divide_up(all / fetch_lanes_, parts) * fetch_lanes_;
    blocks_ = conv.outputs[0].shape[0] * divide_up(all, channels_) *
              divide_up(height_.output, rows) *
              divide_up(width_.output, std::int64_t{spans} * span);
  }

  [[nodiscard]] bool fits() const {
    const auto sum_bytes =
        static_cast<std::int64_t>(size_of(arithmetic_type(lowering_.instruction)));
    const std::int64_t shared_bytes = channels_ * (pixels() * element_bytes_ + taps() * sum_bytes);
    return fetch_lanes_ % lanes_ == 0 && threads() <= 512 && shared_bytes <= 40 << 10 &&
           fetches() <= 16 && blocks_ <= INT32_MAX;
  }

  /// Instructions that one warp issues, times the warps that take turns with it.
  [[nodiscard]] double badness() const {
    const std::int64_t row =
        reach(width_, span_) * (1 + lanes_) + width_.window * (1 + span_ * lanes_);
    const std::int64_t instructions =
        100 + 35 * fetches() + height_.window * row + 20 * std::int64_t{span_};
    const std::int64_t warps =
        divide_up(blocks_, lowering_.card().multiprocessors) * divide_up(threads(), 32);
    return static_cast<double>(instructions * (warps + 8));
  }

  [[nodiscard]] std::string name() const {
    return fmt::format("patch:{}x{}:{}x{}", lanes_, span_, spans_, rows_);
  }

  [[nodiscard]] KernelPointer build() const {
    KernelSource source = start_source(lowering_, "depthwise_patch", lanes_, span_);
    source.define_type("Stored", to_string(lowering_.instruction.inputs[0].dtype));
    source.define_index("fetch_lanes", fetch_lanes_);
    source.define_index("tile_channels", channels_);
    source.define_index("tile_spans", spans_);
    source.define_index("tile_height", rows_);
    return source.build({static_cast<unsigned>(blocks_), static_cast<unsigned>(threads())},
                        estimate_depthwise_us(lowering_));
  }

 private:
  static std::int64_t reach(const WindowAxis& axis, std::int64_t outputs) {
    return (outputs - 1) * axis.stride + (axis.window - 1) * axis.dilation + 1;
  }

  [[nodiscard]] std::int64_t taps() const { return height_.window * width_.window; }
  [[nodiscard]] std::int64_t threads() const { return channels_ / lanes_ * spans_ * rows_; }

  [[nodiscard]] std::int64_t pixels() const {
    return reach(height_, rows_) * reach(width_, std::int64_t{spans_} * span_);
  }

  [[nodiscard]] std::int64_t fetches() const {
    return divide_up((pixels() + taps()) * channels_ / fetch_lanes_, threads());
  }

  const Lowering& lowering_;
  int lanes_, span_, spans_, rows_;
  WindowAxis height_, width_;
  std::int64_t element_bytes_, fetch_lanes_, channels_, blocks_;
};

Ranking rank_patches(const Lowering& lowering) {
  Ranking ranking;
  for (const int lanes : {4, 2, 1}) {
    for (const int span : {7, 4, 3, 2}) {
      // One of each kind of thread, so that those which get timed differ.
      std::optional<Patch> best;
      for (const int spans : {1, 2, 3, 4}) {
        for (const int rows : {1, 2, 3, 4, 6, 7, 8, 11, 14}) {
          const Patch patch(lowering, lanes, span, spans, rows);
          if (patch.fits() && (!best || patch.badness() < best->badness())) best.emplace(patch);
        }
      }
      if (!best) continue;
      ranking.emplace(best->badness(),
                      Candidate{best->name(), [patch = *best] { return patch.build(); }});
    }
  }
  return ranking;
}

void add_best(const Ranking& ranking, std::size_t most, std::vector<Candidate>& candidates) {
  for (auto entry = ranking.begin(); entry != ranking.end() && most > 0; ++entry, --most) {
    candidates.push_back(entry->second);
  }
}

}  // namespace

std::vector<Candidate> depthwise_candidates(const Lowering& lowering) {
  const Instruction& conv = lowering.instruction;
  const std::vector<WindowAxis> axes = window_of(conv);
  if (axes.size() > 2 || conv.inputs[0].size() == 0 || axes.back().dilation > 4 ||
      axes.back().stride > 4)
    return {};

  const bool is_large = conv.inputs[1].size() / conv.outputs[0].shape[1] > 9;
  std::vector<Candidate> candidates;
  if (is_large) add_best(rank_patches(lowering), 4, candidates);
  add_best(rank_in_registers(lowering), is_large ? 1 : 4, candidates);
  if (!is_large) add_best(rank_patches(lowering), 2, candidates);
  return candidates;
}

}  // namespace braid::cuda
