#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/compose/linear_attention.h>
#include <braid/ir/compose/movement.h>
#include <braid/ir/compose/windows.h>

#include <algorithm>
#include <cmath>
#include <functional>

namespace braid::compose {
namespace {

using Values = std::vector<Value>;

Value state_or_zeros(const std::optional<Value>& state, const Value& model, const Shape& shape) {
  if (state) require_shape(*state, shape, "the state");
  return state ? *state : scalar_like(model, 0).broadcast_to(shape);
}

/// As [chunks, batch * heads, members, size, width], where the members share a head of the state.
/// The last chunk is filled with zeros, which leave the state as it is.
Value in_chunks(const Value& x, std::int64_t heads, std::int64_t size) {
  const std::int64_t own = x.size(1), chunks = (x.size(2) + size - 1) / size;
  BRAID_REQUIRE(own > 0 && (own % heads == 0 || heads % own == 0),
                "{} heads cannot share the {} of the values", own, heads);
  const std::int64_t total = std::max(own, heads);
  const Value wide = widen(x);
  return pad(wide, {0, 0, 0, 0}, {0, 0, chunks * size - x.size(2), 0}, scalar_like(wide, 0))
      .unsqueeze(2)
      .broadcast_to({x.size(0), own, total / own, chunks * size, x.size(3)})
      .reshape({x.size(0) * heads, total / heads, chunks, size, x.size(3)})
      .permute({2, 0, 1, 3, 4});
}

Value transposed(const Value& x) { return x.transpose(-1, -2); }

/// `x` where `keeps(row, column)`, and zero elsewhere. Its last axis may be broadcast.
template <class Keeps>
Value masked(const Value& x, const Keeps& keeps) {
  const std::int64_t size = x.size(-2);
  Indices mask;
  for (std::int64_t i = 0; i < size * size; ++i) mask.push_back(keeps(i / size, i % size) ? 1 : 0);
  return where(x.builder().constant(Array::from_integers({DType::Bool, {size, size}}, mask)), x,
               scalar_like(x, 0));
}

Value sum_downwards(const Value& x) {
  return x.size(-2) == 1 ? x : x.builder().call(op::cumsum, {x}, {attr::axes({x.rank() - 2})})[0];
}

/// The inverse of the identity plus what lies below the diagonal of `a`. Each round joins the
/// inverses of two blocks, which is as stable as substitution, and a series in `a` is not.
Value invert_triangle(const Value& a) {
  const std::int64_t size = a.size(-1);
  Value inverse = masked(scalar_like(a, 1).broadcast_to({size, size}), std::equal_to());
  for (std::int64_t block = 1; block < size; block *= 2) {
    const Value corners = masked(a, [&](std::int64_t row, std::int64_t column) {
      return row / block % 2 == 1 && column / block == row / block - 1;
    });
    inverse = inverse - (block == 1 ? corners : matmul(matmul(inverse, corners), inverse));
  }
  return inverse;
}

/// What a chunk of tokens does to any state S, so that only these products wait for that state:
///   U = values + erasing S,   result = queries S + scores U,   next S = decay S + keys U.
struct Chunk {
  Value queries, scores, keys, values, decay;
  std::optional<Value> erasing;

  /// From the same for all chunks, whose number is the first axis.
  template <class Choose>
  [[nodiscard]] Chunk one(const Choose& choose) const {
    return {choose(queries), choose(scores),
            choose(keys),    choose(values),
            choose(decay),   erasing ? std::optional(choose(*erasing)) : std::nullopt};
  }

