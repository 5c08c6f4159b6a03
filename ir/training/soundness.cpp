#include <braid/ir/functions.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/indexing.h>
#include <braid/ir/region.h>
#include <braid/ir/training/results.h>
#include <braid/ir/training/soundness.h>
#include <braid/ir/view.h>

#include <cmath>

namespace braid::training {
namespace {

/// The number of indices outside [low, high), with one axis.
Value count_outside(const Value& indices, std::int64_t low, std::int64_t high) {
  const Term index = as(indices, DType::Int64);
  const Term is_outside =
      call(op::bitwise_or, index < static_cast<double>(low), static_cast<double>(high - 1) < index);
  const Value flags = compute(as(is_outside, DType::Float32), DType::Float32);
  return (flags.rank() == 0 ? flags : sum(flags, all_axes(flags.rank()), DType::Float32))
      .reshape({1});
}

}  // namespace

Term unless_failing(Extension& program, const Value& loss) {
  const Program& base = program.base();
  std::vector<Value> counts;
  for (const Instruction& instruction : base.instructions) {
    const std::size_t first_index = traits_of(instruction).first_index;
    if (first_index == 0) continue;
    const std::vector<View>& inputs = instruction.inputs;
    for (std::size_t i = first_index; i < inputs.size(); ++i) {
      const Tensor& tensor = base.tensors[inputs[i].tensor];
      if (tensor.role == Role::Constant || tensor.is_mutable || inputs[i].size() == 0) continue;
      const std::int64_t size = inputs[0].shape[inputs[0].shape.size() - inputs.size() + i];
      counts.push_back(count_outside(program.value(footprint(inputs[i])),
                                     attribute(instruction, attr::from_end) ? -size : 0, size));
    }
  }
  if (counts.empty()) return loss;
  const Value total = counts.size() == 1 ? counts[0] : sum(concat(counts, 0), {0}, DType::Float32);
  return where(equal(total, 0), loss, HUGE_VAL);
}

Term is_finite(const Term& x) { return call(op::abs, x) < HUGE_VAL; }

}  // namespace braid::training
