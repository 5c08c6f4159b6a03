#pragma once

#include <braid/ir/operators/windows.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace braid::cpu {

/// The windows of a convolution or a pool. Pixels are numbered in row-major order through the batch
/// and the spatial axes, and taps, the positions in a window, through the spatial axes.
class Windows {
 public:
  explicit Windows(const Instruction& instruction);

  [[nodiscard]] std::int64_t taps() const { return taps_; }
  [[nodiscard]] std::int64_t pixels_per_input() const { return pixels_per_input_; }

  /// How many pixels apart neighbouring taps are, along the last axis.
  [[nodiscard]] std::int64_t tap_step() const { return axes_[2].dilation; }

  /// Whether each window is just the pixel in its own place.
  [[nodiscard]] bool is_pointwise() const;

  /// One output pixel, which `advance` moves on without dividing.
  struct Position {
    std::int64_t image;
    std::array<std::int64_t, 3> at;
  };

  [[nodiscard]] Position position_of(std::int64_t pixel) const;

  void advance(Position& position) const {
    for (int axis = 2; axis >= 0; --axis) {
      if (++position.at[axis] < axes_[axis].output) return;
      position.at[axis] = 0;
    }
    ++position.image;
  }

  /// How many of the window's taps lie in the input, and how many in the input or its padding.
  [[nodiscard]] std::int64_t taps_inside(const Position& position) const {
    return span(position, 0).count * span(position, 1).count * span(position, 2).count;
  }

  [[nodiscard]] std::int64_t taps_padded(const Position& position) const {
    return span(position, 0).padded * span(position, 1).padded * span(position, 2).padded;
  }

  /// Calls `visit(first tap, its input pixel, count)` for each line of taps inside the input.
  template <class Visit>
  void for_each_line(const Position& position, Visit visit) const {
    const Span& deep = span(position, 0);
    const Span& high = span(position, 1);
    const Span& wide = span(position, 2);
    if (wide.count == 0) return;
    for (std::int64_t i = 0; i < deep.count; ++i) {
      const std::int64_t plane =
          position.image * axes_[0].input + deep.input + i * axes_[0].dilation;
      for (std::int64_t j = 0; j < high.count; ++j) {
        const std::int64_t line = plane * axes_[1].input + high.input + j * axes_[1].dilation;
        const std::int64_t tap_line = (deep.tap + i) * axes_[1].window + high.tap + j;
        visit(tap_line * axes_[2].window + wide.tap, line * axes_[2].input + wide.input,
              wide.count);
      }
    }
  }

  /// Calls `visit(tap, input pixel)` for each tap inside the input, in order.
  template <class Visit>
  void for_each_tap(const Position& position, Visit visit) const {
    for_each_line(position, [&](std::int64_t tap, std::int64_t pixel, std::int64_t count) {
      for (std::int64_t i = 0; i < count; ++i) visit(tap + i, pixel + i * tap_step());
    });
  }

 private:
  /// The part of one window that lies inside the input, along one axis.
  struct Span {
    std::int64_t tap, input, count;
    std::int64_t padded;  ///< The count with padding included.
  };

  [[nodiscard]] const Span& span(const Position& position, std::size_t axis) const {
    return spans_[axis][position.at[axis]];
  }

  std::array<WindowAxis, 3> axes_;  ///< Missing axes come first, with size 1.
  std::array<std::vector<Span>, 3> spans_;
  std::int64_t taps_ = 1, pixels_per_input_ = 1;
};

/// For each channel, folds one window: `total = step(total, tap, input pixel, channel)` from
/// `start` on, and then `finish(total, channel)`. Channels go `width` at a time, with totals in
/// registers. `finish` may be called twice for a channel.
template <std::int64_t width = 64, class Total, class Step, class Finish>
void fold_window(const Windows& windows, const Windows::Position& position, std::int64_t channels,
                 Total start, Step step, Finish finish) {
  if constexpr (width > 1) {
    if (channels < width) {
      return fold_window<width / 4>(windows, position, channels, start, step, finish);
    }
  }
  for (std::int64_t done = 0; done < channels; done += width) {
    // The last group overlaps the one before it, so that it too is whole vectors.
    const std::int64_t first = std::min(done, channels - width);
    std::array<Total, width> totals;
    totals.fill(start);
    windows.for_each_tap(position, [&](std::int64_t tap, std::int64_t pixel) {
#pragma omp simd
      for (std::int64_t c = 0; c < width; ++c) totals[c] = step(totals[c], tap, pixel, first + c);
    });
#pragma omp simd
    for (std::int64_t c = 0; c < width; ++c) finish(totals[c], first + c);
  }
}

}  // namespace braid::cpu
