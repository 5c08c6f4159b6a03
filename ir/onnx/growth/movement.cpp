// The rules for operators that make shapes or move elements.

#include <braid/ir/onnx/growth/varying.h>

#include <algorithm>
#include <array>
#include <utility>

namespace braid::onnx_import {
namespace {

bool has(const Axes& axes, std::int64_t axis) { return std::ranges::count(axes, axis) > 0; }

/// Whether a number grows as the caches do. The only other choice is to stay the same.
bool grows(const Growth& growth, std::int64_t least, std::int64_t most) {
  if (most != least && most - least != growth.span())
    refuse_growth("a size grows at another rate than the caches");
  return most != least;
}

GrowingShape shape_from(const GrowingCall& node, std::size_t input) {
  const auto [least, most] = linear(node.call, input);
  GrowingShape result{most};
  for (std::int64_t axis = 0; axis < std::ssize(most); ++axis) {
    if (!grows(node.growth, least[axis], most[axis])) continue;
    if (least[axis] < 1) refuse_growth("an axis is empty at some lengths");
    result.axes.push_back(axis);
  }
  return result;
}

/// A bound of a slice, counted from the start and clamped, with the fewest rows and with the most.
std::array<std::int64_t, 2> resolve_bound(std::array<std::int64_t, 2> bound,
                                          std::array<std::int64_t, 2> size) {
  const auto require_no_bend = [](std::int64_t first, std::int64_t last) {
    if ((first < 0 && last > 0) || (first > 0 && last < 0))
      refuse_growth("a slice is cut short at only some lengths");
  };
  if ((bound[0] < 0) != (bound[1] < 0)) refuse_growth("a bound is negative at only some lengths");
  for (const int end : {0, 1}) bound[end] += bound[end] < 0 ? size[end] : 0;
  require_no_bend(bound[0], bound[1]);
  for (const int end : {0, 1}) bound[end] = std::max<std::int64_t>(bound[end], 0);
  require_no_bend(bound[0] - size[0], bound[1] - size[1]);
  return {std::min(bound[0], size[0]), std::min(bound[1], size[1])};
}

/// `indices` into axes of these `sizes`, which grow by `rates` for each row. A negative one
/// counts from the last live element, and one that is not live fails the run.
Value among_the_live(const Growth& growth, const Value& indices, const Value& sizes,
                     const Value& rates) {
  const Value live = sizes - rates * growth.spare();
  const Value zero = scalar_like(live, 0);
  const Value given = cast(indices, DType::Int64);
  const Value index = where(elementwise(op::less, {given, zero}), given + live, given);
  const Value is_inside = elementwise(op::bitwise_and, {elementwise(op::less_equal, {zero, index}),
                                                        elementwise(op::less, {index, live})});
  return where(is_inside, index, sizes);
}

/// The operands of a scatter of `rows` to these `places` along `axis`.
std::vector<Value> placing(const Value& data, const Value& rows, const Value& places,
                           std::int64_t axis) {
  const Value updates = move_axis(rows, axis, -1);
  return {move_axis(data, axis, -1), updates, places.broadcast_to(updates.shape())};
}

}  // namespace

Item append_in_place(Growth& growth, const Varying& past, const Value& rows, const Value& places) {
  const std::int64_t axis = past.cache->axis;
  const RowRange& range = growth.range();
  Shape expected = past.value.shape();
  expected[axis] = range.added;
  require_shape(rows, expected, "the new rows");
  const Value present = past.reserve->slice(axis, 0, range.most + range.added);
  const std::vector<Value> operands = placing(present, rows, places, axis);
  rows.builder().call_into(op::scatter, operands, {operands[0]}, {attr::from_end(false)});
  const Item result = growing(growth, present, {axis}, Dead::Zero);
  return growth.appended[past.cache->input] = std::get<std::shared_ptr<const Varying>>(result);
}

Item grow_shape(const GrowingCall& node) {
  const Value x = tensor_of(at_most_rows(node.call.items()[0]));
  Shape least = x.shape();
  for (const std::int64_t axis : node.axes(0)) least[axis] -= node.growth.span();
  const Value shortest = x.builder().scalar(0, DType::Bool).broadcast_to(least);
  return sizes(node.call, node.growth, node.lower_on({shortest}), node.lower_on({x}));
}

Item grow_range(const GrowingCall& node) {
  const Linear start = linear(node.call, 0), end = linear(node.call, 1);
  const Linear step = linear(node.call, 2);
  if (step.least != Integers{1} || step.most != Integers{1}) refuse_growth("its step is not 1");
  const std::int64_t count = end.most.at(0) - start.most.at(0);
  const bool is_growing = grows(node.growth, end.least[0] - start.least[0], count);
  const Value steps = iota(node.call.builder(), std::max<std::int64_t>(count, 0));
  const Value values = start.least == Integers{0} && start.most == Integers{0}
                           ? steps
                           : steps + node.input(0).reshape({});
  return growing(node.growth, values, is_growing ? Axes{0} : Axes{});
}

Item grow_constant_of_shape(const GrowingCall& node) {
  const Axes axes = shape_from(node, 0).axes;
  return growing(node.growth, node.lower(0), axes);
}

Item grow_expand(const GrowingCall& node) {
  const GrowingShape target = shape_from(node, 1);
  const Value result = node.lower(1);
  const Axes axes = broadcast_axes({{node.input(0).shape(), node.axes(0)}, target}, result.rank());
  return growing(node.growth, result, axes, node.dead(0));
}

Item grow_tile(const GrowingCall& node) {
  const auto [least, most] = linear(node.call, 1);
  const Value result = node.lower(1);
  const auto repeats = [&counts = most](std::int64_t axis) { return counts[axis] != 1; };
  if (least != most || std::ranges::any_of(node.axes(0), repeats))
    refuse_growth("it repeats an axis that grows, or repeats more as the caches grow");
  return growing(node.growth, result, node.axes(0), node.dead(0));
}

/// A growing axis must come through whole, with as many elements before it.
Item grow_reshape(const GrowingCall& node) {
  const bool is_reshape = node.rule.op_type == "Reshape";
  const bool names_axes = node.call.has_input(1) || node.call.has("axes");
  if (node.rule.op_type == "Squeeze" &&
      (!names_axes || (node.call.has_input(1) && linear(node.call, 1).most.empty())))
    refuse_growth("it does not name its axes");
  const GrowingShape target = is_reshape ? shape_from(node, 1) : GrowingShape();
  const Shape from = node.input(0).shape();
  const Value result = is_reshape ? node.lower(1) : node.lower();
  Axes axes;
  for (const std::int64_t axis : node.axes(0)) {
    const auto matches = [&](std::int64_t other) {
      return result.size(other) == from[axis] &&
             element_count(part(result.shape(), 0, other)) == element_count(part(from, 0, axis));
    };
    const Axes all = all_axes(result.rank());
    const auto found = std::ranges::find_if(all, matches);
    if (found != all.end()) {
      axes.push_back(*found);
      continue;
    }
    const bool flattens = node.rule.op_type == "Flatten" || target.shape == Shape{-1};
    if (!flattens || node.axes(0).size() > 1 || result.size(0) != result.view().size() ||
        element_count(part(from, axis + 1)) != 1)
      refuse_growth("it splits or merges an axis that grows");
    return std::make_shared<const Varying>(
        Varying{.growth = &node.growth,
                .value = result,
                .unflattened = std::get<std::shared_ptr<const Varying>>(node.call.items()[0])});
  }
  for (std::int64_t axis = 0; axis < std::ssize(target.shape); ++axis) {
    const std::int64_t size = target.shape[axis];
    const bool will_grow = size == 0 ? has(node.axes(0), axis) : has(target.axes, axis);
    if (size != -1 && will_grow != has(axes, axis)) refuse_growth("its shape does not grow alike");
  }
  return growing(node.growth, result, axes, node.dead(0));
}

Item grow_transpose(const GrowingCall& node) {
  const Value result = node.lower();
  Axes reversed = all_axes(result.rank());
  std::ranges::reverse(reversed);
  const Axes order = node.call.get("perm", reversed);
  Axes axes;
  for (std::int64_t axis = 0; axis < result.rank(); ++axis) {
    if (has(node.axes(0), normalize_axis(order[axis], result.rank()))) axes.push_back(axis);
  }
  return growing(node.growth, result, axes, node.dead(0));
}

Item grow_slice(const GrowingCall& node) {
  const Call& call = node.call;
  if (!call.has_input(1) || !call.has_input(2)) refuse_growth("its bounds are attributes");
  const Linear starts = linear(call, 1), ends = linear(call, 2);
  const std::size_t count = starts.most.size();
  const Axes sliced = call.list("axes", 3).value_or(all_axes(std::ssize(starts.most)));
  const Integers steps = call.has_input(4) ? call.known_integers(4) : Integers(count, 1);
  static_cast<void>(node.lower(1));  // For its checks.
  Value x = node.input(0);
  Axes axes = node.axes(0);
  Dead dead = node.dead(0);
  for (std::size_t i = 0; i < count; ++i) {
    const std::int64_t axis = normalize_axis(sliced[i], x.rank());
    if (steps[i] < 1) refuse_growth("it goes backwards");
    const std::array size = {x.size(axis) - (has(axes, axis) ? node.growth.span() : 0),
                             x.size(axis)};
    const auto start = resolve_bound({starts.least[i], starts.most[i]}, size);
    const auto end = resolve_bound({ends.least[i], ends.most[i]}, size);
    const bool moves = grows(node.growth, start[0], start[1]);
    const bool is_growing = grows(node.growth, end[0] - start[0], end[1] - start[1]);
    if ((moves && is_growing) || ((moves || is_growing) && steps[i] != 1))
      refuse_growth("its bounds move in an unusual way");
    if (is_growing != has(axes, axis) || (is_growing && (start[1] != 0 || end != size)))
      dead = Dead::Anything;
    std::erase(axes, axis);
    if (is_growing) axes.push_back(axis);
    if (!moves) {
      x = x.slice(axis, start[1], end[1], steps[i]);
      continue;
    }
    const Value places = integer_list(x.builder(), axes_from(start[1], std::max(start[1], end[1])));
    x = take(x, places - node.growth.spare(), axis);
  }
  return growing(node.growth, x, axes, dead);
}

Item grow_concat(const GrowingCall& node) {
  const Items& items = node.call.items();
  const Axes axes = node.axes(0);
  const std::int64_t axis =
      normalize_axis(node.call.get<std::int64_t>("axis"), node.input(0).rank());
  if (items.size() == 1) return items[0];
  if (!has(axes, axis)) {
    for (const Item& item : items) {
      if (axes_of(item) != axes) refuse_growth("its parts do not grow alike");
    }
    return growing(node.growth, node.lower(), axes);
  }
  if (items.size() != 2 || axes.size() != 1 || !node.axes(1).empty())
    refuse_growth("it is not an append of a fixed number of rows");
  const Varying& first = *varying(items[0]);
  if (first.cache != nullptr && !node.growth.appended.contains(first.cache->input))
    return append_in_place(node.growth, first, node.input(1), node.growth.new_rows());
  const Value joined = node.lower();
  const Value places =
      integer_list(joined.builder(), axes_from(first.value.size(axis), joined.size(axis)));
  const Value result =
      scatter(placing(joined, node.input(1), places - node.growth.spare(), axis), std::nullopt);
  return growing(node.growth, move_axis(result, -1, axis), axes);
}

Item grow_gather(const GrowingCall& node) {
  const Value data = node.input(0);
  Value indices = node.input(1);
  const std::int64_t axis = normalize_axis(node.call.integer("axis", 0), data.rank());
  Axes axes;
  for (const std::int64_t each : node.axes(1)) axes.push_back(axis + each);
  for (const std::int64_t each : node.axes(0)) {
    if (each != axis) axes.push_back(each < axis ? each : each + indices.rank() - 1);
  }
  if (has(node.axes(0), axis)) {
    const Value numbers = integer_list(data.builder(), {data.size(axis), 1});
    indices = among_the_live(node.growth, indices, numbers.select(0, 0), numbers.select(0, 1));
  }
  return growing(node.growth, node.lower_on({data, node.growth.filled(indices, node.axes(1), 0)}),
                 axes);
}

/// This is how exporters index a batch of masks.
Item grow_from_flattened(const GrowingCall& node) {
  Items items = node.call.items();
  const bool is_only_first = items.size() == 2 && is_flattened(items[0]) && !is_flattened(items[1]);
  if (is_only_first && node.rule.op_type == "Reshape" &&
      std::ranges::count(linear(node.call, 1).most, 0) == 0) {
    items[0] = varying(items[0])->unflattened;
    return grow_reshape({node.rule, node.call.with(std::move(items)), node.growth});
  }
  if (!is_only_first || node.rule.op_type != "Gather" || node.call.integer("axis", 0) != 0)
    refuse_growth("it reads an axis that grows, and has been merged with another");
  const Value& data = varying(items[0])->value;
  const Varying& rows = *varying(items[0])->unflattened;
  const std::int64_t length = rows.value.size(rows.axes[0]);
  const Value numbers = integer_list(data.builder(), {data.size(0), data.size(0) / length, length});
  const Value& spare = node.growth.spare();
  const Value index =
      among_the_live(node.growth, node.input(1), numbers.select(0, 0), numbers.select(0, 1));
  const Value padded = index + index / (numbers.select(0, 2) - spare) * spare;
  return growing(node.growth, node.lower_on({data, node.growth.filled(padded, node.axes(1), 0)}),
                 node.axes(1));
}

/// Dead updates go to the last element of the growing axes, which is dead whenever there are any.
Item grow_scatter(const GrowingCall& node) {
  const Value data = node.input(0);
  const Value indices = node.input(1);
  const Axes axes = node.axes(0);
  const std::int64_t indexed = indices.size(-1);
  if (axes.empty() || axes.back() >= indexed || indexed > data.rank() ||
      node.axes(1) != node.axes(2) || has(node.axes(1), indices.rank() - 1))
    refuse_growth("its operands do not grow alike");
  Integers is_growing(indexed), last(indexed);
  for (const std::int64_t axis : axes) {
    is_growing[axis] = 1;
    last[axis] = data.size(axis) - 1;
  }
  Builder& builder = data.builder();
  const Value places =
      among_the_live(node.growth, indices, integer_list(builder, part(data.shape(), 0, indexed)),
                     integer_list(builder, is_growing));
  const Value safe = node.growth.filled(places, node.axes(1), integer_list(builder, last));
  return growing(node.growth, node.lower_on({data, safe, node.input(2)}), axes);
}

}  // namespace braid::onnx_import
