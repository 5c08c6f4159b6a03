#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/decoding/formula.h>
#include <braid/ir/passes/passes.h>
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

/// The epsilon, if `sum` is that plus the mean of the squares along each row of `x`.
std::optional<double> epsilon_in(const Rewrite& rewrite, const Formula& sum, const View& x) {
  const std::vector<Formula> terms = sum.operands_if(op::add);
  if (terms.empty()) return std::nullopt;
  const std::size_t side = terms[0].number() ? 1 : 0;
  const std::optional<View> means = terms[side].source();
  const std::optional<InstructionId> id = means ? rewrite.producer(means->tensor) : std::nullopt;
  if (!id) return std::nullopt;
  const Instruction& mean = rewrite[*id];
  const bool fits = mean.opcode == op::reduce_mean && mean.inputs[0].shape == x.shape &&
                    row_axes(mean) == Axes{x.rank() - 1} &&
                    same_elements(*means, broadcast(mean.outputs[0], x.shape)) &&
                    is_square_of({rewrite, mean.inputs[0]}, x);
  return fits ? terms[1 - side].number() : std::nullopt;
}

/// Where input `side` of a product or quotient is what it normalises.
std::optional<Instruction> as_rms_norm(const Rewrite& rewrite, const Instruction& last,
                                       std::size_t side) {
  const View& scales = last.inputs[1 - side];
  if (scales.rank() == 0 || scales.strides.back() != 0 || rewrite.is_constant(scales))
    return std::nullopt;
  const Formula other(rewrite, scales);
  const std::optional<Formula> sum =
      last.opcode == op::div ? under_root(other) : under_inverse_root(other);
  if (!sum) return std::nullopt;
  const View x = *Formula(rewrite, last.inputs[side]).source();
  if (arithmetic_type(x.dtype) != arithmetic_type(last)) return std::nullopt;
  const std::optional<double> epsilon = epsilon_in(rewrite, *sum, x);
  if (!epsilon || !(*epsilon >= 0 && *epsilon < 1)) return std::nullopt;
  Instruction norm = last;
  norm.opcode = op::rms_norm;
  norm.inputs = {x};
  attr::axes.set(norm.attributes, {x.rank() - 1});
  attr::epsilon.set(norm.attributes, *epsilon);
  return norm;
}

}  // namespace

Program find_rms_norms(Program program) {
  if (std::ranges::count(program.instructions, op::reduce_mean, &Instruction::opcode) == 0)
    return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& last = rewrite[id];
    if ((last.opcode != op::mul && last.opcode != op::div) || !rewrite.is_pure(id)) continue;
    std::optional<Instruction> norm = as_rms_norm(rewrite, last, 0);
    if (!norm && last.opcode == op::mul) norm = as_rms_norm(rewrite, last, 1);
    if (norm && rewrite.can_run_at(id, *norm)) rewrite.replace(id, std::move(*norm));
  }
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
