#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/compose/resize.h>
#include <braid/ir/element.h>

#include <algorithm>
#include <cmath>

namespace braid::compose {
namespace {

/// Whether the sources repeat each element the same number of times, which a view can say.
bool is_repetition(const Indices& sources, std::int64_t size) {
  if (sources.empty() || std::ssize(sources) % size != 0) return false;
  const std::int64_t times = std::ssize(sources) / size;
  for (std::int64_t i = 0; i < std::ssize(sources); ++i) {
    if (sources[i] != i / times) return false;
  }
  return true;
}

/// Repeats each element `times[axis]` times, with one copy that is stored in the same order as `x`.
Value repeat_elements(const Value& x, const Shape& times) {
  const Axes order = storage_order(x.view());
  Shape spaced;
  Shape repeated;
  Shape merged;
  for (const std::int64_t axis : order) {
    spaced.insert(spaced.end(), {x.size(axis), 1});
    repeated.insert(repeated.end(), {x.size(axis), times[axis]});
    merged.push_back(x.size(axis) * times[axis]);
  }
  return x.permute(order).reshape(spaced).broadcast_to(repeated).reshape(merged).permute(
      inverse_permutation(order));
}

double cubic_weight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * a : 0;
}

}  // namespace

Value resize_nearest(const Value& x, const IndicesByAxis& sources) {
  Shape times(x.rank(), 1);
  for (const auto& [axis, list] : sources) {
    if (!is_repetition(list, x.size(axis))) return pick(x, sources);
    times[axis] = std::ssize(list) / x.size(axis);
  }
  return repeat_elements(x, times);
}

/// One gather brings every tap, and the weighted sum of its slices fuses into one kernel.
Value interpolate(const Value& x, std::int64_t axis, const std::vector<double>& positions,
                  const Filter& filter) {
  const std::int64_t size = std::ssize(positions);
  if (size == 0) return x.slice(axis, 0, 0);
  BRAID_REQUIRE(x.size(axis) > 0, "axis {} has no elements to blend", axis);
  const double reach = std::ceil((filter.cubic ? 2 : 1) / filter.narrowing);
  check_table_size(2 * reach * static_cast<double>(size));
  const auto radius = static_cast<std::int64_t>(reach);

  const std::int64_t taps = 2 * radius;
  Indices sources(taps * size);
  std::vector<double> weights(sources.size());
  for (std::int64_t i = 0; i < size; ++i) {
    double total = 0;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const double index = std::floor(positions[i]) + static_cast<double>(tap + 1 - radius);
      const double distance = std::abs(index - positions[i]) * filter.narrowing;
      const std::int64_t at = tap * size + i;
      sources[at] = std::clamp<std::int64_t>(convert<std::int64_t>(index), 0, x.size(axis) - 1);
      if (filter.excludes_outside && static_cast<double>(sources[at]) != index) continue;
      weights[at] =
          filter.cubic ? cubic_weight(distance, *filter.cubic) : std::max(1 - distance, 0.0);
      total += weights[at];
    }
    for (std::int64_t tap = 0; total != 0 && tap < taps; ++tap) weights[tap * size + i] /= total;
  }

  const Value gathered = as_real(pick(x, {{axis, sources}}));
  const Value factors =
      x.builder().constant(Array::from_doubles({gathered.dtype(), {taps, size}}, weights));
  const auto term = [&](std::int64_t tap) {
    return gathered.slice(axis, tap * size, (tap + 1) * size) *
           along_axis(factors.select(0, tap), axis, x.rank());
  };
  Value sum = term(0);
  for (std::int64_t tap = 1; tap < taps; ++tap) {
    check_growth(x.builder());
    sum = sum + term(tap);
  }
  return sum;
}

}  // namespace braid::compose
