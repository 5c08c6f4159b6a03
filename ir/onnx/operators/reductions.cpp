// Operators on rows: reductions, softmax, positions of extremes, sums along an axis.

#include <braid/ir/onnx/operators/common.h>

#include <cmath>

namespace braid::onnx_import {
namespace {

/// Keeps the axes, with size 1.
using Reduction = std::function<Value(const Value&, const Axes&)>;

Value reduce_rows(Opcode opcode, const Value& x, const Axes& axes) {
  return axes.empty() ? x : reduce(opcode, x, axes, true);
}

Value sum(const Value& x, const Axes& axes) { return reduce_rows(op::reduce_sum, x, axes); }

/// ONNX leaves the mean of nothing open. ONNX Runtime gives zero, and exported embedding bags rely
/// on that.
Value mean(const Value& x, const Axes& axes) {
  const bool is_empty = select_axes(x.view(), axes).size() == 0;
  return reduce_rows(is_empty ? op::reduce_sum : op::reduce_mean, x, axes);
}

Value sum_of_magnitudes(const Value& x, const Axes& axes) {
  return sum(elementwise(op::abs, {x}), axes);
}

Value sum_of_squares(const Value& x, const Axes& axes) { return sum(power(widen(x), 2), axes); }

Value euclidean_norm(const Value& x, const Axes& axes) {
  return elementwise(op::sqrt, {sum_of_squares(as_real(x), axes)});
}

Value log_sum(const Value& x, const Axes& axes) {
  return elementwise(op::log, {sum(as_real(x), axes)});
}

Value log_sum_exp(const Value& input, const Axes& axes) {
  const Value x = as_real(input);
  const Value largest = reduce_rows(op::reduce_max, x, axes);
  const Value is_finite =
      elementwise(op::less, {elementwise(op::abs, {largest}), scalar_like(x, INFINITY)});
  const Value shift = where(is_finite, largest, scalar_like(x, 0));
  return log_sum(elementwise(op::exp, {x - shift}), axes) + shift;
}

Value drop_unless_kept(const Call& call, const Value& x, const Axes& axes) {
  if (call.flag("keepdims", true)) return x;
  return {x.builder(), select_axes(x.view(), other_axes(axes, x.rank()))};
}

Lowering reducing(Reduction reduction) {
  return [reduction = std::move(reduction)](const Call& call) -> Items {
    const Value& x = call.input(0);
    Axes axes = normalize_axes(call.list("axes", 1).value_or(Axes{}), x.rank());
    if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = all_axes(x.rank());
    return {drop_unless_kept(call, cast(reduction(x, axes), x.dtype()), axes)};
  };
}

Reduction plain(Opcode opcode) {
  return [opcode](const Value& x, const Axes& axes) { return reduce_rows(opcode, x, axes); };
}

Lowering position_of(Opcode opcode) {
  return [opcode](const Call& call) -> Items {
    const Value& x = call.input(0);
    const std::int64_t axis = normalize_axis(call.integer("axis", 0), x.rank());
    const bool from_end = call.flag("select_last_index");
    Value position = reduce(opcode, from_end ? x.flip(axis) : x, {axis}, true);
    if (from_end)
      position = scalar_like(position, static_cast<double>(x.size(axis) - 1)) - position;
    return {drop_unless_kept(call, position, {axis})};
  };
}

/// Before opset 13, a row is everything from the axis on.
Axes softmax_axes(const Call& call) {
  const std::int64_t rank = call.input(0).rank();
  if (call.opset() >= 13) return {normalize_axis(call.integer("axis", -1), rank)};
  return axes_from(normalize_axis(call.integer("axis", 1), rank), rank);
}

Lowering normalizing(Opcode opcode) {
  return [opcode](const Call& call) -> Items {
    return {call.builder().call(opcode, {call.input(0)}, {attr::axes(softmax_axes(call))})[0]};
  };
}

Items lower_hardmax(const Call& call) {
  const Value& x = call.input(0);
  const Axes axes = softmax_axes(call);
  if (x.view().size() == 0) return {x};
  const Shape row = select_axes(x.view(), axes).shape;
  const Value positions =
      along_axis(iota(call.builder(), element_count(row)).reshape(row), axes[0], x.rank());
  return {cast(elementwise(op::equal, {positions, reduce(op::arg_max, x, axes, true)}), x.dtype())};
}

Items lower_top_k(const Call& call) {
  const std::int64_t k =
      call.opset() < 10 ? call.get<std::int64_t>("k") : call.known_integer(call.input(1));
  // A sorted result also serves `sorted = 0`, which leaves the order open.
  const std::vector<Value> results =
      call.builder().call(op::top_k, {call.input(0)},
                          {attr::axis(call.integer("axis", -1)), attr::k(k),
                           attr::largest(std::int64_t{call.flag("largest", true)})});
  return {results[0], results[1]};
}

Items lower_cumsum(const Call& call) {
  Value x = call.input(0);
  const std::int64_t axis = normalize_axis(call.known_integer(call.input(1)), x.rank());
  if (call.flag("reverse")) x = x.flip(axis);
  if (call.flag("exclusive")) {
    Shape before(x.rank(), 0);
    Shape after = before;
    before[axis] = 1;
    after[axis] = -1;
    x = pad(x, before, after, scalar_like(x, 0));
  }
  x = call.builder().call(op::cumsum, {x}, {attr::axes(Axes{axis})})[0];
  return {call.flag("reverse") ? x.flip(axis) : x};
}

}  // namespace

OperatorRules reduction_rules() {
  const auto reduction = [](std::string_view name, Reduction function,
                            std::int64_t axes_input_since = 18) {
    return OperatorRule{
        name,
        1,
        2,
        reducing(std::move(function)),
        {before_opset(axes_input_since, "axes"), "keepdims", "noop_with_empty_axes"}};
  };
  return {
      {"ArgMax", 1, 1, position_of(op::arg_max), {"axis", "keepdims", "select_last_index"}},
      {"ArgMin", 1, 1, position_of(op::arg_min), {"axis", "keepdims", "select_last_index"}},
      {"CumSum", 11, 2, lower_cumsum, {"exclusive", "reverse"}},
      {"Hardmax", 1, 1, lower_hardmax, {"axis"}},
      {"LogSoftmax", 1, 1, normalizing(op::log_softmax), {"axis"}},
      reduction("ReduceL1", sum_of_magnitudes),
      reduction("ReduceL2", euclidean_norm),
      reduction("ReduceLogSum", log_sum),
      reduction("ReduceLogSumExp", log_sum_exp),
      reduction("ReduceMax", plain(op::reduce_max)),
      reduction("ReduceMean", mean),
      reduction("ReduceMin", plain(op::reduce_min)),
      reduction("ReduceProd", plain(op::reduce_prod)),
      reduction("ReduceSum", sum, 13),
      reduction("ReduceSumSquare", sum_of_squares),
      {"Softmax", 1, 1, normalizing(op::softmax), {"axis"}},
      {"TopK", 1, 2, lower_top_k, {"axis", before_opset(10, "k"), "largest", "sorted"}},
  };
}

}  // namespace braid::onnx_import
