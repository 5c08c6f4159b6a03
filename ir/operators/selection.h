#pragma once

// Operators that choose some elements. Each gives the int64 positions of the first k that it
// chooses, and then -1, so that its result has a fixed size.
//
//   nonzero(mask[N]) {k} -> [k]
//       Where the bool mask is true, in order.
//   non_max_suppression(boxes[S..., N, 4], scores[S..., N], threshold[]) {k} -> [S..., k]
//       Goes through each row's boxes from the highest score down, equal ones by position, and
//       chooses a box unless its intersection over union with a chosen one is above the threshold.
//       A box whose score is NaN is left out. A box is its low corner and then its high one, and
//       all three inputs are float32.

namespace braid::selection {

struct Box {
  float top, left, bottom, right;
};

/// Each step is rounded to float32, so that all devices choose alike. `multiply` is never fused.
template <class Multiply>
constexpr bool overlaps(const Box& a, const Box& b, float threshold, Multiply multiply) {
  const float height =
      (a.bottom < b.bottom ? a.bottom : b.bottom) - (a.top > b.top ? a.top : b.top);
  const float width = (a.right < b.right ? a.right : b.right) - (a.left > b.left ? a.left : b.left);
  if (!(height > 0 && width > 0)) return false;
  const float common = multiply(height, width);
  const float both =
      multiply(a.bottom - a.top, a.right - a.left) + multiply(b.bottom - b.top, b.right - b.left);
  return common / (both - common) > threshold;
}

}  // namespace braid::selection
