#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/operators/attention.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/training/rules/rules.h>

namespace braid::training {
namespace {

Value turned(const Value& matrices) { return matrices.transpose(-2, -1); }

/// Gives `left` times `right` as the gradient of input `i`, stored as that input is. Batch axes
/// along which the input is shared join the sum, so a weight's gradient is one product.
void give_product(const Backward& backward, std::size_t i, const Value& left, const Value& right) {
  if (!backward.wants(i)) return;
  View region = backward.instruction.inputs[i];
  const std::int64_t rows = region.rank() - 2;
  const Axes shared = shared_axes(region, rows);
  const Axes kept = other_axes(shared, rows);

  // As [kept..., its side of the result, all that is summed].
  const auto fold = [&](const Value& factor) {
    const Axes own = join({kept, {rows}});
    const Axes summed = join({shared, {rows + 1}});
    return factor.permute(join({own, summed}))
        .reshape(join(
            {select_axes(factor.view(), own).shape, {select_axes(factor.view(), summed).size()}}));
  };
  Value down = fold(left);
  Value across = fold(turned(right));
  region = select_axes(region, join({kept, {rows, rows + 1}}));
  if (region.strides.end()[-2] == 1 && region.strides.back() != 1) {
    std::swap(down, across);
    region = transposed(region);
  }
  const Value result =
      buffer_like({backward.builder(), region}, backward.adjoints.type_for(region));
  backward.builder().call_into(op::matmul, {down, turned(across)}, {result});
  backward.adjoints.add(region, result);
}

void of_matmul(const Backward& backward) {
  const Value sums = through_epilogue(backward);
  give_product(backward, 0, sums, turned(backward.input(1)));
  give_product(backward, 1, turned(backward.input(0)), sums);
}

/// Zero where the attention hides a score.
Term unless_hidden(const Backward& backward, const Term& term) {
  const std::optional<std::size_t> hidden = find_hidden(backward.instruction);
  return hidden ? where(backward.input(*hidden), 0, term) : term;
}

/// The forward kernel keeps no weights. They are computed again, which waits for no gradient.
Value attention_weights(const Backward& backward, const Term& capped) {
  const Instruction& attention = backward.instruction;
  Term scores = unless_hidden(backward, capped);
  if (attention.inputs.size() > mask_input) scores = scores + backward.input(mask_input);
  if (attribute(attention, attr::causal)) {
    const auto places = [&](std::size_t input) {
      return compose::iota(backward.builder(), backward.input(input).size(-2));
    };
    scores = where(Term(places(0).unsqueeze(1)) < places(1), -HUGE_VAL, scores);
  }
  const Value logits = compute(scores, backward.wide());
  Value weights = buffer_like(logits, backward.input(2).dtype());
  backward.builder().call_into(op::softmax, {logits}, {weights},
                               {attr::axes(Axes{logits.rank() - 1}),
                                attr::masked_to_zero(attribute(attention, attr::masked_to_zero))});
  if (!attribute(attention, attr::nan_to_zero)) return weights;
  return compute(where(call(op::is_nan, weights), 0, weights), weights.dtype());
}

void of_attention(const Backward& backward) {
  const double scale = attribute(backward.instruction, attr::scale);
  const double cap = attribute(backward.instruction, attr::softcap);
  const Term products = compose::wide_matmul(backward.input(0), turned(backward.input(1)));
  const Term squashed = call(op::tanh, products * (scale / cap));
  const Value weights = attention_weights(backward, cap > 0 ? squashed * cap : products * scale);
  const Value gradient = stored_as(backward.gradient, weights.dtype());
  give_product(backward, 2, turned(weights), gradient);

  // A row's sum of weights times their gradients is also that of results times theirs.
  const Value centre = sum(compute(Term(gradient) * backward.output(), backward.wide()),
                           {gradient.rank() - 1}, backward.wide());
  const Value of_weights = compose::wide_matmul(gradient, turned(backward.input(2)));
  const Term of_logits = weights * (Term(of_weights) - centre);
  backward.give(mask_input, of_logits);
  const Term of_capped = unless_hidden(backward, of_logits) * scale;
  const Value of_scores = compute(cap > 0 ? of_capped * (1 - squashed * squashed) : of_capped,
                                  backward.input(0).dtype());
  give_product(backward, 0, of_scores, backward.input(1));
  give_product(backward, 1, turned(of_scores), backward.input(0));
}

}  // namespace

Value through_epilogue(const Backward& product) {
  const DType factors = product.input(0).dtype();
  const Value sums = activation_of(product.instruction) == Activation::Relu
                         ? compute(where(Term(0) < product.output(), product.gradient, 0), factors)
                         : product.gradient;
  for (std::size_t i = bias_input; i < product.instruction.inputs.size(); ++i)
    product.give(i, addend_of(product.instruction, i), sums);
  return stored_as(sums, factors);
}

Rules matmul_rules() { return {{op::matmul, of_matmul}, {op::attention, of_attention}}; }

}  // namespace braid::training
