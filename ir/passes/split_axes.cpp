#include <braid/ir/operator.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/split_axes.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

/// Makes two axes of one. The second has `inner` indices.
void split_axis(Instruction& host, std::int64_t axis, std::int64_t inner) {
  if (family_of(host) != Family::Elementwise) {
    Axes axes;
    for (const std::int64_t old : row_axes(host)) {
      if (old <= axis) axes.push_back(old);
      if (old >= axis) axes.push_back(old + 1);
    }
    attr::axes.set(host.attributes, axes);
  }
  for (auto* views : {&host.inputs, &host.outputs}) {
    for (View& view : *views) {
      const std::int64_t size = std::min(inner, view.shape[axis]);  // A total has one index.
      view.shape.insert(view.shape.begin() + axis + 1, size);
      view.strides.insert(view.strides.begin() + axis + 1, view.strides[axis]);
      view.shape[axis] /= size;
      view.strides[axis] *= size;
    }
  }
}

}  // namespace

bool split_and_carry_over(Instruction& host, const View& operand, const View& whole,
                          std::vector<View>& views) {
  if (carry_all_over(operand, whole, views)) return true;
  const Family family = family_of(host);
  if (family != Family::Elementwise && family != Family::Reduce && family != Family::Normalize)
    return false;
  std::vector<View> merged = views;
  merged.push_back(whole);
  coalesce_unordered(merged);
  for (const std::int64_t place : merged.back().strides) {
    for (std::int64_t axis = 0; axis < operand.rank(); ++axis) {
      const std::int64_t stride = operand.strides[axis];
      const std::int64_t extent = stride * operand.shape[axis];
      if (stride > 0 && stride < place && place < extent && place % stride == 0 &&
          extent % place == 0)
        split_axis(host, axis, place / stride);
    }
  }
  return carry_all_over(operand, whole, views);
}

}  // namespace braid::passes
