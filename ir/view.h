#pragma once

// Views of views. None of this moves an element.

#include <braid/ir/program.h>

#include <optional>
#include <span>
#include <vector>

namespace braid {

/// `axis` in [0, rank), counting from the end if negative. Throws InputError if out of range.
[[nodiscard]] std::int64_t normalize_axis(std::int64_t axis, std::int64_t rank);

/// Normalised and sorted. Throws InputError if one is repeated.
[[nodiscard]] Axes normalize_axes(Axes axes, std::int64_t rank);

[[nodiscard]] Axes all_axes(std::int64_t rank);
[[nodiscard]] Axes other_axes(const Axes& axes, std::int64_t rank);
[[nodiscard]] Axes inverse_permutation(const Axes& order);

/// The storage order (N, spatial..., C) of a tensor indexed as (N, C, spatial...).
[[nodiscard]] Axes channels_last_order(std::int64_t rank);

[[nodiscard]] Strides row_major_strides(const Shape& shape);
[[nodiscard]] View whole_view(TensorId tensor, const TensorType& type);

/// The listed axes in the listed order, with the others held at index 0.
[[nodiscard]] View select_axes(const View& view, const Axes& axes);

/// `count` indices along `axis`: `start`, `start + step`, ... The caller keeps them in range.
[[nodiscard]] View slice(View view, std::int64_t axis, std::int64_t start, std::int64_t count,
                         std::int64_t step = 1);

/// Whether the two name the same elements at the same indices.
[[nodiscard]] bool same_elements(const View& a, const View& b);

/// With the last two axes swapped.
[[nodiscard]] View transposed(View view);

/// The views along a new first axis, if they are alike and evenly spaced in one tensor.
[[nodiscard]] std::optional<View> as_batch(const std::vector<View>& views);

/// Throws InputError if NumPy's rule does not take the view to `shape`.
[[nodiscard]] View broadcast(const View& view, const Shape& shape);

/// The same elements in the same order with another shape, if strides can say that.
[[nodiscard]] std::optional<View> reshape(const View& view, const Shape& shape);

/// Row-major with no gaps.
[[nodiscard]] bool is_contiguous(const View& view);

/// The axes from the largest stride to the smallest. Axes that do not move keep their places.
[[nodiscard]] Axes storage_order(const View& view);

/// Drops axes of size 1 and merges neighbours wherever all `views`, which have one shape, allow it.
/// Element order is kept.
void coalesce(std::span<View> views);

/// Coalesces after putting the axes in the storage order of `views.back()`, for work in which the
/// order of elements does not matter.
void coalesce_unordered(std::span<View> views);

/// Inputs, then outputs: the order in which kernels get their operands.
[[nodiscard]] std::vector<View> operands_of(const Instruction& instruction);

/// The same, with no copies.
template <class Visit>
void for_each_operand(const Instruction& instruction, Visit&& visit) {
  for (const View& input : instruction.inputs) visit(input);
  for (const View& output : instruction.outputs) visit(output);
}

/// Calls `visit(offset, length)` for each run of neighbouring elements, in the view's order.
template <class Visit>
void for_each_run(View view, Visit&& visit) {
  if (view.size() == 0) return;
  coalesce({&view, 1});
  std::int64_t outer = view.rank();
  const std::int64_t length = outer > 0 && view.strides.back() == 1 ? view.shape[--outer] : 1;
  std::vector<std::int64_t> index(outer);
  for (std::int64_t offset = view.offset, axis = 0; axis >= 0;) {
    visit(offset, length);
    for (axis = outer - 1; axis >= 0; --axis) {
      offset += view.strides[axis];
      if (++index[axis] < view.shape[axis]) break;
      offset -= view.strides[axis] * index[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace braid