  [[nodiscard]] StatefulResult apply(const Value& state) const {
    const Value updates = erasing ? matmul(*erasing, state, values) : values;
    return {matmul(scores, updates, matmul(queries, state)), matmul(keys, updates, state * decay)};
  }
};

/// Only chunks of one token may have a decay for each element of the keys.
Chunk prepare_chunks(const LinearHeads& heads, std::int64_t size) {
  const auto chunked = [&](const Value& x) { return in_chunks(x, heads.value.size(1), size); };
  const Value query = chunked(heads.query), key = chunked(heads.key), value = chunked(heads.value);
  const Value decay = heads.decay ? chunked(*heads.decay)
                                  : scalar_like(key, 0).broadcast_to(key.slice(-1, 0, 1).shape());
  const Value since_start = elementwise(op::exp, {sum_downwards(decay)});
  // From each token to each later one. A difference of two sums from the start would lose digits.
  const Value between = size == 1
                            ? scalar_like(decay, 1).reshape({1, 1})
                            : elementwise(op::exp, {sum_downwards(masked(decay, std::greater()))});
  const auto scores_of = [&](const Value& x) { return matmul(x, transposed(key)) * between; };
  Chunk all = {query * since_start, masked(scores_of(query), std::greater_equal()),
               transposed(key * transposed(between.slice(-2, size - 1, size))), value,
               transposed(since_start.slice(-2, size - 1, size))};
  if (!heads.rate) return all;

  const Value rate = chunked(*heads.rate);
  all.values = value * rate;
  all.erasing = key * since_start * (rate * -1);
  if (size == 1) return all;
  // Each token also erases what the earlier ones of its chunk have written.
  const Value inverse = invert_triangle(scores_of(key) * rate);
  all.values = matmul(inverse, all.values);
  all.erasing = matmul(inverse, *all.erasing);
  return all;
}

/// `all[index] = x`, for an index that the run computes.
void write_at(const Value& all, const Value& index, const Value& x) {
  const Value target = move_axis(all, 0, -1), update = x.unsqueeze(-1);
  x.builder().call_into(op::scatter, {target, update, index.broadcast_to(update.shape())},
                        {target});
}

/// The result, and the states if they are kept, have a first axis for the chunks.
LinearResult apply_in_turn(const Chunk& all, const Value& first, bool keeps_all_states) {
  const std::int64_t count = all.queries.size(0);
  if (count == 1) {
    const auto [result, state] =
        all.one([](const Value& x) { return x.select(0, 0); }).apply(first);
    return {{result.unsqueeze(0), state}, state.unsqueeze(0)};
  }
  Builder& builder = first.builder();
  const auto filled = [&](const Shape& shape, const Value& x) {
    Value buffer = builder.mutable_buffer({first.dtype(), shape});
    builder.assign(buffer, x);
    return buffer;
  };
  const Value zero = scalar_like(first, 0), state = filled(first.shape(), first);
  const Value results = filled(join({part(all.queries.shape(), 0, 4), {first.size(3)}}), zero);
  std::optional<Value> states;
  if (keeps_all_states) states = filled(join({{count}, first.shape()}), zero);
  if (count == 0) return {{results, state}, states};

  const Value end = builder.size_constant(Array::from_integers({DType::Int64, {}}, {count}));
  builder.loop({builder.scalar(1, DType::Bool), scalar_like(end, 0)}, [&](const Values& now) {
    const Value& index = now[1];
    const auto [result, next] =
        all.one([&](const Value& x) { return take(x, index); }).apply(state);
    write_at(results, index, result);
    if (states) write_at(*states, index, next);
    builder.assign(state, next);
    const Value later = index + 1;
    return Values{elementwise(op::less, {later, end}), later};
  });
  return {{results, state}, states};
}

LinearResult attend_in_chunks(const LinearHeads& heads, const std::optional<Value>& state,
                              std::int64_t size, bool keeps_all_states) {
  const std::int64_t batch = heads.query.size(0), length = heads.query.size(2);
  const std::int64_t count = heads.value.size(1), width = heads.query.size(3);
  const Chunk all = prepare_chunks(heads, size);
  const Shape shape = {batch, count, width, heads.value.size(3)};
  const Value first = widen(state_or_zeros(state, all.keys, shape));
  const LinearResult last =
      apply_in_turn(all, first.reshape({batch * count, 1, width, shape[3]}), keeps_all_states);
  const Value result =
      move_axis(last.result, 0, 2)
          .reshape({batch, count * all.queries.size(2), all.queries.size(0) * size, shape[3]});
  LinearResult results = {{result.slice(2, 0, length), last.state.reshape(shape)}, {}};
  if (keeps_all_states)
    results.states = last.states.value().reshape(join({{length}, shape})).transpose(0, 1);
  return results;
}

}  // namespace

StatefulResult causal_convolve(const Value& x, const Value& weights,
                               const std::optional<Value>& bias, const std::optional<Value>& state,
                               std::int64_t dilation) {
  require_rank(x, 3, "the input");
  require_shape(weights, {x.size(1), 1, weights.size(-1)}, "the weights");
  BRAID_REQUIRE(weights.size(2) > 0 && dilation > 0 && dilation <= INT32_MAX,
                "a window cannot have {} taps and a dilation of {}", weights.size(2), dilation);
  const std::int64_t history = element_count({weights.size(2) - 1, dilation});
  const Value past = state_or_zeros(state, x, {x.size(0), x.size(1), history});
  if (x.size(2) == 0) return {x, past};
  const Value all = concat({past, x}, 2);
  const Window window = {{weights.size(2)}, {1}, {dilation}, {0}, {0}};
  return {convolve(all, weights, bias, window, x.size(1)), all.slice(2, x.size(2), INT64_MAX)};
}

LinearResult linear_attention(const LinearHeads& heads, const std::optional<Value>& state,
                              bool keeps_all_states) {
  const std::int64_t batch = heads.query.size(0), length = heads.query.size(2);
  const std::int64_t count = heads.value.size(1), width = heads.query.size(3);
  const auto require = [&](const Value& x, std::int64_t its_width, std::string_view what) {
    require_shape(x, {batch, std::min(x.size(1), count), length, its_width}, what);
  };
  require(heads.key, width, "the keys' heads");
  require(heads.value, heads.value.size(3), "the values' heads");
  if (heads.decay)
    require(*heads.decay, heads.decay->size(3) == 1 ? 1 : width, "the decay's heads");
  if (heads.rate) require(*heads.rate, 1, "the rate's heads");

  const auto attend = [&](std::int64_t size) {
    return attend_in_chunks(heads, state, size, keeps_all_states);
  };
  if (length < 2 || keeps_all_states || (heads.decay && heads.decay->size(3) > 1)) return attend(1);

  // A chunk's products weigh later tokens by zero, which does not keep out a NaN or an infinity.
  // Any that is there reaches the results, which are then computed again, one token at a time.
  constexpr std::int64_t longest_chunk = 32;
  const LinearResult fast = attend(std::min(length, longest_chunk));
  const auto both = [](const LinearResult& x) { return Values{x.result, x.state}; };
  const auto sum = [](const Value& x) { return reduce(op::reduce_sum, x, all_axes(x.rank())); };
  const Value total = elementwise(op::abs, {sum(fast.result) + sum(fast.state)});
  const Values right = total.builder().branch(
      elementwise(op::less, {total, scalar_like(total, INFINITY)}), [&] { return both(fast); },
      [&] { return both(attend(1)); });
  return {{right[0], right[1]}, {}};
}

}  // namespace braid::compose
