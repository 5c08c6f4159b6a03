#include <braid/ir/compose/movement.h>

#include <algorithm>

namespace braid::compose {
namespace {

Attributes attributes_for(Negative negative) {
  return negative == Negative::Fails ? Attributes{attr::from_end(false)} : Attributes{};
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

}  // namespace

Value insert_axes(const Value& x, std::int64_t axis, std::int64_t count) {
  return x.reshape(join({part(x.shape(), 0, axis), Shape(count, 1), part(x.shape(), axis)}));
}

Value along_axis(const Value& list, std::int64_t axis, std::int64_t rank) {
  return insert_axes(list, list.rank(), rank - axis - list.rank());
}

Value move_axis(const Value& x, std::int64_t from, std::int64_t to) {
  from = normalize_axis(from, x.rank());
  Axes order = other_axes({from}, x.rank());
  order.insert(order.begin() + normalize_axis(to, x.rank()), from);
  return x.permute(order);
}

Value split_axis(const Value& x, std::int64_t axis, std::int64_t pieces) {
  axis = normalize_axis(axis, x.rank());
  return x.reshape(
      join({part(x.shape(), 0, axis), {pieces, x.size(axis) / pieces}, part(x.shape(), axis + 1)}));
}

Value stack(std::vector<Value> parts, std::int64_t axis) {
  for (Value& value : parts) value = value.unsqueeze(axis);
  return parts.size() == 1 ? parts[0] : concat(parts, axis);
}

Value tile(const Value& x, const Shape& repeats) {
  BRAID_REQUIRE(std::ssize(repeats) == x.rank(), "{} cannot be repeated {} times",
                to_string(x.shape()), to_string(repeats));
  Shape spaced;
  Shape repeated;
  Shape merged;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    spaced.insert(spaced.end(), {1, x.size(axis)});
    repeated.insert(repeated.end(), {repeats[axis], x.size(axis)});
    merged.push_back(element_count({repeats[axis], x.size(axis)}));
  }
  return x.reshape(spaced).broadcast_to(repeated).reshape(merged);
}

Value pad(Value x, const Shape& before, const Shape& after, const Value& value) {
  const auto is_zero = [](std::int64_t count) { return count == 0; };
  const auto positive = [](Shape counts) {
    for (std::int64_t& count : counts) count = std::max<std::int64_t>(count, 0);
    return counts;
  };
  const Shape front = positive(before);
  const Shape back = positive(after);
  if (!std::ranges::all_of(join({front, back}), is_zero)) {
    x = x.builder().call(op::pad, {x, value}, {attr::before(front), attr::after(back)})[0];
  }
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t size = x.size(axis);
    const std::int64_t stop = size + std::min<std::int64_t>(after[axis], 0);
    BRAID_REQUIRE(stop >= 0 && before[axis] >= -stop,
                  "the padding ({}, {}) removes more than all of axis {}", before[axis],
                  after[axis], axis);
    x = x.slice(axis, front[axis] - before[axis], stop);
  }
  return x;
}

Value pick(Value x, const IndicesByAxis& lists) {
  Axes gathered;
  Shape shape = x.shape();
  for (const auto& [axis, list] : lists) {
    shape[axis] = std::ssize(list);
    const std::int64_t step = list.size() > 1 ? list[1] - list[0] : 1;
    const auto breaks_step = [&](std::int64_t a, std::int64_t b) { return b - a != step; };
    if (std::ranges::adjacent_find(list, breaks_step) == list.end()) {
      x = {x.builder(), slice(x.view(), axis, list.empty() ? 0 : list[0], shape[axis], step)};
    } else {
      gathered.push_back(axis);
    }
  }
  if (gathered.empty()) return x;

  const Axes order = storage_order(x.view());
  Value source = x.permute(join({other_axes(gathered, x.rank()), gathered}));
  for (const std::int64_t axis : gathered) source = source.unsqueeze(axis);
  std::vector<Value> operands = {source.broadcast_to(join({shape, part(source.shape(), x.rank())}))
                                     .permute(join({order, axes_from(x.rank(), source.rank())}))};
  for (const std::int64_t axis : gathered) {
    const Value list = integer_list(x.builder(), lists.at(axis));
    operands.push_back(along_axis(list, axis, x.rank()).broadcast_to(shape).permute(order));
  }
  return x.builder().call(op::gather, operands)[0].permute(inverse_permutation(order));
}

Value index_axes(const Value& x, const Axes& axes, const std::vector<Value>& indices,
                 Negative negative) {
  Shape common;
  for (const Value& each : indices) common = broadcast_shapes(common, each.shape());
  const std::int64_t start = axes.back() - axes.front() < std::ssize(axes) ? axes.front() : 0;
  const Value source = x.permute(join({other_axes(axes, x.rank()), axes}));
  const std::int64_t kept = x.rank() - std::ssize(axes);
  const Shape shape =
      join({part(source.shape(), 0, start), common, part(source.shape(), start, kept)});
  std::vector<Value> operands = {insert_axes(source, start, std::ssize(common))
                                     .broadcast_to(join({shape, part(source.shape(), kept)}))};
  for (const Value& each : indices)
    operands.push_back(insert_axes(each, each.rank(), kept - start).broadcast_to(shape));
  return x.builder().call(op::gather, operands, attributes_for(negative))[0];
}

Value gather_elements(const Value& data, const Value& indices, std::int64_t axis,
                      Negative negative) {
  axis = normalize_axis(axis, data.rank());
  const Value rows = move_axis(spanned_part(data, indices, axis), axis, -1).unsqueeze(axis);
  return data.builder().call(
      op::gather, {rows.broadcast_to(join({indices.shape(), {data.size(axis)}})), indices},
      attributes_for(negative))[0];
}

Value scatter(const std::vector<Value>& operands, std::optional<Opcode> reduction,
              Negative negative) {
  const bool is_bool = operands[0].dtype() == DType::Bool;
  if (is_bool && reduction == op::add) reduction = op::maximum;
  if (is_bool && reduction == op::mul) reduction = op::minimum;
  Attributes attributes = attributes_for(negative);
  attr::reduction.set(attributes, std::string(reduction ? to_string(*reduction) : "none"));
  return operands[0].builder().call(op::scatter, operands, std::move(attributes))[0];
}

Value scatter_elements(const Value& data, const Value& indices, const Value& updates,
                       std::int64_t axis, std::optional<Opcode> reduction, Negative negative) {
  axis = normalize_axis(axis, data.rank());
  require_shape(updates, indices.shape(), "the updates");
  if (spanned_part(data, indices, axis).shape() == data.shape()) {
    const auto rows = [&](const Value& x) { return move_axis(x, axis, -1); };
    return move_axis(scatter({rows(data), rows(updates), rows(indices)}, reduction, negative), -1,
                     axis);
  }
  // Some rows get no update, so each update names its place on every axis.
  const Shape flat = {indices.view().size()};
  std::vector<Value> operands = {data, updates.reshape(flat)};
  for (std::int64_t i = 0; i < data.rank(); ++i) {
    const Value place =
        i == axis ? indices : along_axis(iota(data.builder(), indices.size(i)), i, data.rank());
    operands.push_back(place.broadcast_to(indices.shape()).reshape(flat));
  }
  return scatter(operands, reduction, negative);
}

}  // namespace braid::compose
