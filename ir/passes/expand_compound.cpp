#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/attention.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/decoding/expansions.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/precision.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace braid::passes {
namespace {

View scalar_like(Rewrite& rewrite, double value, DType dtype, const Shape& shape) {
  return broadcast(rewrite.add_constant(Array::from_doubles({dtype, {}}, {value})), shape);
}

/// True where the key comes after the query. Each row is a window on one list of false, then true.
View later_keys(Rewrite& rewrite, const Shape& scores) {
  const std::int64_t queries = scores.end()[-2];
  const Array list({DType::Bool, {queries + scores.back()}});
  std::ranges::fill(list.elements<bool>().subspan(queries), true);
  const TensorId tensor = rewrite.add_constant(list).tensor;
  return broadcast({tensor, DType::Bool, {queries, scores.back()}, {-1, 1}, queries - 1}, scores);
}

void expand_attention(Rewrite& rewrite, InstructionId id) {
  Instruction last = rewrite[id];
  const std::vector<View> inputs = last.inputs;
  const bool hides_later_keys = attribute(last, attr::causal);
  const std::optional<std::size_t> hidden = find_hidden(last);
  Attributes of_softmax = {attr::axes(Axes{inputs[0].rank() - 1})};
  if (attribute(last, attr::masked_to_zero)) attr::masked_to_zero.set(of_softmax, true);
  const bool is_spared = has_full_precision(last);
  const Attributes attributes = std::exchange(last.attributes, {});
  if (is_spared) give_full_precision(last);
  const DType wide = arithmetic_type(last);
  const auto compute = [&](Opcode opcode, std::vector<View> operands, DType dtype,
                           Attributes own = {}) {
    return rewrite.compute_before(id, opcode, std::move(operands), dtype, std::move(own));
  };

  View scores = compute(op::matmul, {inputs[0], transposed(inputs[1])}, wide, last.attributes);
  const auto each = [&](double value) { return scalar_like(rewrite, value, wide, scores.shape); };
  const double cap = attr::softcap.of(attributes);
  const double scale = attr::scale.of(attributes) / (cap > 0 ? cap : 1);
  if (scale != 1) scores = compute(op::mul, {scores, each(scale)}, wide);
  if (cap > 0) scores = compute(op::mul, {compute(op::tanh, {scores}, wide), each(cap)}, wide);
  if (hidden) scores = compute(op::where, {inputs[*hidden], each(0), scores}, wide);
  if (inputs.size() > mask_input) scores = compute(op::add, {scores, inputs[mask_input]}, wide);
  if (hides_later_keys && scores.size() > 0)
    scores = compute(op::where, {later_keys(rewrite, scores.shape), each(-HUGE_VAL), scores}, wide);
  const DType narrow = inputs[2].dtype;
  View weights = compute(op::softmax, {scores}, narrow, of_softmax);
  if (attr::nan_to_zero.of(attributes)) {
    const View zero = scalar_like(rewrite, 0, narrow, weights.shape);
    weights =
        compute(op::where, {compute(op::is_nan, {weights}, DType::Bool), zero, weights}, narrow);
  }
  last.opcode = op::matmul;
  last.inputs = {weights, inputs[2]};
  rewrite.replace(id, std::move(last));
}

/// Makes `work` an instruction that applies `expression` to its inputs.
Instruction as_fused(Rewrite& rewrite, Instruction work, Expression expression) {
  // Literals are numbered right after the inputs, so they can become inputs where they stand.
  for (const float literal : std::exchange(expression.literals, {}))
    work.inputs.push_back(scalar_like(rewrite, literal, DType::Float32, work.outputs[0].shape));
  expression.inputs = work.inputs.size();
  work.opcode = op::fused;
  work.attributes.clear();
  work.epilogue = std::move(expression);
  return work;
}

View add_wide_temporary(Rewrite& rewrite, const TensorType& type, const Axes& order = {}) {
  const DType wide = is_floating(type.dtype) ? arithmetic_type(type.dtype) : type.dtype;
  return rewrite.add_temporary({wide, type.shape}, order);
}

void expand_prologues(Rewrite& rewrite, InstructionId id) {
  const Instruction whole = rewrite[id];
  Instruction rest = core_of(whole);
  for (const auto& [input, prologue] : whole.prologues) {
    View& value = rest.inputs[input];
    Instruction work{op::fused, {value}, {add_wide_temporary(rewrite, value.type())}};
    for (const std::size_t i : extras_of(whole, input)) work.inputs.push_back(whole.inputs[i]);
    value = work.outputs[0];
    rewrite.insert_before(id, as_fused(rewrite, std::move(work), prologue));
  }
  for (const std::size_t i : extras_of(whole, whole.inputs.size()))
    rest.inputs.push_back(whole.inputs[i]);
  rest.epilogue = whole.epilogue;
  rewrite.replace(id, std::move(rest));
}

/// Leaves the core at most `most_kept` of its inputs, and has it write to `result`.
void expand_epilogue(Rewrite& rewrite, InstructionId id, std::size_t most_kept,
                     const View& result) {
  Instruction last = rewrite[id];
  Instruction core = core_of(last);
  const std::size_t kept = std::min(core.inputs.size(), most_kept);
  Expression rest = rest_of_epilogue(last, kept);
  core.inputs.resize(kept);
  core.outputs = {result};
  rewrite.insert_before(id, std::move(core));
  last.inputs.erase(last.inputs.begin() + 1, last.inputs.begin() + kept);
  last.inputs[0] = result;
  rewrite.replace(id, as_fused(rewrite, std::move(last), std::move(rest)));
}

void expand_normed_matmul(Rewrite& rewrite, InstructionId id) {
  Instruction last = rewrite[id];
  const std::vector<View> inputs = core_of(last).inputs;
  const View& x = inputs[0];
  const Attributes of_norm = {attr::axes({1}), attr::epsilon(attribute(last, attr::epsilon))};
  const View rows =
      rewrite.compute_before(id, op::layer_norm, {x}, arithmetic_type(x.dtype), of_norm);
  if (inputs.size() > scale_input) {
    const auto each_row = [&](std::size_t input) { return broadcast(inputs[input], x.shape); };
    rewrite.insert_before(id, {op::layer_norm,
                               {x, each_row(scale_input), each_row(shift_input)},
                               {last.outputs[1]},
                               of_norm});
    last.inputs.erase(last.inputs.begin() + scale_input, last.inputs.begin() + shift_input + 1);
    last.outputs.pop_back();
  }
  last.opcode = op::matmul;
  last.inputs[0] = rows;
  last.inputs[bias_input] = broadcast(inputs[bias_input], last.outputs[0].shape);
  last.attributes.erase(attr::epsilon.name);
  rewrite.replace(id, std::move(last));
}

void drop_spans(Rewrite& rewrite, InstructionId id) {
  Instruction attention = rewrite[id];
  const std::optional<std::size_t> spans = find_spans(attention);
  if (!spans) return;
  attention.inputs.erase(attention.inputs.begin() + *spans);
  rewrite.replace(id, std::move(attention));
}

}  // namespace

