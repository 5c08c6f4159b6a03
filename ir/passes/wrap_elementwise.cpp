#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/passes/split_axes.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

bool is_single_precision(const View& view) { return arithmetic_type(view.dtype) == DType::Float32; }

/// `work` as an expression of `main`, whose extras it adds to `host`. `inputs` are `work`'s, in the
/// host's terms.
Expression attach(Instruction& host, const Instruction& work, const std::vector<View>& inputs,
                  const View& main) {
  Expression expression;
  std::vector<std::size_t> values;
  for (const View& input : inputs) {
    if (input != main) host.inputs.push_back(input);
    values.push_back(input == main ? 0 : expression.inputs++);
  }
  append_steps(expression, expression_of(work), values);
  return expression;
}

/// `host`, computing one of its inputs as `work` did.
std::optional<Instruction> with_prologue(Instruction host, const Instruction& work,
                                         const Target& target) {
  const TensorId result = work.outputs[0].tensor;
  const std::size_t index =
      std::ranges::find(host.inputs, result, &View::tensor) - host.inputs.begin();
  if (index >= traits_of(host).wrapped_inputs || host.prologues.contains(index) ||
      std::ranges::count(host.inputs, result, &View::tensor) > 1) {
    return std::nullopt;
  }
  if (index == 0 && norm_of(host)) return std::nullopt;  // A prologue would follow the norm.
  std::vector<View> inputs = work.inputs;
  if (!split_and_carry_over(host, host.inputs[index], work.outputs[0], inputs)) return std::nullopt;
  const auto main = std::ranges::find_if(inputs, is_single_precision);
  if (main == inputs.end()) return std::nullopt;
  host.inputs[index] = *main;
  host.prologues[index] = attach(host, work, inputs, *main);
  const std::vector<std::size_t> extras = extras_of(host, index);  // Those of later inputs follow.
  const auto end = host.inputs.end();
  if (!extras.empty()) std::rotate(host.inputs.begin() + extras[0], end - extras.size(), end);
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

/// Whether a norm would write across the rows that it reads, and so one element at a time. For
/// many elements that takes longer than a kernel that transposes.
bool would_scatter(const Instruction& norm) {
  const View& result = norm.outputs[0];
  if (family_of(norm) != Family::Normalize || result.size() < 1 << 16) return false;
  return std::ranges::any_of(other_axes(row_axes(norm), result.rank()), [&](std::int64_t axis) {
    return result.shape[axis] > 1 && result.strides[axis] == 1 && norm.inputs[0].strides[axis] > 1;
  });
}

void absorb_follower(Rewrite& rewrite, const Target& target, InstructionId id) {
  const auto follower = rewrite.sole_consumer(id);
  if (!follower || family_of(rewrite[*follower]) != Family::Elementwise) return;
  Instruction host = rewrite[id];
  const Instruction& work = rewrite[*follower];
  if (host.opcode == op::attention && !is_eight_bit(work.outputs[0].dtype)) return;
  const View& result = host.outputs[0];
  const View read = *std::ranges::find(work.inputs, result.tensor, &View::tensor);
  std::vector<View> operands = operands_of(work);
  const bool is_single = is_single_precision(result) && (is_single_precision(work.outputs[0]) ||
                                                         is_eight_bit(work.outputs[0].dtype));
  if (!(is_single || is_integer_product(host)) || work.outputs.size() > 1 ||
      !rewrite.is_whole(read) || !split_and_carry_over(host, result, read, operands)) {
    return;
  }
  const View main = *carry_over(result, read, read);
  host.outputs = {operands.back()};
  operands.pop_back();
  const auto reads_elsewhere = [&](const View& input) {
    return input.tensor == main.tensor && input != main;
  };
  host.epilogue = attach(host, work, operands, main);
  if (std::ranges::any_of(operands, reads_elsewhere) || !target.runs_compound(host)) return;
  if (would_scatter(host) || !rewrite.can_run_at(*follower, host)) return;
  rewrite.erase(id);
  rewrite.replace(*follower, std::move(host));
}

}  // namespace

Program wrap_elementwise(Program program, const Target& target) {
  Rewrite rewrite(std::move(program));
  // First, because their sums would otherwise go through memory at four times the size.
  for (const InstructionId id : rewrite.ids()) {
    if (is_integer_product(rewrite[id]) && rewrite[id].epilogue.empty())
      absorb_follower(rewrite, target, id);
  }
  for (const InstructionId id : rewrite.ids()) {
    if (family_of(rewrite[id]) == Family::Elementwise &&
        is_single_precision(rewrite[id].outputs[0])) {
      sink_into_readers(rewrite, target, id);
    }
  }
  for (const InstructionId id : rewrite.ids()) {
    // What follows a product is for `fuse_epilogues`.
    const FamilyTraits traits = traits_of(rewrite[id]);
    if (traits.wrapped_inputs > 0 && !is_product(rewrite[id]) && rewrite[id].epilogue.empty())
      absorb_follower(rewrite, target, id);
  }
  return rewrite.finish();
}

}  // namespace braid::passes
