#include <algorithm>
#include <cmath>

#include "operators/reference.h"

namespace braid::testing {
namespace {

/// The positions of a bin's samples along one axis.
Elements samples_in(const Instruction& instruction, Number low, Number high, std::int64_t bin,
                    std::int64_t bins) {
  const bool is_aligned = attribute(instruction, attr::aligned);
  const Number scale = attribute(instruction, attr::scale);
  const Number length = (high - low) * scale;
  const Number step = (is_aligned ? length : std::max(length, 1.0L)) / bins;
  const std::int64_t stated = attribute(instruction, attr::samples);
  const std::int64_t count = stated > 0 ? stated : std::llround(std::ceil(step));
  Elements positions;
  for (std::int64_t i = 0; i < count; ++i)
    positions.push_back(low * scale - (is_aligned ? 0.5L : 0) + step * (bin + (i + 0.5L) / count));
  return positions;
}

/// The four weighted corners of a bilinear sample.
Elements corners_at(const Number* plane, const Shape& shape, Number y, Number x) {
  const std::int64_t height = shape[2], width = shape[3];
  if (y < -1 || y > height || x < -1 || x > width) return Elements(4, 0);
  y = std::clamp<Number>(y, 0, height - 1);
  x = std::clamp<Number>(x, 0, width - 1);
  Elements corners;
  for (const Number row : {std::floor(y), std::floor(y) + 1}) {
    for (const Number column : {std::floor(x), std::floor(x) + 1}) {
      const Number weight = (1 - std::fabs(y - row)) * (1 - std::fabs(x - column));
      corners.push_back(weight == 0 ? 0 : weight * plane[std::llround(row * width + column)]);
    }
  }
  return corners;
}

}  // namespace

Results solve_roi_align(const Problem& problem) {
  const Shape &images = problem.shape(0), &shape = problem.output().shape;
  Results results;
  for (std::int64_t i = 0; i < problem.output().size(); ++i) {
    const Shape at = index_at(shape, i);
    const Number* box = &problem.inputs[1][4 * at[0]];
    const Shape corner = {std::llround(problem.inputs[2][at[0]]), at[1], 0, 0};
    const Number* plane = &problem.inputs[0][position_at(images, corner)];
    Elements terms;
    for (const Number y : samples_in(problem.instruction, box[1], box[3], at[2], shape[2])) {
      for (const Number x : samples_in(problem.instruction, box[0], box[2], at[3], shape[3]))
        std::ranges::copy(corners_at(plane, images, y, x), std::back_inserter(terms));
    }
    Number value = 0;
    for (const Number term : terms) value += 4 * term / terms.size();
    if (attribute(problem.instruction, attr::takes_maximum) && !terms.empty())
      value = std::ranges::max(terms);
    // The rounding of a position, which is up to 32, moves its weights.
    results.push_back({value, 128 * roundoff(problem.widest_input())});
  }
  return results;
}

}  // namespace braid::testing
