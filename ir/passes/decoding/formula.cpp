#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/assembly.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/decoding/formula.h>

namespace braid::passes {

bool is_idle_copy(DType from, DType to, DType result) {
  return is_floating(from) && is_floating(to) && arithmetic_type(from) == arithmetic_type(to) &&
         (to == arithmetic_type(to) || to == from || to == result);
}

Formula::Formula(const Rewrite& rewrite, const View& view)
    : rewrite_(&rewrite),
      result_(view.dtype),
      work_(std::make_shared<Work>(Work{{}, std::vector(1, view)})) {}

const Expression::Step* Formula::step() const {
  const Expression& expression = work_->expression;
  const std::size_t first = expression.inputs + expression.literals.size();
  return value_ < first ? nullptr : &expression.steps[value_ - first];
}

std::optional<Formula> Formula::earlier() const {
  if (value_ >= work_->inputs.size()) {
    if (step() == nullptr || step()->opcode != op::copy) return std::nullopt;
    const Formula copied(*this, work_, step()->arguments[0]);
    const bool is_input = copied.value_ < work_->inputs.size();
    const DType dtype = is_input                   ? work_->inputs[copied.value_].dtype
                        : copied.step() != nullptr ? copied.step()->dtype
                                                   : DType::Float32;
    return is_idle_copy(dtype, step()->dtype, result_) ? std::optional(copied) : std::nullopt;
  }
  const View& view = work_->inputs[value_];
  constexpr std::size_t most_writers = 8;  // So that wide programs take linear time.
  if (rewrite_->is_mutable(view) || rewrite_->writers(view.tensor).size() > most_writers)
    return std::nullopt;
  for (const InstructionId id : rewrite_->writers(view.tensor)) {
    const Instruction& writer = (*rewrite_)[id];
    if (!rewrite_->is_pure(id) || definition_of(writer.opcode).gradient == Gradient::Marker)
      continue;
    if (writer.opcode == op::concat) {
      const std::vector<View> parts = concat_parts(writer);
      for (std::size_t i = 0; i < parts.size(); ++i) {
        if (const auto part = carry_over(view, parts[i], writer.inputs[i]))
          return Formula(*this, std::make_shared<Work>(Work{{}, {*part}}), 0);
      }
    }
    if (family_of(writer) != Family::Elementwise) continue;
    Work work{expression_of(writer), writer.inputs};
    if (!carry_all_over(view, writer.outputs[0], work.inputs)) continue;
    const std::size_t last =
        work.inputs.size() + work.expression.literals.size() + work.expression.steps.size() - 1;
    return Formula(*this, std::make_shared<Work>(std::move(work)), last);
  }
  return std::nullopt;
}

std::vector<Formula> Formula::operands_if(Opcode opcode) const {
  Formula first = *this;
  while (std::optional<Formula> next = first.earlier()) first = std::move(*next);
  std::vector<Formula> operands;
  if (first.step() == nullptr || first.step()->opcode != opcode) return operands;
  for (const std::size_t value : first.step()->arguments)
    operands.push_back({*this, first.work_, value});
  return operands;
}

std::optional<View> Formula::source() const {
  std::optional<View> stored;
  for (std::optional<Formula> at = *this; at; at = at->earlier()) {
    if (at->value_ < at->work_->inputs.size()) stored = at->work_->inputs[at->value_];
  }
  return stored;
}

std::optional<double> Formula::number() const {
  const std::optional<View> stored = source();
  // A number that is compiled in must not cost a kernel for each size.
  if (!stored || rewrite_->tensor(stored->tensor).varies_with_sizes) return std::nullopt;
  return rewrite_->scalar_value(*stored);
}

}  // namespace braid::passes
