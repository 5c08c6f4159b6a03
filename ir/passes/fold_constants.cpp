#include <braid/ir/array_view.h>
#include <braid/ir/key.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/parallel_for.h>
#include <braid/ir/passes/cuts.h>
#include <braid/ir/passes/open_sizes.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/region.h>
#include <braid/ir/require.h>
#include <braid/ir/weights.h>

#include <algorithm>
#include <set>

namespace braid::passes {
namespace {

/// A result that is far larger than what it is made from is better made again in each run.
bool is_worth_storing(const Rewrite& rewrite, const Instruction& instruction) {
  constexpr std::size_t always_bytes = 16 << 20;
  std::size_t source_bytes = 0;
  for (const View& input : instruction.inputs)
    source_bytes += rewrite.tensor(input.tensor).type.bytes();
  const View& result = instruction.outputs[0];
  return result.size() * size_of(result.dtype) <= std::max(always_bytes, 4 * source_bytes);
}

constexpr std::int64_t many_weights = 1 << 14;

/// Whether a run would read these floats, or as many that are made from them.
bool stays_wide(const Rewrite& rewrite, const View& floats) {
  std::set<TensorId> seen;
  for (std::vector<View> pending = {floats}; !pending.empty();) {
    const View view = pending.back();
    pending.pop_back();
    if (!is_floating(view.dtype) || view.size() < many_weights || !seen.insert(view.tensor).second)
      continue;
    for (const InstructionId reader : rewrite.readers(view.tensor)) {
      const std::vector<View>& results = rewrite[reader].outputs;
      if (results.empty() || !rewrite.is_fixed(results[0])) return true;
      pending.push_back(results[0]);
    }
  }
  return false;
}

/// Quantised weights stay as small as their file made them. Little is left to convert in each run,
/// because products and gathers read them as they are.
bool widens_weights(const Rewrite& rewrite, const Instruction& instruction) {
  const auto is_quantized = [](const View& input) {
    return is_eight_bit(input.dtype) && distinct_elements(input) >= many_weights;
  };
  const Family family = family_of(instruction);
  return (family == Family::Elementwise || family == Family::Gather) &&
         std::ranges::any_of(instruction.inputs, is_quantized) &&
         stays_wide(rewrite, instruction.outputs[0]);
}

/// `sources` has the tensor of each input.
void evaluate_into(const Array& result, const Evaluator& evaluator, const Instruction& instruction,
                   std::span<const Array> sources) {
  std::vector<std::byte*> operands;
  operands.reserve(sources.size() + 1);
  for (const View& input : instruction.inputs)
    operands.push_back(address_of(sources[operands.size()], input));
  operands.push_back(address_of(result, instruction.outputs[0]));
  try {
    evaluator.evaluate(instruction, operands);
  } catch (const InputError& error) {
    fail("{} '{}': {}", to_string(instruction.opcode), instruction.name, error.what());
  }
}

/// Rearranging the weights is most of the time to compile, so large results are made in slices.
Array evaluate(const Evaluator& evaluator, const Instruction& instruction,
               std::span<const Array> sources, const TensorType& type) {
  constexpr std::int64_t slice_bytes = 256 << 10;
  constexpr std::int64_t most_slices = 16;
  Array result(type);
  const auto wanted = std::min(static_cast<std::int64_t>(type.bytes()) / slice_bytes, most_slices);
  for (const Cut& cut : wanted > 1 ? cuts_of(instruction) : std::vector<Cut>()) {
    const std::int64_t length = instruction.outputs[0].shape[cut.axis];
    const std::int64_t grains = length / cut.grain;
    const std::int64_t slices = std::min(grains, wanted);
    if (2 * slices <= wanted) continue;
    const auto start = [&](std::int64_t part) {
      return part == slices ? length : part * grains / slices * cut.grain;
    };
    // They are loaded here, so that no slice waits for another that is loading one.
    for (const Array& source : sources) static_cast<void>(source.bytes());
    parallel_for(slices, [&](std::size_t index) {
      const auto part = static_cast<std::int64_t>(index);
      evaluate_into(result, evaluator,
                    slice_of(instruction, cut, start(part), start(part + 1) - start(part)),
                    sources);
    });
    return result;
  }
  evaluate_into(result, evaluator, instruction, sources);
  return result;
}

Array derive_result(const Evaluator& evaluator, Instruction instruction, std::vector<Array> sources,
                    const TensorType& type) {
  // Neither of these changes the result, and both can differ from size to size.
  TensorId next = 0;
  for (auto* views : {&instruction.inputs, &instruction.outputs}) {
    for (View& view : *views) {
      view.tensor = next++;
      for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
        if (view.shape[axis] == 1) view.strides[axis] = 0;
      }
    }
  }
  Key recipe;
  recipe.add(instruction, type.shape);
  return derive(recipe.take(), std::move(sources), type,
                [&evaluator, own = std::move(instruction), type](std::span<const Array> values) {
                  return evaluate(evaluator, own, values, type);
                });
}

void fold(Rewrite& rewrite, InstructionId id, const Evaluator& evaluator, bool varies) {
  Instruction instruction = rewrite.take(id);
  std::vector<Array> sources;
  sources.reserve(instruction.inputs.size());
  for (const View& input : instruction.inputs)
    sources.push_back(input.size() > 0 ? rewrite.tensor(input.tensor).value : Array());
  // Letting go at once keeps a model's weights from being held twice.
  for (const View& input : instruction.inputs) {
    if (!rewrite.is_constant(input) || !rewrite.readers(input.tensor).empty()) continue;
    rewrite.tensor(input.tensor).role = Role::Temporary;
    rewrite.tensor(input.tensor).value = {};
  }

  Tensor& result = rewrite.tensor(instruction.outputs[0].tensor);
  result.role = Role::Constant;
  result.varies_with_sizes = result.varies_with_sizes || varies;
  const bool is_remembered = !varies && std::ranges::any_of(sources, [](const Array& one) {
    return weight_id(one).has_value();
  });
  result.value = is_remembered ? derive_result(evaluator, std::move(instruction),
                                               std::move(sources), result.type)
                               : evaluate(evaluator, instruction, sources, result.type);
}

}  // namespace

Program fold_constants(Program program, const Evaluator& evaluator, bool has_open_sizes) {
  const auto reads_only_constants = [&](const Instruction& instruction) {
    return std::ranges::all_of(instruction.inputs, [&](const View& view) {
      return program.tensors[view.tensor].role == Role::Constant || view.size() == 0;
    });
  };
  if (std::ranges::none_of(program.instructions, reads_only_constants)) return program;

  Rewrite rewrite(std::move(program));
  const auto is_known = [&](const View& view) {
    return rewrite.is_constant(view) || view.size() == 0;
  };
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& instruction = rewrite[id];
    if (!std::ranges::all_of(instruction.inputs, is_known) || !rewrite.defines_temporary(id) ||
        is_compound(instruction) || rewrite.is_mutable(instruction.outputs[0]) ||
        !is_worth_storing(rewrite, instruction) || widens_weights(rewrite, instruction))
      continue;
    const bool varies = has_open_sizes && may_vary_with_sizes(rewrite, instruction);
    if (!varies || is_small_enough_for_one_size(rewrite, instruction))
      fold(rewrite, id, evaluator, varies);
  }
  return rewrite.finish();
}

}  // namespace braid::passes
