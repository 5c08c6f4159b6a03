#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/attention_masks.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace braid::passes {
namespace {

using Kind = ScoreStep::Kind;

bool is_addition(const ScoreStep& step) { return step.kind == Kind::Add; }

/// Whether the query's own NaN is lost in a row that sees no key. Otherwise that row is NaN anyway.
bool has_blind_rows(const UnmaskedAttention& source) {
  return attribute(source.attention, attr::masked_to_zero) ||
         std::ranges::any_of(source.steps, [](const ScoreStep& step) {
           return step.kind == Kind::Fill && step.number != -HUGE_VAL;
         });
}

/// The one step that is no addition.
std::optional<ScoreStep> only_fill(const std::vector<ScoreStep>& steps) {
  if (std::ranges::count_if(steps, is_addition) + 1 != std::ssize(steps)) return std::nullopt;
  const ScoreStep& step = *std::ranges::find_if_not(steps, is_addition);
  return step.kind == Kind::Fill ? std::optional(step) : std::nullopt;
}

/// With the last axis cut to one element, and repeated along the rows of `matrices`.
View along_rows(const View& column, const View& matrices) {
  return broadcast(slice(column, column.rank() - 1, 0, 1), matrices.shape);
}

}  // namespace

/// Whether its condition is a constant that hides just the later keys, or else none.
bool AttentionMasks::shows_only(const ScoreStep& fill, bool earlier_keys) const {
  const View& flags = fill.operand;
  if (fill.kind != Kind::Fill || !rewrite_.is_constant(flags) || flags.dtype != DType::Bool)
    return false;
  const std::int64_t down = flags.rank() - 2, across = flags.rank() - 1;
  for (std::int64_t axis = 0; axis < down; ++axis) {
    if (flags.shape[axis] > 1 && flags.strides[axis] != 0) return false;
  }
  const std::span values = rewrite_.tensor(flags.tensor).value.elements<bool>();
  for (std::int64_t query = 0; query < flags.shape[down]; ++query) {
    for (std::int64_t key = 0; key < flags.shape[across]; ++key) {
      const bool flag =
          values[flags.offset + query * flags.strides[down] + key * flags.strides[across]];
      if ((flag == fill.hides_true) != (earlier_keys && key > query)) return false;
    }
  }
  return true;
}

/// After norms, scores are bounded or NaN. The fill absorbs the first kind. A key of the second has
/// a value of NaN, which spoils every result even with a weight of zero.
std::optional<AttentionMasks::Guards> AttentionMasks::guard_bounded(UnmaskedAttention& source) {
  constexpr double absorbing = 0x1p26;  // A float32 does not notice what is so many times less.
  constexpr double underflow = 110;     // exp(-110) is zero.
  constexpr double deep_fill = -0x1p120;
  const View& queries = source.attention.inputs[0];
  const View& keys = source.attention.inputs[1];
  const View& values = source.attention.inputs[2];
  if (arithmetic_type(source.attention) != DType::Float32) return std::nullopt;
  const double products =
      static_cast<double>(keys.shape.back()) * bounds_.largest(queries) * bounds_.largest(keys);
  const double scores = products * std::fabs(attribute(source.attention, attr::scale));
  if (!((products + scores) * absorbing < -deep_fill) || std::isinf(bounds_.largest(values)))
    return std::nullopt;
  const std::optional<View> rows = bounds_.source_rows(keys);
  const auto shares_rows = [&](const View& view) {
    const std::optional<View> own = bounds_.source_rows(view);
    return rows && own && same_elements(*rows, *own);
  };
  if (!shares_rows(values)) return std::nullopt;

  const auto absorbs = [&](const ScoreStep& step) {
    return is_addition(step) || step.number < -scores * absorbing;
  };
  // A last fill that gets no weight beside any score can as well be a deeper one.
  if (source.zeroes_hidden || !std::ranges::all_of(source.steps, absorbs)) {
    ScoreStep& last = source.steps.back();
    if (last.kind != Kind::Fill || !only_fill(source.steps)) return std::nullopt;
    double biased = scores;
    for (const ScoreStep& step : std::span(source.steps).first(source.steps.size() - 1))
      biased += std::fabs(step.number) * bounds_.largest(step.operand);
    if (!(std::max(last.number, deep_fill) < -biased - underflow)) return std::nullopt;
    last.number = source.zeroes_hidden ? -HUGE_VAL : deep_fill;
    if (source.zeroes_hidden) attr::masked_to_zero.set(source.attention.attributes, true);
  }
  if (!has_blind_rows(source) || shares_rows(queries)) return Guards{};
  const std::optional<ScoreStep> fill = only_fill(source.steps);
  return fill ? std::optional(Guards{.queries = fill}) : std::nullopt;
}

