#pragma once

// Sampling images at positions that are data. A position has a coordinate for each spatial axis,
// the last axis first, and runs from -1 to 1 across the image. With `aligns_corners` those two are
// the centres of the outermost pixels, and otherwise their outer edges.

#include <braid/ir/compose/basics.h>

#include <cstdint>

namespace braid::compose {

enum class GridFilter : std::uint8_t { Nearest, Linear, Cubic };

/// What lies outside the image.
enum class GridPadding : std::uint8_t { Zeros, Border, Reflection };

/// x[N, C, spatial...] at each of grid[N, results..., coordinates], as [N, C, results...].
[[nodiscard]] Value grid_sample(const Value& x, const Value& grid, GridFilter filter,
                                GridPadding padding, bool aligns_corners);

/// The positions of all pixels of `spatial`, moved by the matrices theta[N, axes, axes + 1].
[[nodiscard]] Value affine_grid(const Value& theta, const Shape& spatial, bool aligns_corners);

}  // namespace braid::compose
