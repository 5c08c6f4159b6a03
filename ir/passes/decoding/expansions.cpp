#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/cached_attention.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/passes/decoding/expansions.h>
#include <braid/ir/view.h>

#include <utility>

namespace braid::passes {
namespace {

/// With one more axis, which is the last and does not move.
View with_last_axis(View view, std::int64_t size) {
  view.shape.push_back(size);
  view.strides.push_back(0);
  return view;
}

/// `heads` may have one more batch axis than the tables, which is their last.
View rotate(Rewrite& rewrite, InstructionId id, const Instruction& whole, const View& heads,
            DType dtype) {
  if (whole.inputs.size() <= cached::cosines) return heads;
  const std::int64_t pairs = whole.inputs[cached::cosines].shape.back();
  const std::int64_t last = heads.rank() - 1;
  const auto member = [&](const View& view, std::int64_t which) {
    return cached::pair_member(view, pairs, attribute(whole, attr::interleaved), which);
  };
  const auto times = [&](const View& factor, std::size_t input, std::int64_t which) {
    View table = slice(whole.inputs[input], whole.inputs[input].rank() - 2, which, 1);
    table = table.rank() == factor.rank() ? broadcast(table, factor.shape)
                                          : *reshape(table, factor.shape);
    return rewrite.compute_before(id, op::mul, {factor, table}, arithmetic_type(heads.dtype));
  };
  View result = rewrite.add_temporary({dtype, heads.shape});
  for (const std::int64_t which : {0, 1}) {
    rewrite.insert_before(id, {which == 0 ? op::sub : op::add,
                               {times(member(heads, which), cached::cosines, which),
                                times(member(heads, 1 - which), cached::sines, which)},
                               {member(result, which)}});
  }
  if (const std::int64_t rest = heads.shape.back() - 2 * pairs; rest > 0) {
    rewrite.insert_before(
        id,
        {op::copy, {slice(heads, last, 2 * pairs, rest)}, {slice(result, last, 2 * pairs, rest)}});
  }
  return result;
}

}  // namespace

void expand_cached_attention(Rewrite& rewrite, InstructionId id) {
  const Instruction whole = rewrite[id];
  const std::span inputs = whole.inputs;
  const DType dtype = whole.outputs[cached::keys].dtype;
  const View queries = rotate(rewrite, id, whole, inputs[cached::queries], dtype);
  const View key = rotate(rewrite, id, whole, inputs[cached::new_key], dtype);
  for (const std::size_t cache : {cached::keys, cached::values}) {
    const View& row = cache == cached::keys ? key : inputs[cached::new_value];
    const View position = with_last_axis(inputs[cached::position], row.shape.back());
    rewrite.insert_before(
        id, {op::scatter,
             {transposed(inputs[cache]), with_last_axis(row, 1), with_last_axis(position, 1)},
             {transposed(whole.outputs[cache])},
             {attr::from_end(attribute(whole, attr::from_end))}});
  }
  Instruction last = whole;
  last.opcode = op::attention;
  last.inputs = {queries, whole.outputs[cached::keys], whole.outputs[cached::values],
                 inputs[cached::mask]};
  last.outputs = {whole.outputs.back()};
  for (const char* name : {attr::interleaved.name, attr::from_end.name})
    last.attributes.erase(name);
  rewrite.replace(id, std::move(last));
}

void expand_norm_and_gate(Rewrite& rewrite, InstructionId id) {
  Instruction matmul = rewrite[id];
  View& left = matmul.inputs[0];
  const DType wide = arithmetic_type(left.dtype);
  if (const std::optional<Opcode> norm = norm_of(matmul)) {
    left = rewrite.compute_before(
        id, *norm, {left}, wide,
        {attr::axes({left.rank() - 1}), attr::epsilon(attribute(matmul, attr::epsilon))});
  }
  const std::int64_t gate = attribute(matmul, attr::gate);
  matmul.attributes = core_of(matmul).attributes;
  if (gate == 0) return rewrite.replace(id, std::move(matmul));

  const View result = matmul.outputs[0];
  const Expression activation = std::exchange(matmul.epilogue, {});
  const View both = rewrite.add_temporary({wide, infer_results(matmul)[0].shape});
  const auto half = [&](std::int64_t which) {
    return slice(both, both.rank() - 1, which * result.shape.back(), result.shape.back());
  };
  Instruction last{
      op::fused,   {half(gate - 1), half(2 - gate)}, {result}, {}, matmul.name, matmul.category,
      matmul.after};
  last.epilogue = chain(activation, {2, {}, {{op::mul, {0, 1}, wide}}});
  for (const float literal : std::exchange(last.epilogue.literals, {}))
    last.inputs.push_back(
        broadcast(rewrite.add_constant(Array::from_doubles({wide, {}}, {literal})), result.shape));
  last.epilogue.inputs = last.inputs.size();
  matmul.outputs = {both};
  rewrite.insert_before(id, std::move(matmul));
  rewrite.replace(id, std::move(last));
}

}  // namespace braid::passes
