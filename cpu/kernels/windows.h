#pragma once

#include <braid/cpu/simd/loops.h>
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

  /// How many pixels apart neighbouring windows are, along the last axis.
  [[nodiscard]] std::int64_t window_step() const { return axes_[2].stride; }

  /// Calls `visit(position, pixels)` for `count` output pixels from `first` on: once for those on a
  /// line whose windows have the same taps inside the input, and so differ only by `window_step`.
  template <class Visit>
  void for_each_run(std::int64_t first, std::int64_t count, Visit visit) const {
    for (Position position = position_of(first); count > 0; advance(position)) {
      const bool is_whole = span(position, 2).count == axes_[2].window;
      const std::int64_t pixels = is_whole ? std::min(whole_end_ - position.at[2], count) : 1;
      visit(position, pixels);
      position.at[2] += pixels - 1;
      count -= pixels;
    }
  }

  /// For `count` output pixels from `first` on: the address of each tap's pixel, or else `padding`.
  void list_taps(std::int64_t first, std::int64_t count, Lines x, const std::byte* padding,
                 const std::byte** list) const;

  /// The same, but copies of the first `bytes` of those pixels, or else zeros.
  void gather_patches(std::int64_t first, std::int64_t count, Lines x, std::int64_t bytes,
                      std::byte* patches) const;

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
  std::int64_t whole_end_ = 0;  ///< Along the last axis, just after the last whole window.
  std::int64_t taps_ = 1, pixels_per_input_ = 1;
};

}  // namespace braid::cpu
