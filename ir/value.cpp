#include <braid/ir/builder.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid {

std::int64_t Value::size(std::int64_t axis) const { return shape()[normalize_axis(axis, rank())]; }

Value Value::permute(const Axes& order) const {
  BRAID_REQUIRE(std::ssize(normalize_axes(order, rank())) == rank(),
                "{} is not an order of {} axes", to_string(order), rank());
  Axes axes = order;
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, rank());
  return {*builder_, select_axes(view_, axes)};
}

Value Value::transpose(std::int64_t first, std::int64_t second) const {
  Axes order = all_axes(rank());
  std::swap(order[normalize_axis(first, rank())], order[normalize_axis(second, rank())]);
  return permute(order);
}

Value Value::broadcast_to(const Shape& shape) const {
  static_cast<void>(element_count(shape));
  return {*builder_, broadcast(view_, shape)};
}

Value Value::unsqueeze(std::int64_t axis) const {
  Shape wider = shape();
  wider.insert(wider.begin() + normalize_axis(axis, rank() + 1), 1);
  return reshape(std::move(wider));
}

Value Value::flip(std::int64_t axis) const { return slice(axis, -1, INT64_MIN, -1); }

Value Value::slice(std::int64_t axis, std::int64_t start, std::int64_t stop,
                   std::int64_t step) const {
  BRAID_REQUIRE(step != 0, "a slice's step cannot be zero");
  const std::int64_t length = size(axis);
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const auto clamp = [&](std::int64_t bound) {
    return std::clamp(bound < 0 ? bound + length : bound, lowest, length + lowest);
  };
  const std::int64_t first = clamp(start);
  const std::int64_t distance = clamp(stop) - first;
  const bool is_empty = step > 0 ? distance <= 0 : distance >= 0;
  const std::int64_t count = is_empty ? 0 : (distance - (step > 0 ? 1 : -1)) / step + 1;
  return {*builder_, braid::slice(view_, normalize_axis(axis, rank()), first, count, step)};
}

Value Value::select(std::int64_t axis, std::int64_t index) const {
  const std::int64_t length = size(axis);
  BRAID_REQUIRE(index >= -length && index < length, "index {} is out of range for an axis of {}",
                index, length);
  axis = normalize_axis(axis, rank());
  const View one = braid::slice(view_, axis, index < 0 ? index + length : index, 1);
  return {*builder_, select_axes(one, other_axes({axis}, rank()))};
}

Value Value::reshape(Shape shape) const {
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    const std::int64_t known = element_count(shape);
    *open = -1;
    BRAID_REQUIRE(known > 0 && view_.size() % known == 0, "{} cannot be reshaped to {}",
                  to_string(view_.shape), to_string(shape));
    *open = view_.size() / known;
  }
  if (std::optional<View> view = braid::reshape(view_, shape)) return {*builder_, std::move(*view)};
  const Value copy = builder_->buffer(view_.type());
  builder_->assign(copy, *this);
  return copy.reshape(std::move(shape));
}

}  // namespace braid
