#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/compose/movement.h>
#include <braid/ir/compose/normalization.h>

#include <algorithm>

namespace braid::compose {
namespace {

/// With the lists split into `rows` rows, and laid from axis 1 of `x` on.
Affine along_channels(Affine affine, const Value& x, const Shape& rows = {}) {
  for (std::optional<Value>* list : {&affine.scale, &affine.bias}) {
    if (*list) *list = along_axis((*list)->reshape(join({rows, {-1}})), 1, x.rank());
  }
  return affine;
}

}  // namespace

Moments moments(const Value& x, const Axes& axes, double correction) {
  const Value wide = widen(x);
  const Value mean = reduce(op::reduce_mean, wide, axes, true);
  const Value squares = power(wide - mean, 2);
  if (correction == 0) return {mean, reduce(op::reduce_mean, squares, axes, true)};
  const auto count =
      static_cast<double>(select_axes(x.view(), normalize_axes(axes, x.rank())).size());
  return {mean, reduce(op::reduce_sum, squares, axes, true) /
                    scalar_like(wide, std::max(count - correction, 0.0))};
}

Value normalize(Opcode opcode, const Value& x, const Axes& axes, const Affine& affine,
                double epsilon) {
  std::vector<Value> inputs = {x};
  if (affine.scale || affine.bias)
    inputs.push_back(affine.scale ? *affine.scale : scalar_like(x, 1));
  if (affine.bias) inputs.push_back(*affine.bias);
  for (Value& input : inputs) input = input.broadcast_to(x.shape());
  return x.builder().call(opcode, inputs, {attr::axes(axes), attr::epsilon(epsilon)})[0];
}

Value channel_norm(const Value& x, const Axes& axes, const Affine& affine, double epsilon) {
  BRAID_REQUIRE(x.rank() >= 2, "{} has no channels", to_string(x.shape()));
  return normalize(op::layer_norm, x, axes, along_channels(affine, x), epsilon);
}

Value group_norm(const Value& x, std::int64_t groups, const Affine& affine, double epsilon) {
  BRAID_REQUIRE(groups > 0 && x.size(1) % groups == 0, "{} channels do not make {} groups",
                x.size(1), groups);
  const Value grouped = split_axis(x, 1, groups);
  return normalize(op::layer_norm, grouped, axes_from(2, grouped.rank()),
                   along_channels(affine, grouped, {groups}), epsilon)
      .reshape(x.shape());
}

Value batch_norm(const Value& x, const Value& mean, const Value& variance, const Affine& affine,
                 double epsilon) {
  const Value deviation = elementwise(op::sqrt, {widen(variance) + epsilon});
  const Value factor =
      (affine.scale ? widen(*affine.scale) : scalar_like(deviation, 1)) / deviation;
  const Value shift =
      (affine.bias ? widen(*affine.bias) : scalar_like(factor, 0)) - widen(mean) * factor;
  const std::int64_t axis = x.rank() == 1 ? 0 : 1;
  return cast(x * along_axis(factor, axis, x.rank()) + along_axis(shift, axis, x.rank()),
              x.dtype());
}

}  // namespace braid::compose
