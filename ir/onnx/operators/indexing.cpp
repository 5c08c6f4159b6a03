// Gathers and scatters, on the two general primitives, and operators that select by position.

#include <braid/ir/onnx/operators/common.h>

#include <algorithm>

namespace braid::onnx_import {
namespace {

Items lower_gather(const Call& call) {
  const Value& data = call.input(0);
  const Value& indices = call.input(1);
  const std::int64_t axis = normalize_axis(call.integer("axis", 0), data.rank());
  const std::optional<Array> fixed =
      is_floating(indices.dtype()) ? std::nullopt : call.if_constant(indices);
  if (!fixed) return {take(data, indices, axis)};

  const std::int64_t size = data.size(axis);
  Integers positions = fixed->to_integers();
  for (std::int64_t& position : positions) {
    BRAID_REQUIRE(position >= -size && position < size,
                  "index {} is out of range for an axis of {}", position, size);
    if (position < 0) position += size;
  }
  return {pick(data, axis, positions)
              .reshape(join(
                  {part(data.shape(), 0, axis), indices.shape(), part(data.shape(), axis + 1)}))};
}

/// The part of `data` that `indices` spans on every axis but `axis`.
Value spanned_part(Value data, const Value& indices, std::int64_t axis) {
  require_rank(indices, data.rank(), "the indices");
  for (const std::int64_t other : other_axes({axis}, data.rank())) {
    BRAID_REQUIRE(indices.size(other) <= data.size(other),
                  "the indices {} are larger than the data on axis {}", to_string(indices.shape()),
                  other);
    data = data.slice(other, 0, indices.size(other));
  }
  return data;
}

Value gather_elements(const Value& data, const Value& indices, std::int64_t axis) {
  const Value rows = move_axis(spanned_part(data, indices, axis), axis, -1).unsqueeze(axis);
  return data.builder().call(
      op::gather, {rows.broadcast_to(join({indices.shape(), {data.size(axis)}})), indices})[0];
}

Items lower_gather_elements(const Call& call) {
  const Value& data = call.input(0);
  return {
      gather_elements(data, call.input(1), normalize_axis(call.integer("axis", 0), data.rank()))};
}

/// data[batch..., indexed..., rest...], indices[batch..., tuples..., k] -> [batch..., tuples...,
/// rest...]
Items lower_gather_nd(const Call& call) {
  const Value& data = call.input(0);
  const Value& indices = call.input(1);
  const std::int64_t batch = call.integer("batch_dims", 0);
  const std::int64_t k = indices.size(-1);
  BRAID_REQUIRE(batch >= 0 && batch < indices.rank() && batch + k <= data.rank(),
                "the indices {} do not fit the data {} with {} batch axes",
                to_string(indices.shape()), to_string(data.shape()), batch);
  const Shape rest = part(data.shape(), batch + k);
  const Shape shape = join({part(indices.shape(), 0, indices.rank() - 1), rest});
  const Value indexed_last = data.permute(
      join({all_axes(batch), axes_from(batch + k, data.rank()), axes_from(batch, batch + k)}));
  std::vector<Value> operands = {
      insert_axes(indexed_last, batch, indices.rank() - 1 - batch)
          .broadcast_to(join({shape, part(data.shape(), batch, batch + k)}))};
  if (k == 0) return {operands[0]};
  for (std::int64_t i = 0; i < k; ++i) {
    operands.push_back(along_axis(indices.select(-1, i), 0, std::ssize(shape)).broadcast_to(shape));
  }
  return {call.builder().call(op::gather, operands)[0]};
}

Value scatter(const Call& call, const std::vector<Value>& operands, Attributes attributes = {}) {
  const std::string word = call.text("reduction", "none");
  const bool is_bool = operands[0].dtype() == DType::Bool;
  std::string reduction = word;
  if (word == "max" || (is_bool && word == "add")) reduction = to_string(op::maximum);
  if (word == "min" || (is_bool && word == "mul")) reduction = to_string(op::minimum);
  attr::reduction.set(attributes, reduction);
  return call.builder().call(op::scatter, operands, std::move(attributes))[0];
}

Value scatter_elements(const Call& call, const Value& data, const Value& indices,
                       const Value& updates, std::int64_t axis, const Attributes& attributes = {}) {
  require_shape(updates, indices.shape(), "the updates");
  if (spanned_part(data, indices, axis).shape() == data.shape()) {
    const auto rows = [&](const Value& x) { return move_axis(x, axis, -1); };
    return move_axis(scatter(call, {rows(data), rows(updates), rows(indices)}, attributes), -1,
                     axis);
  }
  // Some rows get no update, so each update names its place on every axis.
  const Shape flat = {indices.view().size()};
  std::vector<Value> operands = {data, updates.reshape(flat)};
  for (std::int64_t i = 0; i < data.rank(); ++i) {
    const Value place =
        i == axis ? indices : along_axis(iota(call.builder(), indices.size(i)), i, data.rank());
    operands.push_back(place.broadcast_to(indices.shape()).reshape(flat));
  }
  return scatter(call, operands, attributes);
}

Items lower_scatter_elements(const Call& call) {
  const Value& data = call.input(0);
  return {scatter_elements(call, data, call.input(1), call.input(2),
                           normalize_axis(call.integer("axis", 0), data.rank()))};
}

/// data[indexed..., rest...], indices[tuples..., k], updates[tuples..., rest...]
Items lower_scatter_nd(const Call& call) {
  const Value& data = call.input(0);
  const Value& indices = call.input(1);
  const std::int64_t k = indices.size(-1);
  BRAID_REQUIRE(k <= data.rank(), "the indices {} do not fit the data {}",
                to_string(indices.shape()), to_string(data.shape()));
  const Shape tuples = part(indices.shape(), 0, indices.rank() - 1);
  const Shape rest = part(data.shape(), k);
  require_shape(call.input(2), join({tuples, rest}), "the updates");
  const Shape count = {element_count(tuples)};
  const Value updates = move_axis(call.input(2).reshape(join({count, rest})), 0, -1);
  if (k == 0) {
    const Value zeros = call.builder().scalar(0, DType::Int64).broadcast_to(updates.shape());
    return {scatter(call, {data.unsqueeze(-1), updates, zeros}).select(-1, 0)};
  }
  const Axes order = join({axes_from(k, data.rank()), all_axes(k)});
  std::vector<Value> operands = {data.permute(order), updates};
  for (std::int64_t i = 0; i < k; ++i) {
    operands.push_back(indices.select(-1, i).reshape(count).broadcast_to(updates.shape()));
  }
  return {scatter(call, operands).permute(inverse_permutation(order))};
}

Items lower_tensor_scatter(const Call& call) {
  const Value& cache = call.input(0);
  const Value& updates = call.input(1);
  const std::int64_t axis = normalize_axis(call.integer("axis", -2), cache.rank());
  require_rank(updates, cache.rank(), "the update");
  Value places = along_axis(iota(call.builder(), updates.size(axis)), axis, cache.rank());
  if (call.has_input(2)) {
    require_shape(call.input(2), {cache.size(0)}, "the write indices");
    places = places + along_axis(call.input(2), 0, cache.rank());
  }
  if (call.text("mode", "linear") == "circular") {
    const Value wrapped =
        elementwise(op::mod, {places, integer_list(call.builder(), {cache.size(axis)})});
    places = elementwise(op::minimum, {places, wrapped});  // A negative place stays out of range.
  }
  return {scatter_elements(call, cache, places.broadcast_to(updates.shape()), updates, axis,
                           {attr::from_end(false)})};
}

Items lower_reverse_sequence(const Call& call) {
  const Value& x = call.input(0);
  const std::int64_t time = normalize_axis(call.integer("time_axis", 0), x.rank());
  const std::int64_t batch = normalize_axis(call.integer("batch_axis", 1), x.rank());
  BRAID_REQUIRE(time != batch, "the time axis and the batch axis must differ");
  require_shape(call.input(1), {x.size(batch)}, "the lengths");
  const Value steps = along_axis(iota(call.builder(), x.size(time)), time, x.rank());
  const Value lengths =
      along_axis(checked_lengths(call, call.input(1), x.size(time)), batch, x.rank());
  const Value sources = where(elementwise(op::less, {steps, lengths}), lengths - steps + -1, steps);
  return {gather_elements(x, sources.broadcast_to(x.shape()), time)};
}

Items lower_one_hot(const Call& call) {
  Value indices = cast(call.input(0), DType::Int64);
  const std::int64_t depth = call.known_integer(call.input(1));
  BRAID_REQUIRE(depth >= 0 && depth <= INT32_MAX, "the depth {} is out of range", depth);
  const Value values = call.input(2).reshape({2});
  const std::int64_t axis = normalize_axis(call.integer("axis", -1), indices.rank() + 1);
  if (call.opset() >= 11) {
    const Value is_negative = elementwise(op::less, {indices, scalar_like(indices, 0)});
    indices = where(is_negative, indices + static_cast<double>(depth), indices);
  }
  const Value classes = along_axis(iota(call.builder(), depth), axis, indices.rank() + 1);
  const Value is_hot = elementwise(op::equal, {indices.unsqueeze(axis), classes});
  return {where(is_hot, values.select(0, 1), values.select(0, 0))};
}

Items lower_trilu(const Call& call) {
  const Value& x = call.input(0);
  const Value diagonal =
      iota(call.builder(), x.size(-1)) - iota(call.builder(), x.size(-2)).unsqueeze(1);
  const Value k = call.has_input(1) ? call.input(1).reshape({}) : scalar_like(diagonal, 0);
  const Value is_kept = call.flag("upper", true) ? elementwise(op::less_equal, {k, diagonal})
                                                 : elementwise(op::less_equal, {diagonal, k});
  return {where(is_kept, x, scalar_like(x, 0))};
}

}  // namespace

OperatorRules indexing_rules() {
  const AttributeRule reduction = one_of("reduction", {"none", "add", "mul", "max", "min"});
  return {
      {"Gather", 1, 2, lower_gather, {"axis"}},
      {"GatherElements", 11, 2, lower_gather_elements, {"axis"}},
      {"GatherND", 11, 2, lower_gather_nd, {"batch_dims"}},
      {"OneHot", 9, 3, lower_one_hot, {"axis"}},
      {"ReverseSequence", 10, 2, lower_reverse_sequence, {"batch_axis", "time_axis"}},
      {"Scatter", 9, 3, lower_scatter_elements, {"axis"}},
      {"ScatterElements", 11, 3, lower_scatter_elements, {"axis", reduction}},
      {"ScatterND", 11, 3, lower_scatter_nd, {reduction}},
      {"TensorScatter",
       24,
       3,
       lower_tensor_scatter,
       {"axis", one_of("mode", {"linear", "circular"})}},
      {"Trilu", 14, 2, lower_trilu, {"upper"}},
  };
}

}  // namespace braid::onnx_import