Program unwrap_elementwise(Program program) {
  if (std::ranges::none_of(program.instructions, is_for_gpus)) return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    if (rewrite[id].opcode == op::cached_attention) expand_cached_attention(rewrite, id);
    if (has_norm_or_gate(rewrite[id])) expand_norm_and_gate(rewrite, id);
  }
  for (const InstructionId id : rewrite.ids()) {
    if (!rewrite[id].prologues.empty()) expand_prologues(rewrite, id);
    if (rewrite[id].opcode == op::normed_matmul) expand_normed_matmul(rewrite, id);
    if (rewrite[id].opcode == op::attention) drop_spans(rewrite, id);
    if (!is_wrapped(rewrite[id])) continue;
    const View result = add_wide_temporary(rewrite, infer_results(core_of(rewrite[id]))[0],
                                           storage_order(rewrite[id].outputs[0]));
    expand_epilogue(rewrite, id, rewrite[id].inputs.size(), result);
  }
  return rewrite.finish();
}

Program expand_compound(Program program, const Target& target) {
  if (std::ranges::none_of(program.instructions, is_compound)) return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    if (!is_compound(rewrite[id]) || target.runs_compound(rewrite[id])) continue;
    if (rewrite[id].opcode == op::attention) {
      expand_attention(rewrite, id);
    } else {
      const View output = rewrite[id].outputs[0];
      expand_epilogue(rewrite, id, first_addend(rewrite[id]) + 1,
                      rewrite.add_temporary(output.type(), storage_order(output)));
    }
  }
  return rewrite.finish();
}

}  // namespace braid::passes
