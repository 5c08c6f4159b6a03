// Operators whose results have as many elements as their data says.

#include <braid/ir/onnx/operators/common.h>
#include <braid/ir/onnx/stages/progress.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace braid::onnx_import {
namespace {

Value number(const Call& call, std::int64_t value) {
  return integer_list(call.builder(), {value}).reshape({});
}

Value flattened(const Value& x) { return x.reshape({x.view().size()}); }

/// Where the mask is true, in row-major order. How many there are is a size.
Value positions_of(const Call& call, const Value& mask) {
  const Value flat = flattened(mask);
  const std::int64_t count =
      call.known_integer(reduce(op::reduce_sum, cast(flat, DType::Int64), {0}));
  return call.builder().call(op::nonzero, {flat}, {attr::k(count)})[0];
}

/// Row-major positions in `shape`, as a row of indices for each axis.
Value indices_of(const Value& positions, const Shape& shape) {
  if (shape.size() <= 1) return positions.unsqueeze(0);
  const auto column = [&](Shape list) {
    for (std::int64_t& size : list) size = std::max<std::int64_t>(size, 1);
    const TensorType type{DType::Int64, {std::ssize(list), 1}};
    return positions.builder().size_constant(Array::from_integers(type, list));
  };
  return elementwise(op::mod, {positions / column(row_major_strides(shape)), column(shape)});
}

Items lower_non_zero(const Call& call) {
  const Value& x = call.input(0);
  return {indices_of(positions_of(call, cast(x, DType::Bool)), x.shape())};
}

Items lower_compress(const Call& call) {
  require_rank(call.input(1), 1, "the condition");
  const Value x = call.has("axis") ? call.input(0) : flattened(call.input(0));
  return {take(x, positions_of(call, cast(call.input(1), DType::Bool)), call.integer("axis", 0))};
}

/// The positions from the least element to the greatest, and equal ones in order.
Value ascending_order(const Value& list) {
  if (list.size(0) == 0) return iota(list.builder(), 0);
  return list.builder().call(op::top_k, {list},
                             {attr::axis(0), attr::k(list.size(0)), attr::largest(0)})[1];
}

/// The rows' lexicographic order, and which of them, so ordered, differ from the one before.
std::vector<Value> sort_rows(const Value& rows) {
  Builder& builder = rows.builder();
  const std::int64_t count = rows.size(0);
  Value order = iota(builder, count);
  for (std::int64_t column = rows.size(1); column-- > 0;) {
    check_growth(builder);
    order = take(order, ascending_order(take(rows.select(1, column), order)));
  }
  const Value sorted = take(rows, order);
  const Value equal = elementwise(op::equal, {sorted.slice(0, 1, count), sorted.slice(0, 0, -1)});
  const Value repeats = cast(reduce(op::reduce_min, cast(equal, DType::Int64), {1}), DType::Bool);
  const Value first =
      builder.scalar(1, DType::Bool).broadcast_to({std::min<std::int64_t>(count, 1)});
  return {order, concat({first, elementwise(op::logical_not, {repeats})}, 0)};
}

Items lower_unique(const Call& call) {
  const Value x = call.has("axis") ? call.input(0) : flattened(call.input(0));
  const std::int64_t axis = normalize_axis(call.integer("axis", 0), x.rank());
  const std::int64_t count = x.size(axis);
  const std::vector<Value> sorted = computed_once(call, [&] {
    const Value rows = move_axis(x, axis, 0);
    return sort_rows(rows.reshape({count, element_count(part(rows.shape(), 1))}));
  });
  const Value& order = sorted[0];
  const Value starts = positions_of(call, sorted[1]);
  const Value ends =
      concat({starts, integer_list(call.builder(), {count})}, 0).slice(0, 1, INT64_MAX);
  const Value groups =
      call.builder().call(op::cumsum, {cast(sorted[1], DType::Int64)}, {attr::axes({0})})[0];

  Value firsts = take(order, starts);
  Value inverse = take(groups - number(call, 1), ascending_order(order));
  Value counts = ends - starts;
  if (!call.flag("sorted", true)) {
    const Value by_first = ascending_order(firsts);
    firsts = take(firsts, by_first);
    counts = take(counts, by_first);
    inverse = take(ascending_order(by_first), inverse);
  }
  return {take(x, firsts, axis), firsts, inverse, counts};
}

/// As the opcode takes them: the low corner, and then the high one.
Value corners_of(const Value& boxes, bool has_centres) {
  const Value first = boxes.slice(2, 0, 2);
  const Value second = boxes.slice(2, 2, 4);
  if (has_centres) return concat({first - second * 0.5, first + second * 0.5}, 2);
  return concat(
      {elementwise(op::minimum, {first, second}), elementwise(op::maximum, {first, second})}, 2);
}

/// For each image and class, the chosen boxes and then -1.
Value choose_boxes(const Call& call) {
  Builder& builder = call.builder();
  const auto is_given = [&](std::size_t input) {
    return call.has_input(input) && call.input(input).view().size() > 0;
  };
  const auto setting = [&](std::size_t input, DType dtype) {
    return is_given(input) ? cast(call.input(input).reshape({}), dtype) : builder.scalar(0, dtype);
  };
  Value scores = cast(call.input(1), DType::Float32);
  require_rank(scores, 3, "the scores");
  require_shape(call.input(0), {scores.size(0), scores.size(2), 4}, "the boxes");
  const Value boxes =
      corners_of(cast(call.input(0), DType::Float32), call.flag("center_point_box"));
  if (is_given(4)) {
    scores = where(elementwise(op::less, {setting(4, DType::Float32), scores}), scores,
                   scalar_like(scores, std::nan("")));
  }
  const Value most = setting(2, DType::Int64);
  const std::optional<Array> fixed_most = call.if_constant(most);
  const std::int64_t k = std::clamp<std::int64_t>(
      fixed_most ? fixed_most->to_integers()[0] : INT64_MAX, 0, scores.size(2));
  Value chosen = builder.call(op::non_max_suppression,
                              {boxes.unsqueeze(1).broadcast_to(join({scores.shape(), {4}})), scores,
                               setting(3, DType::Float32)},
                              {attr::k(k)})[0];
  if (fixed_most) return chosen;
  return where(elementwise(op::less, {iota(builder, k), most}), chosen, number(call, -1));
}

Items lower_non_max_suppression(const Call& call) {
  const Value chosen = computed_once(call, [&] { return std::vector{choose_boxes(call)}; })[0];
  const Value places = positions_of(call, elementwise(op::less_equal, {number(call, 0), chosen}));
  const Value image_and_class = indices_of(places, chosen.shape()).slice(0, 0, 2).transpose(0, 1);
  return {concat({image_and_class, take(flattened(chosen), places).unsqueeze(1)}, 1)};
}

}  // namespace

OperatorRules selection_rules() {
  return {
      {"Compress", 9, 2, lower_compress, {"axis"}},
      {"NonMaxSuppression", 10, 5, lower_non_max_suppression, {"center_point_box"}},
      {"NonZero", 9, 1, lower_non_zero},
      {"Unique", 11, 1, lower_unique, {"axis", "sorted"}},
  };
}

}  // namespace braid::onnx_import
