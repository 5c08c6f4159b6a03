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
  if (indices.rank() == 0) return {data.select(axis, positions[0])};
  return {pick(data, {{axis, positions}})
              .reshape(join(
                  {part(data.shape(), 0, axis), indices.shape(), part(data.shape(), axis + 1)}))};
}

Items lower_gather_elements(const Call& call) {
  return {gather_elements(call.input(0), call.input(1), call.integer("axis", 0))};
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

std::optional<Opcode> reduction_in(const Call& call) {
  const std::string word = call.text("reduction", "none");
  if (word == "none") return std::nullopt;
  return word == "max" ? op::maximum : word == "min" ? op::minimum : opcode_named(word);
}

Items lower_scatter_elements(const Call& call) {
  return {scatter_elements(call.input(0), call.input(1), call.input(2), call.integer("axis", 0),
                           reduction_in(call))};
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
    return {scatter({data.unsqueeze(-1), updates, zeros}, reduction_in(call)).select(-1, 0)};
  }
  const Axes order = join({axes_from(k, data.rank()), all_axes(k)});
  std::vector<Value> operands = {data.permute(order), updates};
  for (std::int64_t i = 0; i < k; ++i) {
    operands.push_back(indices.select(-1, i).reshape(count).broadcast_to(updates.shape()));
  }
  return {scatter(operands, reduction_in(call)).permute(inverse_permutation(order))};
}

Items lower_tensor_scatter(const Call& call) {
  const Value& cache = call.input(0);
  const Value& updates = call.input(1);
  const std::int64_t axis = normalize_axis(call.integer("axis", -2), cache.rank());
  require_rank(updates, cache.rank(), "the update");
  Value places = along_axis(iota(call.builder(), updates.size(axis)), axis, cache.rank());
  if (call.has_input(2)) {
    require_shape(call.input(2), {cache.size(0)}, "the write indices");
    // With one row, the keys and the values of all layers are then seen to share their position.
    const Value starts = along_axis(call.input(2), 0, cache.rank());
    places = updates.size(axis) == 1 ? starts : places + starts;
  }
  if (call.text("mode", "linear") == "circular") {
    const Value wrapped =
        elementwise(op::mod, {places, integer_list(call.builder(), {cache.size(axis)})});
    places = elementwise(op::minimum, {places, wrapped});  // A negative place stays out of range.
  }
  return {scatter_elements(cache, places.broadcast_to(updates.shape()), updates, axis, std::nullopt,
                           Negative::Fails)};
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
