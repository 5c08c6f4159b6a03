#include <braid/cpu/products/activation.h>
#include <braid/ir/expression.h>
#include <braid/ir/operator.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace braid::cpu {

std::optional<Clamp> as_clamp(const Expression& activation) {
  if (activation.empty() || is_relu(activation)) return Clamp{.rectifies = !activation.empty()};
  const std::vector<float>& literals = activation.literals;
  const auto bounds = [&](std::size_t step, Opcode opcode, std::size_t value) {
    const Expression::Step& bound = activation.steps[step];
    return bound.opcode == opcode && bound.arguments == std::vector{value, 1 + step} &&
           !std::isnan(literals[step]);
  };
  if (activation.steps.size() != 2 || literals.size() != 2 || !bounds(0, op::maximum, 0) ||
      !bounds(1, op::minimum, 3))
    return std::nullopt;
  return Clamp{.clips = true, .low = literals[0], .high = literals[1]};
}

bool ActivationLoop::takes(const Expression& activation) {
  if (activation.inputs != 1) return false;
  const auto is_single = [](DType dtype) { return dtype == DType::Float32; };
  // A comparison's 0 or 1 can stay a float, but a cast has to be carried out.
  const auto stays_single = [&](const Expression::Step& step) {
    return is_single(kept_type(step)) || (step.dtype == DType::Bool && step.opcode != op::copy);
  };
  return std::ranges::all_of(activation.steps, stays_single) &&
         std::ranges::all_of(arithmetic_types(activation, {DType::Float32}), is_single);
}

ActivationLoop::ActivationLoop(Kernel& kernel, const Expression& activation)
    : known_(find_known_activation(activation)) {
  if (known_) return;
  loops_ = ExpressionLoops(kernel, activation, {{DType::Float32, Varies::Everywhere, true}},
                           {{last_value(activation), DType::Float32, true}}, block_size);
}

void ActivationLoop::apply(float* values, std::int64_t rows, std::int64_t columns,
                           std::int64_t stride, std::byte* scratch) const {
  if (stride == columns) columns *= std::exchange(rows, 1);
  if (!loops_) {
    for (std::int64_t row = 0; row < rows; ++row) known_(values + row * stride, columns);
    return;
  }
  loops_->run(Varies::Never, {scratch, {}, 0, block_size});
  for (std::int64_t row = 0; row < rows; ++row) {
    auto* const line = reinterpret_cast<std::byte*>(values + row * stride);
    const std::array operands = {line, line};
    for (std::int64_t first = 0; first < columns; first += block_size) {
      loops_->run(Varies::Everywhere,
                  {scratch, operands, first, std::min(block_size, columns - first)});
    }
  }
}

}  // namespace braid::cpu
