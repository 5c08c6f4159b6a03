#include <braid/ir/compose/normalization.h>
#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/operators/common.h>

namespace braid::onnx_import {
namespace {

double epsilon(const Call& call) { return call.number("epsilon", 1e-5); }

/// Input `index`, which has a number for each channel.
const Value& per_channel(const Call& call, std::size_t index) {
  const Value& x = call.input(0);
  require_shape(call.input(index), {x.rank() == 1 ? 1 : x.size(1)}, fmt::format("input {}", index));
  return call.input(index);
}

Affine per_channel_affine(const Call& call) { return {per_channel(call, 1), per_channel(call, 2)}; }

Items lower_batch_norm(const Call& call) {
  const Value& x = call.input(0);
  const Affine affine = per_channel_affine(call);
  const Value& mean = per_channel(call, 3);
  const Value& variance = per_channel(call, 4);
  if (!call.flag("training_mode")) return {batch_norm(x, mean, variance, affine, epsilon(call))};

  const Moments batch = moments(x, other_axes({1}, x.rank()));
  const Value batch_mean = batch.mean.reshape(mean.shape());
  const Value batch_variance = batch.variance.reshape(mean.shape());
  const double momentum = call.number("momentum", 0.9);
  const auto running = [&](const Value& old, const Value& current) {
    return cast(widen(old) * momentum + current * (1 - momentum), old.dtype());
  };
  return {batch_norm(x, batch_mean, batch_variance, affine, epsilon(call)),
          running(mean, batch_mean), running(variance, batch_variance)};
}

Items lower_instance_norm(const Call& call) {
  const Value& x = call.input(0);
  return {channel_norm(x, axes_from(2, x.rank()), per_channel_affine(call), epsilon(call))};
}

Items lower_group_norm(const Call& call) {
  const Value& x = call.input(0);
  const auto groups = call.get<std::int64_t>("num_groups");
  // Before opset 21, the scale and the bias have a number for each group.
  const Shape shape = {call.opset() < 21 ? groups : x.size(1)};
  for (const std::size_t index : {1, 2})
    require_shape(call.input(index), shape, fmt::format("input {}", index));
  return {group_norm(x, groups, {call.input(1), call.input(2)}, epsilon(call))};
}

Axes trailing_axes(const Call& call) {
  const std::int64_t rank = call.input(0).rank();
  return axes_from(normalize_axis(call.integer("axis", -1), rank), rank);
}

Items lower_layer_norm(const Call& call) {
  const Axes axes = trailing_axes(call);
  const Value y = normalize(op::layer_norm, call.input(0), axes,
                            {call.input(1), call.optional_input(2)}, epsilon(call));
  if (!call.wants_output(1) && !call.wants_output(2)) return {y};

  const DType stash_type = dtype_of(call.integer("stash_type", 1));
  const Moments rows = moments(call.input(0), axes);
  const Value deviation = elementwise(op::sqrt, {rows.variance + epsilon(call)});
  return {y, cast(rows.mean, stash_type),
          cast(elementwise(op::reciprocal, {deviation}), stash_type)};
}

Items lower_rms_norm(const Call& call) {
  const Value& scale = call.input(1);
  const Value x = call.input(0).dtype() == scale.dtype() ? call.input(0) : widen(call.input(0));
  return {cast(normalize(op::rms_norm, x, trailing_axes(call), {scale, {}}, epsilon(call)),
               scale.dtype())};
}

/// ONNX Runtime's RMS norm, which it puts in ONNX's own domain.
Items lower_simplified_layer_norm(const Call& call) {
  Items results = lower_rms_norm(call);
  if (!call.wants_output(1)) return results;
  const Value mean =
      reduce(op::reduce_mean, power(widen(call.input(0)), 2), trailing_axes(call), true);
  results.emplace_back(cast(elementwise(op::reciprocal, {power(mean + epsilon(call), 0.5)}),
                            dtype_of(call.integer("stash_type", 1))));
  return results;
}

Items lower_mean_variance_norm(const Call& call) {
  const Value& x = call.input(0);
  const Axes axes = call.get("axes", Axes{0, 2, 3});
  const Moments rows = moments(x, axes.empty() ? all_axes(x.rank()) : axes);
  const Value deviation = elementwise(op::sqrt, {rows.variance}) + call.number("epsilon", 1e-9);
  return {cast((x - rows.mean) / deviation, x.dtype())};
}

Items lower_lp_norm(const Call& call) {
  const Value x = widen(call.input(0));
  const auto p = static_cast<double>(call.integer("p", 2));
  const Value sum =
      reduce(op::reduce_sum, power(elementwise(op::abs, {x}), p), {call.integer("axis", -1)}, true);
  const Value zero = scalar_like(x, 0);
  const Value y = where(elementwise(op::equal, {sum, zero}), zero, x / power(sum, 1 / p));
  return {cast(y, call.input(0).dtype())};
}

Items lower_local_response_norm(const Call& call) {
  const Value x = widen(call.input(0));
  const auto size = call.get<std::int64_t>("size");
  BRAID_REQUIRE(size > 0, "'size' must be positive, not {}", size);
  // The channels become the first spatial axis of a pool.
  const Shape planes = {x.size(0), 1, x.size(1), element_count(part(x.shape(), 2))};
  const Value mean =
      call.builder().call(op::avg_pool, {power(x, 2).reshape(planes)},
                          {attr::window(Shape{size, 1}), attr::before(Shape{(size - 1) / 2, 0}),
                           attr::after(Shape{size / 2, 0}), attr::count_padding(true)})[0];
  const Value base = mean.reshape(x.shape()) * call.number("alpha", 1e-4) + call.number("bias", 1);
  return {cast(x / power(base, call.number("beta", 0.75)), call.input(0).dtype())};
}

}  // namespace

OperatorRules normalization_rules() {
  // Statistics are always kept in float32, or in float64 for float64 inputs.
  const AttributeRule stash_type = element_type("stash_type");
  return {
      {"BatchNormalization",
       6,
       5,
       lower_batch_norm,
       {"epsilon", "momentum", "training_mode", before_opset(7, one_of("is_test", {"1"})),
        before_opset(9, one_of("spatial", {"1"}))}},
      {"GroupNormalization", 18, 3, lower_group_norm, {"epsilon", "num_groups", stash_type}},
      {"InstanceNormalization", 1, 3, lower_instance_norm, {"epsilon"}},
      {"LRN", 1, 1, lower_local_response_norm, {"alpha", "beta", "bias", "size"}},
      {"LayerNormalization", 1, 3, lower_layer_norm, {"axis", "epsilon", stash_type}},
      {"LpNormalization", 1, 1, lower_lp_norm, {"axis", one_of("p", {"1", "2"})}},
      {"MeanVarianceNormalization", 9, 1, lower_mean_variance_norm, {"axes", "epsilon"}},
      {"RMSNormalization", 23, 2, lower_rms_norm, {"axis", "epsilon", stash_type}},
      {"SimplifiedLayerNormalization",
       1,
       2,
       lower_simplified_layer_norm,
       {"axis", "epsilon", stash_type}},
  };
}

}  // namespace braid::onnx_import
