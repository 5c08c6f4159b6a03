#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/passes/sink_pools.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <utility>

namespace braid::passes {
namespace {

bool is_pointwise(const Instruction& conv) {
  return std::ranges::all_of(window_of(conv), [](const WindowAxis& axis) {
    return axis.window == 1 && axis.stride == 1 && axis.before == 0 && axis.after == 0;
  });
}

/// The bias and the relu stay last, since padding would dilute the one and the other is not linear.
void sink(Rewrite& rewrite, InstructionId pool_id, InstructionId conv_id) {
  Instruction pool = rewrite[pool_id];
  Instruction conv = rewrite[conv_id];
  const View image = pool.inputs[0];
  const View result = conv.outputs[0];
  // A pixel's sum may be too large for a half type, although the mean of the sums is not.
  const TensorType sums{arithmetic_type(conv), result.shape};
  if (!is_pointwise(conv) || activation_of(conv) == Activation::Other ||
      !same_elements(conv.inputs[0], pool.outputs[0]) || image.type() != pool.outputs[0].type() ||
      std::ranges::count(conv.inputs, pool.outputs[0].tensor, &View::tensor) > 1 ||
      2 * sums.bytes() > image.type().bytes() || rewrite.is_mutable(result) ||
      !rewrite.can_run_at(conv_id, pool))
    return;

  const auto add_sums = [&] {
    return rewrite.add_temporary(sums, channels_last_order(result.rank()));
  };
  Instruction rest{op::fused, {}, {result}, {}, conv.name, conv.category};
  rest.epilogue = rest_of_epilogue(conv, bias_input);
  for (std::size_t input = bias_input; input < conv.inputs.size(); ++input)
    rest.inputs.push_back(addend_of(conv, input));
  conv.inputs = {image, conv.inputs[1]};
  conv.epilogue = {};
  conv.outputs = pool.inputs = {add_sums()};
  pool.outputs = {rest.epilogue.empty() ? result : add_sums()};
  rewrite.erase(pool_id);
  rewrite.insert_before(conv_id, std::move(conv));
  if (rest.epilogue.empty()) return rewrite.replace(conv_id, std::move(pool));
  rest.inputs.insert(rest.inputs.begin(), pool.outputs[0]);
  rewrite.insert_before(conv_id, std::move(pool));
  rewrite.replace(conv_id, std::move(rest));
}

}  // namespace

Program sink_pools(Program program) {
  if (!contains(program, op::avg_pool)) return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    if (rewrite[id].opcode != op::avg_pool) continue;
    const std::optional<InstructionId> reader = rewrite.sole_consumer(id);
    if (reader && rewrite[*reader].opcode == op::conv) sink(rewrite, id, *reader);
  }
  return rewrite.finish();
}

}  // namespace braid::passes
