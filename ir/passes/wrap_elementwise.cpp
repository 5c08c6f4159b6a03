#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/wrapping.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

bool is_single_precision(const View& view) { return arithmetic_type(view.dtype) == DType::Float32; }

/// Adds `work` to `host` as its `part`, with `main` as value 0. `inputs` are `work`'s, in the
/// host's terms.
void attach(Instruction& host, const std::string& part, const Instruction& work,
            const std::vector<View>& inputs, const View& main) {
  std::int64_t extras = 0;
  std::vector<std::size_t> values;
  for (const View& input : inputs) {
    if (input != main) host.inputs.push_back(input);
    values.push_back(input == main ? 0 : ++extras);
  }
  Expression expression;
  append_steps(expression, 1 + extras, expression_of(work), values);
  host.attributes[part] = to_string(expression);
  if (extras > 0) host.attributes[part + "_inputs"] = extras;
}

/// `reader`, computing its first input as `work` did.
std::optional<Instruction> with_prologue(const Instruction& reader, const Instruction& work,
                                         const Target& target) {
  const auto reads_result = [&](const View& input) {
    return input.tensor == work.outputs[0].tensor;
  };
  if (!traits_of(reader).can_be_wrapped || is_wrapped(reader) || !reads_result(reader.inputs[0]) ||
      std::ranges::count_if(reader.inputs, reads_result) > 1) {
    return std::nullopt;
  }
  Instruction host = reader;
  std::vector<View> inputs = work.inputs;
  if (!carry_all_over(host.inputs[0], work.outputs[0], inputs)) return std::nullopt;
  const auto main = std::ranges::find_if(inputs, is_single_precision);
  if (main == inputs.end()) return std::nullopt;
  host.inputs[0] = *main;
  attach(host, attr::prologue.name, work, inputs, *main);
  return target.runs_compound(host) ? std::optional(host) : std::nullopt;
}

/// Only a relu is cheap enough to be worth doing again for each of several readers.
void sink_into_readers(Rewrite& rewrite, const Target& target, InstructionId id) {
  const Instruction& work = rewrite[id];
  if (!rewrite.defines_temporary(id) || (work.opcode != op::relu && !rewrite.sole_consumer(id)))
    return;
  std::vector<std::pair<InstructionId, Instruction>> hosts;
  for (const InstructionId reader : rewrite.readers(work.outputs[0].tensor)) {
    std::optional<Instruction> host = with_prologue(rewrite[reader], work, target);
    if (!host || !rewrite.is_pure(reader) || !rewrite.can_run_at(reader, *host)) return;
    hosts.emplace_back(reader, std::move(*host));
  }
  for (auto& [reader, host] : hosts) rewrite.replace(reader, std::move(host));
  rewrite.erase(id);
}

void absorb_follower(Rewrite& rewrite, const Target& target, InstructionId id) {
  const auto follower = rewrite.sole_consumer(id);
  if (!follower || family_of(rewrite[*follower]) != Family::Elementwise) return;
  Instruction host = rewrite[id];
  const Instruction& work = rewrite[*follower];
  const View result = host.outputs[0];
  const View read = *std::ranges::find(work.inputs, result.tensor, &View::tensor);
  std::vector<View> operands = operands_of(work);
  if (!is_single_precision(result) || !is_single_precision(work.outputs[0]) ||
      !rewrite.is_whole(read) || !carry_all_over(result, read, operands)) {
    return;
  }
  host.outputs = {operands.back()};
  operands.pop_back();
  const View main = *carry_over(result, read, read);
  const auto reads_elsewhere = [&](const View& input) {
    return input.tensor == main.tensor && input != main;
  };
  attach(host, attr::epilogue.name, work, operands, main);
  if (std::ranges::any_of(operands, reads_elsewhere) || !target.runs_compound(host)) return;
  if (!rewrite.can_run_at(*follower, host)) return;
  rewrite.erase(id);
  rewrite.replace(*follower, std::move(host));
}

}  // namespace

Program wrap_elementwise(Program program, const Target& target) {
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    if (family_of(rewrite[id]) == Family::Elementwise &&
        is_single_precision(rewrite[id].outputs[0])) {
      sink_into_readers(rewrite, target, id);
    }
  }
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& host = rewrite[id];
    if (traits_of(host).can_be_wrapped && host.opcode != op::conv &&
        !host.attributes.contains(attr::epilogue.name)) {
      absorb_follower(rewrite, target, id);
    }
  }
  return rewrite.finish();
}

Program unwrap_elementwise(Program program) {
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    if (!is_wrapped(rewrite[id])) continue;
    const Instruction whole = rewrite[id];
    Wrapping parts = unwrap(whole);
    const auto as_instruction = [&](const Wrapper& wrapper, const View& value) {
      Instruction work{op::fused,     {value},
                       whole.outputs, {attr::expression(to_string(wrapper.expression))},
                       whole.name,    whole.category,
                       whole.after};
      for (const std::size_t extra : wrapper.extras) work.inputs.push_back(whole.inputs[extra]);
      return work;
    };
    const auto run_first = [&](Instruction step, TensorType type) {
      type.dtype = arithmetic_type(type.dtype);
      step.outputs = {rewrite.add_temporary(type)};
      return rewrite[rewrite.insert_before(id, std::move(step))].outputs[0];
    };

    View& input = parts.core.inputs[0];
    if (!parts.prologue.expression.steps.empty())
      input = run_first(as_instruction(parts.prologue, input), input.type());
    if (parts.epilogue.expression.steps.empty()) {
      rewrite.replace(id, parts.core);
    } else {
      rewrite.replace(
          id, as_instruction(parts.epilogue, run_first(parts.core, infer_results(parts.core)[0])));
    }
  }
  return rewrite.finish();
}

}  // namespace braid::passes
