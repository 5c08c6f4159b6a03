#include <braid/ir/array_view.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

/// A result that is far larger than what it is made from is better made again in each run.
bool is_worth_storing(const Rewrite& rewrite, const Instruction& instruction) {
  constexpr std::size_t always_bytes = 16 << 20;
  std::size_t source_bytes = 0;
  for (const View& input : instruction.inputs)
    source_bytes += rewrite.tensor(input.tensor).type.bytes();
  return instruction.outputs[0].type().bytes() <= std::max(always_bytes, 4 * source_bytes);
}

void fold(Rewrite& rewrite, InstructionId id, const Evaluator& evaluator) {
  const Instruction& instruction = rewrite[id];
  Tensor& result = rewrite.tensor(instruction.outputs[0].tensor);
  result.role = Role::Constant;
  result.value = Array(result.type);

  std::vector<std::byte*> operands;
  for (const View& view : operands_of(instruction)) {
    operands.push_back(address_of(rewrite.tensor(view.tensor).value, view));
  }
  try {
    evaluator.evaluate(instruction, operands);
  } catch (const InputError& error) {
    fail("{} '{}': {}", to_string(instruction.opcode), instruction.name, error.what());
  }

  rewrite.erase(id);
  // Letting go at once keeps a model's weights from being held twice.
  for (const View& input : instruction.inputs) {
    if (!rewrite.is_constant(input) || !rewrite.readers(input.tensor).empty()) continue;
    rewrite.tensor(input.tensor).role = Role::Temporary;
    rewrite.tensor(input.tensor).value = {};
  }
}

}  // namespace

Program fold_constants(Program program, const Evaluator& evaluator) {
  Rewrite rewrite(std::move(program));
  const auto is_known = [&](const View& view) {
    return view.size() == 0 || rewrite.is_constant(view);
  };
  for (const InstructionId id : rewrite.ids()) {
    if (rewrite.defines_temporary(id) && !is_compound(rewrite[id]) &&
        !rewrite.is_mutable(rewrite[id].outputs[0]) &&
        std::ranges::all_of(rewrite[id].inputs, is_known) &&
        is_worth_storing(rewrite, rewrite[id])) {
      fold(rewrite, id, evaluator);
    }
  }
  return rewrite.finish();
}

}  // namespace braid::passes
