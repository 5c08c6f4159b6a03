#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/attention_masks.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

namespace braid::passes {
namespace {

using Kind = ScoreStep::Kind;

bool is_addition(const ScoreStep& step) { return step.kind == Kind::Add; }

/// Whether the query's own NaN is lost in a row that sees no key. Otherwise that row is NaN anyway.
bool has_blind_rows(const UnmaskedAttention& source) {
  return attribute(source.attention, attr::masked_to_zero) || source.zeroes_hidden ||
         std::ranges::any_of(source.steps, [](const ScoreStep& step) {
           return step.kind == Kind::Fill && step.number != -HUGE_VAL;
         });
}

}  // namespace

/// Whether it is a fill whose condition is a constant that shows every score.
bool AttentionMasks::hides_nothing(const ScoreStep& step) const {
  const View& flags = step.operand;
  if (step.kind != Kind::Fill || !rewrite_.is_constant(flags)) return false;
  const std::int64_t down = flags.rank() - 2, across = flags.rank() - 1;
  for (std::int64_t axis = 0; axis < down; ++axis) {
    if (flags.shape[axis] > 1 && flags.strides[axis] != 0) return false;
  }
  const std::span values = rewrite_.tensor(flags.tensor).value.elements<bool>();
  for (std::int64_t query = 0; query < flags.shape[down]; ++query) {
    for (std::int64_t key = 0; key < flags.shape[across]; ++key) {
      if (values[flags.offset + query * flags.strides[down] + key * flags.strides[across]] ==
          step.hides_true)
        return false;
    }
  }
  return true;
}

/// Whether the mask alone can stand for the steps, which it may change to that end. After norms,
/// scores are bounded or NaN. The fill absorbs the first kind. A key of the second has a value of
/// NaN, which spoils every result even with a weight of zero.
bool AttentionMasks::absorbs_scores(UnmaskedAttention& source) {
  constexpr double absorbing = 0x1p26;  // A float32 does not notice what is so many times less.
  constexpr double underflow = 110;     // exp(-110) is zero.
  constexpr double deep_fill = -0x1p120;
  const View& queries = source.attention.inputs[0];
  const View& keys = source.attention.inputs[1];
  const View& values = source.attention.inputs[2];
  if (arithmetic_type(source.attention) != DType::Float32) return false;
  const double products =
      static_cast<double>(keys.shape.back()) * bounds_.largest(queries) * bounds_.largest(keys);
  const double scores = products * std::fabs(attribute(source.attention, attr::scale));
  if (!((products + scores) * absorbing < -deep_fill) || std::isinf(bounds_.largest(values)))
    return false;
  const std::optional<View> rows = bounds_.source_rows(keys);
  const auto shares_rows = [&](const View& view) {
    const std::optional<View> own = bounds_.source_rows(view);
    return rows && own && same_elements(*rows, *own);
  };
  if (!shares_rows(values) || (has_blind_rows(source) && !shares_rows(queries))) return false;

  const auto absorbs = [&](const ScoreStep& step) {
    return is_addition(step) || step.number < -scores * absorbing;
  };
  if (!source.zeroes_hidden && std::ranges::all_of(source.steps, absorbs)) return true;

  // A last fill that gets no weight beside any score can as well be a deeper one.
  ScoreStep& last = source.steps.back();
  const std::span earlier = std::span(source.steps).first(source.steps.size() - 1);
  if (last.kind != Kind::Fill || !std::ranges::all_of(earlier, is_addition)) return false;
  double biased = scores;
  for (const ScoreStep& step : earlier)
    biased += std::fabs(step.number) * bounds_.largest(step.operand);
  if (!(std::max(last.number, deep_fill) < -biased - underflow)) return false;
  last.number = source.zeroes_hidden ? -HUGE_VAL : deep_fill;
  if (source.zeroes_hidden) attr::masked_to_zero.set(source.attention.attributes, true);
  return true;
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

/// `shown`, but `value` where the step hides a score.
View AttentionMasks::fill(const ScoreStep& step, const View& shown, double value) {
  std::vector<View> inputs = {step.operand, shown, number(value, shown.dtype, shown.shape)};
  if (step.hides_true) std::swap(inputs[1], inputs[2]);
  return compute(op::where, std::move(inputs), shown.dtype);
}

View AttentionMasks::with_dense_rows(const View& mask) {
  if (!rewrite_.is_fixed(mask) || mask.strides.back() <= 1) return mask;
  return rewrite_.copy_before(id_, mask, mask.dtype, {}, mask.rank() - 1);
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
              ? fill(step, before, step.number)
              : compute(op::maximum, {before, number(step.number, wide, shape)}, wide);
  }
  return with_dense_rows(sum.value_or(View()));
}

/// True where some fill replaces the score.
View AttentionMasks::hidden_by(const std::vector<ScoreStep>& steps) {
  std::optional<View> hidden;
  for (const ScoreStep& step : steps) {
    if (step.kind != Kind::Fill) continue;
    hidden = !hidden && step.hides_true
                 ? step.operand
                 : fill(step, hidden ? *hidden : number(0, DType::Bool, step.operand.shape), 1);
  }
  return with_dense_rows(hidden.value_or(View()));
}

void AttentionMasks::replace(InstructionId id, UnmaskedAttention source) {
  id_ = id;
  std::vector<ScoreStep>& steps = source.steps;
  if (!source.zeroes_hidden)
    std::erase_if(steps, [&](const ScoreStep& step) { return hides_nothing(step); });
  const bool only_adds = std::ranges::all_of(steps, is_addition) || absorbs_scores(source);
  const bool has_floor = std::ranges::count(steps, Kind::Floor, &ScoreStep::kind) > 0;
  if (!only_adds && (source.zeroes_hidden || has_floor)) return;

  Instruction& attention = source.attention;
  if (!steps.empty()) attention.inputs.push_back(mask_of(steps, arithmetic_type(attention)));
  if (!only_adds) attention.inputs.push_back(hidden_by(steps));
  rewrite_.replace(id, std::move(attention));
}

}  // namespace braid::passes
