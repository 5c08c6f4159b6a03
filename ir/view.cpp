#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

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
  View selected{view.tensor, view.dtype, {}, {}, view.offset};
  for (const std::int64_t axis : axes) {
    selected.shape.push_back(view.shape[axis]);
    selected.strides.push_back(view.strides[axis]);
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
  Axes places = order;
  std::erase_if(places,
                [&](auto axis) { return view.shape[axis] == 1 || view.strides[axis] == 0; });
  Axes moving = places;
  std::ranges::stable_sort(moving, std::greater{},
                           [&](auto axis) { return std::abs(view.strides[axis]); });
  for (std::size_t i = 0; i < places.size(); ++i) order[places[i]] = moving[i];
  return order;
}

void coalesce(std::span<View> views) {
  const Shape shape = views.front().shape;
  std::size_t kept = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const bool merges = kept > 0 && std::ranges::all_of(views, [&](const View& view) {
                          return view.strides[kept - 1] == view.strides[axis] * shape[axis];
                        });
    if (!merges) ++kept;
    for (View& view : views) {
      view.shape[kept - 1] = merges ? view.shape[kept - 1] * shape[axis] : shape[axis];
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
  for (View& view : views) view = select_axes(view, order);
  coalesce(views);
}

std::vector<View> operands_of(const Instruction& instruction) {
  std::vector<View> operands = instruction.inputs;
  operands.insert(operands.end(), instruction.outputs.begin(), instruction.outputs.end());
  return operands;
}

}  // namespace braid
