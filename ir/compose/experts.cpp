#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/compose/experts.h>
#include <braid/ir/compose/movement.h>
#include <braid/ir/operators/attribute_keys.h>

#include <algorithm>
#include <cmath>

namespace braid::compose {
namespace {

using Values = std::vector<Value>;

/// The first `k` along the last axis, and their positions.
Values in_order(const Value& x, std::int64_t k, bool is_descending) {
  return x.builder().call(
      op::top_k, {x},
      {attr::axis(x.rank() - 1), attr::k(k), attr::largest(std::int64_t{is_descending})});
}

/// [k, width], for one token. Its experts can run side by side.
Value run_each(const Value& x, const Value& experts, const Expert& expert) {
  Values results;
  for (std::int64_t i = 0; i < experts.size(1); ++i) {
    check_growth(x.builder());
    results.push_back(expert(x, experts.select(0, 0).select(0, i)));
  }
  return concat(results, 0);
}

/// [tokens * k, width]. The choices are sorted by expert, and each turn of a loop takes a tile of
/// them through the expert of its first. The next tile starts after those that chose that expert,
/// so it overwrites the results of those that did not.
Value run_in_tiles(const Value& x, const Value& experts, std::int64_t count, const Expert& expert) {
  constexpr std::int64_t fewest_rows = 4;  // Fewer take as long, since they wait for the weights.
  Builder& builder = x.builder();
  const std::int64_t choices = experts.view().size();
  const std::int64_t rows = std::min(x.size(0), std::max(fewest_rows, (choices - 1) / count + 1));
  const auto number = [&](std::int64_t value) {
    return integer_list(builder, {value}).reshape({});
  };

  // The last tile may reach past the choices, to spare rows that belong to no expert.
  const Values sorted = in_order(experts.reshape({choices}), choices, false);
  const Value owners = pad(sorted[0], {0}, {rows}, number(-1));
  const Value tokens = pad(sorted[1] / number(experts.size(1)), {0}, {rows}, number(0));
  const Value targets = concat({sorted[1], iota(builder, rows) + number(choices)}, 0);
  const Value results = builder.mutable_buffer({x.dtype(), {choices + rows, x.size(1)}});
  builder.assign(results, scalar_like(x, 0));

  builder.loop({builder.scalar(1, DType::Bool), number(0)}, [&](const Values& now) {
    const Value& first = now[1];
    const Value tile = first + iota(builder, rows);
    const Value which = take(owners, first);
    const Value y = expert(take(x, take(tokens, tile)), which).transpose(0, 1);
    const Value all = results.transpose(0, 1);
    builder.call_into(op::scatter, {all, y, take(targets, tile).broadcast_to(y.shape())}, {all});
    const Value is_done = elementwise(op::equal, {take(owners, tile), which});
    const Value next = first + reduce(op::reduce_sum, cast(is_done, DType::Int64), {0});
    return Values{elementwise(op::less, {next, number(choices)}), next};
  });
  return results.slice(0, 0, choices);
}

}  // namespace

Routing route_top_k(const Value& logits, std::int64_t k, bool is_normalized) {
  const Value scores = widen(logits);
  const Values best = in_order(scores, k, true);
  return {best[1], is_normalized ? softmax(best[0]) : gather_elements(softmax(scores), best[1], 1)};
}

Routing route_sparse_mixer(const Value& logits) {
  constexpr double jitter = 0.01;  // That of Phi-3.5-MoE's training, which files do not record.
  const Value scores = widen(logits);
  const Values best = in_order(scores, 2, true);
  const Value nothing = scalar_like(scores, -INFINITY);
  const auto share = [&](const Value& left, std::int64_t place) {
    const Value top = best[0].slice(1, place, place + 1);
    const Value size = elementwise(op::maximum, {elementwise(op::abs, {scores}), top});
    const Value is_far = elementwise(op::less, {size * (2 * jitter), top - scores});
    return reduce(op::reduce_max, softmax(where(is_far, nothing, left)), {1}, true);
  };
  const Value is_first =
      elementwise(op::equal, {iota(logits.builder(), logits.size(1)), best[1].slice(1, 0, 1)});
  return {best[1], concat({share(scores, 0), share(where(is_first, nothing, scores), 1)}, 1)};
}

Value mix_experts(const Value& x, const Routing& routing, std::int64_t count,
                  const Expert& expert) {
  if (x.view().size() == 0) return x;
  const Value results = x.size(0) == 1 ? run_each(x, routing.experts, expert)
                                       : run_in_tiles(x, routing.experts, count, expert);
  const Value by_token = widen(results).reshape(join({routing.experts.shape(), {x.size(1)}}));
  return cast(reduce(op::reduce_sum, by_token * routing.shares.unsqueeze(2), {1}), x.dtype());
}

}  // namespace braid::compose
