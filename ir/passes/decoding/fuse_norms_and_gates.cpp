#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/decoding/formula.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <numeric>

namespace braid::passes {
namespace {

/// The activation, if `work` is that of its input `gate` times its input `other`, and all its other
/// inputs are numbers.
std::optional<Expression> activation_in(const Rewrite& rewrite, const Instruction& work,
                                        std::size_t gate, std::size_t other) {
  const Expression whole = expression_of(work);
  std::vector<DType> types = dtypes_of(work.inputs);
  for (const Expression::Step& step : whole.steps) types.push_back(step.dtype);
  const auto uncopied = [&](std::size_t value) {
    for (; value >= whole.inputs; value = whole.steps[value - whole.inputs].arguments[0]) {
      const Expression::Step& step = whole.steps[value - whole.inputs];
      if (step.opcode != op::copy ||
          !is_idle_copy(types[step.arguments[0]], step.dtype, work.outputs[0].dtype))
        break;
    }
    return value;
  };
  const std::size_t last = uncopied(whole.inputs + whole.steps.size() - 1);
  if (last < whole.inputs || whole.steps[last - whole.inputs].opcode != op::mul)
    return std::nullopt;
  std::vector<std::size_t> factors = whole.steps[last - whole.inputs].arguments;
  if (uncopied(factors[0]) == other) std::ranges::reverse(factors);
  const std::size_t activated = uncopied(factors[0]);
  if (uncopied(factors[1]) != other || activated < whole.inputs) return std::nullopt;

  Expression activation;
  // None for what depends on `other`.
  std::vector<std::optional<std::size_t>> values(whole.inputs);
  values[gate] = 0;
  for (std::size_t i = 0; i < whole.inputs; ++i) {
    if (i == gate || i == other) continue;
    const std::optional<double> number = rewrite.scalar_value(work.inputs[i]);
    if (!number || rewrite.tensor(work.inputs[i].tensor).varies_with_sizes) return std::nullopt;
    activation.literals.push_back(static_cast<float>(*number));
    values[i] = activation.literals.size();
  }
  while (values.size() <= activated) {
    Expression::Step step = whole.steps[values.size() - whole.inputs];
    values.emplace_back();
    if (!std::ranges::all_of(step.arguments,
                             [&](std::size_t value) { return values[value].has_value(); }))
      continue;
    for (std::size_t& argument : step.arguments) argument = *values[argument];
    activation.steps.push_back(std::move(step));
    values.back() = activation.literals.size() + activation.steps.size();
  }
  return values.back() ? std::optional(activation) : std::nullopt;
}

/// `matmul`, with the gate that `work` puts on its halves.
std::optional<Instruction> with_gate(const Rewrite& rewrite, Instruction matmul,
                                     const Instruction& work) {
  const View both = matmul.outputs[0];
  const std::int64_t columns = both.shape.back() / 2;
  if (work.outputs[0].size() * 2 != both.size() || both.shape.back() % 2 != 0 ||
      !work.epilogue.literals.empty() || arithmetic_type(work) != DType::Float32)
    return std::nullopt;
  std::vector<std::size_t> inputs;
  std::vector<View> results;
  for (const std::int64_t first : {std::int64_t{0}, columns}) {
    for (std::size_t i = 0; i < work.inputs.size(); ++i) {
      if (work.inputs[i].tensor != both.tensor) continue;
      const auto result =
          carry_over(slice(both, both.rank() - 1, first, columns), work.inputs[i], work.outputs[0]);
      if (!result) continue;
      inputs.push_back(i);
      results.push_back(*result);
      break;
    }
  }
  if (inputs.size() != 2 || !same_elements(results[0], results[1])) return std::nullopt;
  for (const std::int64_t gate : {1, 2}) {
    std::optional<Expression> activation =
        activation_in(rewrite, work, inputs[gate - 1], inputs[2 - gate]);
    if (!activation) continue;
    matmul.epilogue = std::move(*activation);
    matmul.outputs = {results[0]};
    attr::gate.set(matmul.attributes, gate);
    return matmul;
  }
  return std::nullopt;
}

void take_in_gate(Rewrite& rewrite, InstructionId id, const Target& target) {
  const std::optional<InstructionId> follower = rewrite.sole_consumer(id);
  if (!follower || family_of(rewrite[*follower]) != Family::Elementwise ||
      rewrite[id].inputs.size() > first_addend(rewrite[id]) + 1 || !rewrite[id].epilogue.empty())
    return;
  std::optional<Instruction> gated = with_gate(rewrite, rewrite[id], rewrite[*follower]);
  if (!gated || !target.runs_compound(*gated) || !rewrite.can_run_at(*follower, *gated)) return;
  rewrite.erase(id);
  rewrite.replace(*follower, std::move(*gated));
}

const Instruction* norm_behind(const Rewrite& rewrite, const View& view) {
  const std::optional<InstructionId> id = rewrite.producer(view.tensor);
  if (!id || (rewrite[*id].opcode != op::rms_norm && rewrite[*id].opcode != op::layer_norm))
    return nullptr;
  const Instruction& norm = rewrite[*id];
  const bool has_same_rows =
      rewrite.is_whole(view) && same_elements(select_axes(norm.outputs[0], row_axes(norm)),
                                              select_axes(view, {view.rank() - 1}));
  return has_same_rows ? &norm : nullptr;
}

/// The norm's scale and bias become the prologue, and so does elementwise work between the two.
void take_in_norm(Rewrite& rewrite, InstructionId id, const Target& target) {
  Instruction matmul = rewrite[id];
  // Otherwise the norm would still need a kernel.
  const auto is_like_it = [&](InstructionId reader) {
    return rewrite[reader].opcode == matmul.opcode &&
           rewrite[reader].inputs[0].tensor == matmul.inputs[0].tensor;
  };
  if (!std::ranges::all_of(rewrite.readers(matmul.inputs[0].tensor), is_like_it)) return;
  std::vector<View> inputs = {matmul.inputs[0]};
  Expression prologue;
  if (const auto between = rewrite.producer(inputs[0].tensor);
      between && family_of(rewrite[*between]) == Family::Elementwise) {
    const Instruction& work = rewrite[*between];
    inputs = work.inputs;
    if (!work.epilogue.literals.empty() ||
        !carry_all_over(matmul.inputs[0], work.outputs[0], inputs))
      return;
    const auto main = std::ranges::find_if(
        inputs, [&](const View& input) { return norm_behind(rewrite, input) != nullptr; });
    if (main == inputs.end()) return;
    std::vector<std::size_t> values(inputs.size());
    std::iota(values.begin(), values.end(), 0);
    std::swap(values[0], values[main - inputs.begin()]);
    std::iter_swap(inputs.begin(), main);
    prologue.inputs = inputs.size();
    append_steps(prologue, expression_of(work), values);
  }
  const Instruction* norm = norm_behind(rewrite, inputs[0]);
  if (norm == nullptr || attribute(*norm, attr::epsilon) < 0) return;
  std::vector<View> of_norm = norm->inputs;
  if (!carry_all_over(inputs[0], norm->outputs[0], of_norm)) return;
  for (std::size_t i = of_norm.size() - 1; i > 0; --i)
    prologue = chain({2, {}, {{i == 1 ? op::mul : op::add, {0, 1}, DType::Float32}}}, prologue);

  // The tensor cores can take it only if it is still rounded as it was when it was stored.
  const DType stored = matmul.inputs[0].dtype;
  if ((prologue.empty() ? DType::Float32 : kept_type(prologue.steps.back())) != stored)
    prologue = chain(prologue, {.steps = {{op::copy, {0}, stored}}});

  matmul.inputs[0] = of_norm[0];
  matmul.inputs.insert(matmul.inputs.end(), of_norm.begin() + 1, of_norm.end());
  matmul.inputs.insert(matmul.inputs.end(), inputs.begin() + 1, inputs.end());
  if (!prologue.empty()) matmul.prologues[0] = std::move(prologue);
  attr::norm.set(matmul.attributes, std::string(to_string(norm->opcode)));
  attr::epsilon.set(matmul.attributes, attribute(*norm, attr::epsilon));
  if (arithmetic_type(*norm) == DType::Float32 && target.runs_compound(matmul) &&
      rewrite.can_run_at(id, matmul))
    rewrite.replace(id, std::move(matmul));
}

bool is_matmul(const Instruction& instruction) {
  return (instruction.opcode == op::matmul || instruction.opcode == op::block_matmul) &&
         is_floating(instruction.inputs[0].dtype);
}

bool has_few_rows(const Instruction& instruction) {
  constexpr std::int64_t most_rows = 16;
  return is_matmul(instruction) &&
         instruction.outputs[0].size() <= most_rows * instruction.outputs[0].shape.back();
}

}  // namespace

Program fuse_norms_and_gates(Program program, const Target& target) {
  if (std::ranges::none_of(program.instructions, is_matmul)) return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    if (rewrite.is_pure(id) && is_matmul(rewrite[id])) take_in_gate(rewrite, id, target);
    // A gated product has taken the place of its gate, and comes up again there.
    if (rewrite.is_pure(id) && has_few_rows(rewrite[id])) take_in_norm(rewrite, id, target);
  }
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