/// For any scores. A causal attention replaces them as `where` does, and a key of zeros has none.
std::optional<AttentionMasks::Guards> AttentionMasks::guard_unbounded(UnmaskedAttention& source) {
  const View& queries = source.attention.inputs[0];
  const View& keys = source.attention.inputs[1];
  Guards guards;
  if (source.zeroes_hidden) return std::nullopt;
  if (has_blind_rows(source)) {
    guards.queries = only_fill(source.steps);
    if (!guards.queries) return std::nullopt;
  }
  // It is done last, so it may pass only other fills of -inf.
  for (auto step = source.steps.end(); step != source.steps.begin();) {
    --step;
    if (step->kind != Kind::Fill || step->number != -HUGE_VAL) break;
    if (!shows_only(*step, true)) continue;
    source.steps.erase(step);
    guards = {.is_causal = true};
    break;
  }
  // For few queries, copying the keys would cost more than all the scores.
  const bool may_copy_keys =
      4 * queries.shape.end()[-2] >= queries.shape.back() && !rewrite_.is_updated(keys);
  for (const ScoreStep& step : source.steps) {
    if (is_addition(step)) continue;
    const bool hides_whole_keys = step.kind == Kind::Fill && step.operand.strides.end()[-2] == 0;
    if (!hides_whole_keys || !may_copy_keys) return std::nullopt;
    guards.keys.push_back(step);
  }
  // An infinite query times a key of zeros is NaN, where the source may have a row of -inf.
  if (!guards.keys.empty() && has_blind_rows(source) && std::isinf(bounds_.largest(queries)))
    return std::nullopt;
  return guards;
}

View AttentionMasks::number(double value, DType dtype, const Shape& shape) {
  const auto [known, is_new] = numbers_.try_emplace({std::bit_cast<std::uint64_t>(value), dtype});
  if (is_new) known->second = rewrite_.add_constant(Array::from_doubles({dtype, {}}, {value}));
  return broadcast(known->second, shape);
}

/// Elementwise work, which is done once for whatever all the inputs repeat.
View AttentionMasks::compute(Opcode opcode, std::vector<View> inputs, DType dtype) {
  const Shape shape = inputs[0].shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (std::ranges::any_of(inputs, [&](const View& input) { return input.strides[axis] != 0; }))
      continue;
    for (View& input : inputs) input.shape[axis] = 1;
  }
  return broadcast(rewrite_.compute_before(id_, opcode, std::move(inputs), dtype), shape);
}

/// The same for a maximum or a minimum, whose result is repeated along `axis`.
View AttentionMasks::reduce(Opcode opcode, View view, std::int64_t axis) {
  const Shape shape = view.shape;
  for (std::int64_t other = 0; other < view.rank(); ++other) {
    if (view.strides[other] == 0) view.shape[other] = 1;
  }
  return broadcast(rewrite_.compute_before(id_, opcode, {view}, view.dtype, {attr::axes({axis})}),
                   shape);
}

View AttentionMasks::choose(const ScoreStep& fill, const View& condition, const View& shown,
                            double hidden) {
  std::vector<View> inputs = {condition, shown, number(hidden, shown.dtype, shown.shape)};
  if (fill.hides_true) std::swap(inputs[1], inputs[2]);
  return compute(op::where, std::move(inputs), shown.dtype);
}

