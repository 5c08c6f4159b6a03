#include <braid/ir/operators/rows.h>
#include <braid/ir/training/rules/rules.h>

namespace braid::training {
namespace {

double row_length(const Backward& backward) {
  return static_cast<double>(
      select_axes(backward.instruction.inputs[0], row_axes(backward.instruction)).size());
}

/// One value for each row of `term`.
Value over_rows(const Backward& backward, Opcode opcode, const Term& term) {
  const Value x = compute(term, backward.wide()).broadcast_to(backward.input(0).shape());
  return reduce_to(opcode, x, row_axes(backward.instruction), backward.wide());
}

void of_sum(const Backward& backward) { backward.give(0, backward.gradient); }

void of_mean(const Backward& backward) {
  backward.give(0, Term(backward.gradient) / row_length(backward));
}

/// The product of the others, which division gives only in a row without zeros.
void of_product(const Backward& backward) {
  const Term x = backward.input(0);
  const Term is_zero = equal(x, 0);
  const Term zeros = over_rows(backward, op::reduce_sum, where(is_zero, 1, 0));
  const Term rest = over_rows(backward, op::reduce_prod, where(is_zero, 1, x));
  const Term others =
      where(is_zero, where(equal(zeros, 1), rest, 0), where(equal(zeros, 0), rest / x, 0));
  backward.give(0, backward.gradient * others);
}

/// Equal extremes share the gradient. The result may have been rounded, so it is found again.
void of_extreme(const Backward& backward) {
  const Value x = backward.input(0);
  const Value extreme = backward.output().dtype() == x.dtype()
                            ? backward.output()
                            : over_rows(backward, backward.instruction.opcode, x);
  const Term wins = equal(x, extreme);
  const Term winners = over_rows(backward, op::reduce_sum, where(wins, 1, 0));
  backward.give(0, where(wins, backward.gradient / winners, 0));
}

void of_softmax(const Backward& backward) {
  const Term y = backward.output();
  const Term g = backward.gradient;
  backward.give(0, y * (g - over_rows(backward, op::reduce_sum, g * y)));
}

void of_log_softmax(const Backward& backward) {
  const Term g = backward.gradient;
  backward.give(0, g - call(op::exp, backward.output()) * over_rows(backward, op::reduce_sum, g));
}

/// The statistics are computed again, which waits for no gradient.
void of_norm(const Backward& backward) {
  const bool is_centred = backward.instruction.opcode == op::layer_norm;
  const auto mean = [&](const Term& term) {
    return Term(over_rows(backward, op::reduce_mean, term));
  };
  Term x = backward.input(0);
  if (is_centred) x = x - mean(x);
  const Term gain =
      compute(1 / call(op::sqrt, mean(x * x) + attribute(backward.instruction, attr::epsilon)),
              backward.wide());
  const Term normal = x * gain;
  Term g = backward.gradient;
  backward.give(2, g);
  backward.give(1, g * normal);
  if (backward.instruction.inputs.size() > 1) g = g * backward.input(1);
  const Term across = g - normal * mean(g * normal);
  backward.give(0, gain * (is_centred ? across - mean(g) : across));
}

void of_cumsum(const Backward& backward) {
  const auto reversed = [&](Value value) {
    for (const std::int64_t axis : row_axes(backward.instruction)) value = value.flip(axis);
    return value;
  };
  const Value sums = buffer_like(backward.gradient, backward.wide());
  backward.builder().call_into(op::cumsum, {reversed(backward.gradient)}, {reversed(sums)},
                               backward.instruction.attributes);
  backward.give(0, sums);
}

void of_top_k(const Backward& backward) {
  const auto last = [&](const Value& value) {
    return value.transpose(axis_of(backward.instruction), -1);
  };
  const Value x = last(backward.input(0));
  backward.give(0, x.view(),
                scatter_into_zeros(x, last(backward.gradient), {last(backward.output(1))}));
}

}  // namespace

Rules row_rules() {
  return {{op::reduce_sum, of_sum},
          {op::reduce_mean, of_mean},
          {op::reduce_prod, of_product},
          {op::reduce_max, of_extreme},
          {op::reduce_min, of_extreme},
          {op::softmax, of_softmax},
          {op::log_softmax, of_log_softmax},
          {op::layer_norm, of_norm},
          {op::rms_norm, of_norm},
          {op::cumsum, of_cumsum},
          {op::top_k, of_top_k}};
}

}  // namespace braid::training
