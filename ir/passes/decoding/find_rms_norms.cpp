#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/decoding/formula.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/precision.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

std::optional<Formula> under_root(const Formula& root) {
  const std::vector<Formula> operands = root.operands_if(op::sqrt);
  return operands.empty() ? std::nullopt : std::optional(operands[0]);
}

std::optional<Formula> under_inverse_root(const Formula& factor) {
  if (const auto of = factor.operands_if(op::reciprocal); !of.empty()) return under_root(of[0]);
  if (const auto of = factor.operands_if(op::div); !of.empty() && of[0].is(1))
    return under_root(of[1]);
  if (const auto of = factor.operands_if(op::pow); !of.empty() && of[1].is(-0.5)) return of[0];
  return std::nullopt;
}

bool is_square_of(const Formula& square, const View& x) {
  const auto is_x = [&](const Formula& formula) {
    const std::optional<View> source = formula.source();
    return source && same_elements(*source, x);
  };
  if (const auto of = square.operands_if(op::pow); !of.empty()) return is_x(of[0]) && of[1].is(2);
  const std::vector<Formula> factors = square.operands_if(op::mul);
  return !factors.empty() && std::ranges::all_of(factors, is_x);
}

/// The mean that gave `means`, if each of them stands beside the row that it is of.
const Instruction* mean_behind(const Rewrite& rewrite, const Formula& means) {
  const std::optional<View> stored = means.source();
  const std::optional<InstructionId> id = stored ? rewrite.producer(stored->tensor) : std::nullopt;
  if (!id) return nullptr;
  const Instruction& mean = rewrite[*id];
  const bool fits = mean.opcode == op::reduce_mean && mean.inputs[0].shape == stored->shape &&
                    same_elements(*stored, broadcast(mean.outputs[0], stored->shape));
  return fits ? &mean : nullptr;
}

/// What `x` was before the mean along `axes` was subtracted from it, if it was.
std::optional<View> uncentred(const Rewrite& rewrite, const View& x, const Axes& axes) {
  const std::vector<Formula> terms = Formula(rewrite, x).operands_if(op::sub);
  if (terms.empty()) return std::nullopt;
  const std::optional<View> source = terms[0].source();
  const Instruction* mean = mean_behind(rewrite, terms[1]);
  const bool fits = source && mean != nullptr && row_axes(*mean) == axes &&
                    arithmetic_type(source->dtype) == arithmetic_type(x.dtype) &&
                    same_elements(*Formula(rewrite, mean->inputs[0]).source(), *source);
  return fits ? source : std::nullopt;
}

/// Where input `side` of a product or quotient is what it normalises.
std::optional<Instruction> as_norm(const Rewrite& rewrite, const Instruction& last,
                                   std::size_t side) {
  const View& scales = last.inputs[1 - side];
  if (std::ranges::count(scales.strides, 0) == 0 || rewrite.is_constant(scales))
    return std::nullopt;
  const Formula other(rewrite, scales);
  const std::optional<Formula> sum =
      last.opcode == op::div ? under_root(other) : under_inverse_root(other);
  const std::vector<Formula> terms = sum ? sum->operands_if(op::add) : std::vector<Formula>();
  if (terms.empty()) return std::nullopt;
  const std::size_t fixed = terms[0].number() ? 0 : 1;
  const std::optional<double> epsilon = terms[fixed].number();
  const Instruction* mean = mean_behind(rewrite, terms[1 - fixed]);
  const View x = *Formula(rewrite, last.inputs[side]).source();
  if (!epsilon || !(*epsilon >= 0 && *epsilon < 1) || mean == nullptr ||
      arithmetic_type(x.dtype) != arithmetic_type(last) ||
      !is_square_of({rewrite, mean->inputs[0]}, x))
    return std::nullopt;
  // Across the order of storage, the CPU is quicker with the steps.
  const Axes axes = row_axes(*mean);
  if (axes != Axes{x.rank() - 1} && !is_dense(select_axes(x, axes))) return std::nullopt;
  const std::optional<View> original = uncentred(rewrite, x, axes);
  Instruction norm = last;
  norm.opcode = original ? op::layer_norm : op::rms_norm;
  norm.inputs = {original.value_or(x)};
  attr::axes.set(norm.attributes, axes);
  attr::epsilon.set(norm.attributes, *epsilon);
  return norm;
}

/// Makes `step` a part of the layer norm before it, if it is that norm's constant scale or shift.
void take_in_affine(Rewrite& rewrite, InstructionId step) {
  const Instruction& work = rewrite[step];
  const std::size_t side = rewrite.is_constant(work.inputs[0]) ? 1 : 0;
  const View& normed = work.inputs[side];
  const std::optional<InstructionId> id = rewrite.producer(normed.tensor);
  if (!id || rewrite[*id].opcode != op::layer_norm || rewrite.sole_consumer(*id) != step ||
      rewrite[*id].inputs.size() != (work.opcode == op::mul ? 1 : 2) ||
      !same_elements(rewrite[*id].outputs[0], normed) || has_full_precision(rewrite[*id]) ||
      !rewrite.is_constant(work.inputs[1 - side]) || work.inputs[1 - side].dtype != normed.dtype ||
      work.outputs[0].dtype != normed.dtype || has_full_precision(work))
    return;
  Instruction norm = rewrite[*id];
  norm.inputs.push_back(work.inputs[1 - side]);
  norm.outputs = work.outputs;
  if (!rewrite.can_run_at(step, norm)) return;
  rewrite.erase(*id);
  rewrite.replace(step, std::move(norm));
}

}  // namespace

Program find_rms_norms(Program program) {
  if (std::ranges::count(program.instructions, op::reduce_mean, &Instruction::opcode) == 0)
    return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& last = rewrite[id];
    if (!rewrite.is_pure(id)) continue;
    if (last.opcode == op::mul || last.opcode == op::add) take_in_affine(rewrite, id);
    if (last.opcode != op::mul && last.opcode != op::div) continue;
    std::optional<Instruction> norm = as_norm(rewrite, last, 0);
    if (!norm && last.opcode == op::mul) norm = as_norm(rewrite, last, 1);
    if (norm && rewrite.can_run_at(id, *norm)) rewrite.replace(id, std::move(*norm));
  }
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
