#pragma once

// Resizing. Sources round coordinates in their own ways, so the caller says where each element
// of the result lies in the input.

#include <braid/ir/compose/movement.h>

#include <optional>
#include <vector>

namespace braid::compose {

/// As `pick`, but with no table of indices where each element is just repeated.
[[nodiscard]] Value resize_nearest(const Value& x, const IndicesByAxis& sources);

struct Filter {
  std::optional<double> cubic =
      std::nullopt;               ///< The parameter of Keys' kernel. Without it, linear.
  double narrowing = 1;           ///< Distances are multiplied by it. Less than 1 antialiases.
  bool excludes_outside = false;  ///< Otherwise a tap outside the input reads the edge.
};

/// Blends the elements around each of `positions` along `axis`, and leaves the result as `as_real`
/// would. Every tap is read, so an infinity with a weight of zero gives NaN.
[[nodiscard]] Value interpolate(const Value& x, std::int64_t axis,
                                const std::vector<double>& positions, const Filter& filter);

}  // namespace braid::compose
