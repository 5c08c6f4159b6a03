#pragma once

// Sampling images at positions that are data. A position has a coordinate for each spatial axis,
// the last axis first, and runs from -1 to 1 across the image. With `aligns_corners` those two are
// the centres of the outermost pixels, and otherwise their outer edges.

#include <braid/ir/compose/windows.h>

#include <cstdint>
#include <optional>

namespace braid::compose {

enum class GridFilter : std::uint8_t { Nearest, Linear, Cubic };

/// What lies outside the image.
enum class GridPadding : std::uint8_t { Zeros, Border, Reflection };

/// x[N, C, spatial...] at each of grid[N, results..., coordinates], as [N, C, results...].
[[nodiscard]] Value grid_sample(const Value& x, const Value& grid, GridFilter filter,
                                GridPadding padding, bool aligns_corners);

/// How each tap of each window is moved, for each of `groups` equal parts of the channels.
struct Deformation {
  Value offsets;  ///< [N, groups * taps * axes, results...], in pixels and the first axis first.
  std::optional<Value> mask;  ///< [N, groups * taps, results...], which scales the samples.
  std::int64_t groups = 1;
};

/// As `convolve`, but each tap is a linear sample, with zeros outside the image.
[[nodiscard]] Value convolve_deformed(const Value& x, const Value& weights,
                                      const std::optional<Value>& bias,
                                      const Deformation& deformation, const Window& window,
                                      std::int64_t groups);

/// The positions of all pixels of `spatial`, moved by the matrices theta[N, axes, axes + 1].
[[nodiscard]] Value affine_grid(const Value& theta, const Shape& spatial, bool aligns_corners);

}  // namespace braid::compose