/// What the steps make of scores that are zero.
View AttentionMasks::mask_of(const std::vector<ScoreStep>& steps, DType wide) {
  const Shape& shape = steps[0].operand.shape;
  std::optional<View> sum;
  for (const ScoreStep& step : steps) {
    if (is_addition(step)) {
      View term = step.operand;
      if (step.number != 1) term = compute(op::mul, {term, number(step.number, wide, shape)}, wide);
      sum =
          sum ? compute(op::add, {*sum, term}, sum->dtype == term.dtype ? term.dtype : wide) : term;
      continue;
    }
    View before = sum ? *sum : number(0, wide, shape);
    if (before.dtype != wide) before = compute(op::copy, {before}, wide);
    sum = step.kind == Kind::Fill
              ? choose(step, step.operand, before, step.number)
              : compute(op::maximum, {before, number(step.number, wide, shape)}, wide);
  }
  View mask = sum.value_or(View());
  if (!rewrite_.is_fixed(mask) || mask.strides.back() <= 1) return mask;
  return rewrite_.copy_before(id_, mask, mask.dtype, {}, mask.rank() - 1);  // For contiguous rows.
}

/// A causal kernel may skip the later values. The source multiplies them by zero, and so gives NaN
/// wherever one in the same column is not finite. This inserts the attention, and gives what then
/// restores those NaN.
Instruction AttentionMasks::spread_later_values(Instruction attention) {
  const View result = attention.outputs[0];
  const View values = attention.inputs[2];
  const std::int64_t down = result.rank() - 2;
  const Array counts({DType::Int32, {std::max(result.shape[down], values.shape[down]), 1}});
  std::iota(counts.elements<std::int32_t>().begin(), counts.elements<std::int32_t>().end(), 0);
  const View numbers = rewrite_.add_constant(counts);
  const auto row_numbers = [&](const Shape& shape) {
    return broadcast(slice(numbers, 0, 0, shape[down]), shape);
  };
  const View is_wild =
      compute(op::is_nan, {compute(op::sub, {values, values}, values.dtype)}, DType::Bool);
  const View wild_rows = compute(
      op::where, {is_wild, row_numbers(values.shape), number(0, DType::Int32, values.shape)},
      DType::Int32);
  const View last =
      broadcast(slice(reduce(op::reduce_max, wild_rows, down), down, 0, 1), result.shape);

  const View mixed = rewrite_.add_temporary(result.type(), storage_order(result));
  Instruction spread = attention;
  spread.opcode = op::where;
  spread.attributes.clear();
  spread.inputs = {compute(op::less, {row_numbers(result.shape), last}, DType::Bool),
                   number(NAN, result.dtype, result.shape), mixed};
  attention.outputs = {mixed};
  rewrite_.insert_before(id_, std::move(attention));
  return spread;
}

void AttentionMasks::replace(InstructionId id, UnmaskedAttention source) {
  id_ = id;
  if (!source.zeroes_hidden)
    std::erase_if(source.steps, [&](const ScoreStep& step) { return shows_only(step, false); });
  std::optional<Guards> guards = Guards{};
  if (!std::ranges::all_of(source.steps, is_addition)) {
    UnmaskedAttention bounded = source;
    guards = guard_bounded(bounded);
    if (guards) {
      source = std::move(bounded);
    } else {
      guards = guard_unbounded(source);
    }
  }
  if (!guards) return;

  Instruction& attention = source.attention;
  for (const ScoreStep& fill : guards->keys) {
    View& keys = attention.inputs[1];
    keys = choose(fill, along_rows(transposed(fill.operand), keys), keys, 0);
  }
  if (const std::optional<ScoreStep>& fill = guards->queries) {
    View& queries = attention.inputs[0];
    const View flags = reduce(fill->hides_true ? op::reduce_min : op::reduce_max, fill->operand,
                              queries.rank() - 1);
    queries = choose(*fill, along_rows(flags, queries), queries, 0);
  }
  if (!source.steps.empty())
    attention.inputs.push_back(mask_of(source.steps, arithmetic_type(attention)));
  if (guards->is_causal) {
    attr::causal.set(attention.attributes, true);
    attention = spread_later_values(std::move(attention));
  }
  rewrite_.replace(id, std::move(attention));
}

}  // namespace braid::passes
