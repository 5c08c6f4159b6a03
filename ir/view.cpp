#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace braid {

std::int64_t normalize_axis(std::int64_t axis, std::int64_t rank) {
  BRAID_REQUIRE(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Axes normalize_axes(Axes axes, std::int64_t rank) {
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, rank);
  std::ranges::sort(axes);
  const auto repeated = std::ranges::adjacent_find(axes);
  BRAID_REQUIRE(repeated == axes.end(), "axis {} is given twice", *repeated);
  return axes;
}

Axes all_axes(std::int64_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Axes other_axes(const Axes& axes, std::int64_t rank) {
  Axes others = all_axes(rank);
  std::erase_if(others, [&](std::int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  return others;
}

Axes inverse_permutation(const Axes& order) {
  Axes inverse(order.size());
  for (std::int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

Axes channels_last_order(std::int64_t rank) {
  Axes order = all_axes(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (std::int64_t axis = std::ssize(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

View whole_view(TensorId tensor, const TensorType& type) {
  return {tensor, type.dtype, type.shape, row_major_strides(type.shape)};
}

View select_axes(const View& view, const Axes& axes) {
  View selected{view.tensor, view.dtype, Shape(axes.size()), Strides(axes.size()), view.offset};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    selected.shape[i] = view.shape[axes[i]];
    selected.strides[i] = view.strides[axes[i]];
  }
  return selected;
}

View slice(View view, std::int64_t axis, std::int64_t start, std::int64_t count,
           std::int64_t step) {
  if (count > 0) view.offset += start * view.strides[axis];
  if (count > 1) view.strides[axis] *= step;
  view.shape[axis] = count;
  return view;
}

bool same_elements(const View& a, const View& b) {
  if (a.tensor != b.tensor || a.shape != b.shape || a.offset != b.offset) return false;
  for (std::int64_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

View transposed(View view) {
  std::swap(view.shape.end()[-1], view.shape.end()[-2]);
  std::swap(view.strides.end()[-1], view.strides.end()[-2]);
  return view;
}

std::optional<View> as_batch(const std::vector<View>& views) {
  View batch = views[0];
  const std::int64_t spacing = views.size() > 1 ? views[1].offset - batch.offset : 0;
  View expected = batch;
  for (const View& view : views) {
    if (!same_elements(view, expected)) return std::nullopt;
    expected.offset += spacing;
  }
  batch.shape.insert(batch.shape.begin(), std::ssize(views));
  batch.strides.insert(batch.strides.begin(), spacing);
  return batch;
}

View broadcast(const View& view, const Shape& shape) {
  if (view.shape == shape) return view;
  BRAID_REQUIRE(broadcast_shapes(view.shape, shape) == shape, "{} does not broadcast to {}",
                to_string(view.shape), to_string(shape));
  View wide{view.tensor, view.dtype, shape, Strides(shape.size(), 0), view.offset};
  const std::int64_t added = wide.rank() - view.rank();
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == shape[added + axis]) wide.strides[added + axis] = view.strides[axis];
  }
  return wide;
}

std::optional<View> reshape(const View& view, const Shape& shape) {
  BRAID_REQUIRE(element_count(shape) == view.size(), "{} cannot be reshaped to {}",
                to_string(view.shape), to_string(shape));
  View result{view.tensor, view.dtype, shape, row_major_strides(shape), view.offset};
  if (is_contiguous(view)) return result;

  // Once coalesced, no two axes can be merged, so each new axis must be cut from a single one.
  View source = view;
  coalesce({&source, 1});
  std::int64_t from = source.rank() - 1;
  for (std::int64_t axis = result.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    if (source.shape[from] % shape[axis] != 0) return std::nullopt;
    result.strides[axis] = source.strides[from];
    source.strides[from] *= shape[axis];
    source.shape[from] /= shape[axis];
    if (source.shape[from] == 1) --from;
  }
  return result;
}

bool is_contiguous(const View& view) {
  if (view.size() == 0) return true;
  std::int64_t expected = 1;
  for (std::int64_t axis = view.rank() - 1; axis >= 0; --axis) {
    if (view.shape[axis] != 1 && view.strides[axis] != expected) return false;
    expected *= view.shape[axis];
  }
  return true;
}

Axes storage_order(const View& view) {
  Axes order = all_axes(view.rank());
  const auto moves = [&](std::int64_t axis) {
    return view.shape[axis] != 1 && view.strides[axis] != 0;
  };
  // An insertion sort, which allocates nothing.
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    if (!moves(axis)) continue;
    for (std::int64_t place = axis, before = axis - 1; before >= 0; --before) {
      if (!moves(before)) continue;
      if (std::abs(view.strides[order[before]]) >= std::abs(view.strides[axis])) break;
      std::swap(order[before], order[std::exchange(place, before)]);
    }
  }
  return order;
}

void coalesce(std::span<View> views) {
  const std::size_t rank = views.front().shape.size();
  std::size_t kept = 0;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const std::int64_t size = views.front().shape[axis];
    if (size == 1) continue;
    const bool merges = kept > 0 && std::ranges::all_of(views, [&](const View& view) {
                          return view.strides[kept - 1] == view.strides[axis] * size;
                        });
    if (!merges) ++kept;
    for (View& view : views) {
      view.shape[kept - 1] = merges ? view.shape[kept - 1] * size : size;
      view.strides[kept - 1] = view.strides[axis];
    }
  }
  for (View& view : views) {
    view.shape.resize(kept);
    view.strides.resize(kept);
  }
}

void coalesce_unordered(std::span<View> views) {
  const Axes order = storage_order(views.back());
  if (!std::ranges::is_sorted(order)) {
    for (View& view : views) view = select_axes(view, order);
  }
  coalesce(views);
}

std::vector<View> operands_of(const Instruction& instruction) {
  std::vector<View> operands;
  operands.reserve(instruction.inputs.size() + instruction.outputs.size());
  operands = instruction.inputs;
  operands.insert(operands.end(), instruction.outputs.begin(), instruction.outputs.end());
  return operands;
}

}  // namespace braid
