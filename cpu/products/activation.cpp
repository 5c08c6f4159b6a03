#include <braid/cpu/kernels/strided.h>
#include <braid/cpu/products/activation.h>
#include <braid/ir/expression.h>
#include <braid/ir/operator.h>

#include <algorithm>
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
  literals_ = activation.literals;
  slots_ = kernel.reserve((std::ssize(literals_) + std::ssize(activation.steps)) * slot_length,
                          DType::Float32);
  for (const Expression::Step& step : activation.steps) {
    Step& own = steps_.emplace_back(Step{find_scalar_loop(step.opcode, DType::Float32)});
    std::ranges::copy(step.arguments, own.arguments.begin());
  }
}

void ActivationLoop::apply(float* values, std::int64_t rows, std::int64_t columns,
                           std::int64_t stride, std::byte* scratch) const {
  if (stride == columns) columns *= std::exchange(rows, 1);
  if (known_) {
    for (std::int64_t row = 0; row < rows; ++row) known_(values + row * stride, columns);
    return;
  }
  float* const slots = as<float>(scratch + slots_);
  for (std::size_t i = 0; i < literals_.size(); ++i)
    std::fill_n(slots + i * slot_length, slot_length, literals_[i]);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t first = 0; first < columns; first += slot_length) {
      const auto place = [&](std::size_t value) {
        return value == 0 ? values + row * stride + first : slots + (value - 1) * slot_length;
      };
      std::size_t value = literals_.size();
      for (const auto& [loop, arguments] : steps_) {
        const bool is_last = ++value == literals_.size() + steps_.size();
        loop(place(arguments[0]), place(arguments[1]), place(arguments[2]),
             place(is_last ? 0 : value), std::min(slot_length, columns - first));
      }
    }
  }
}

}  // namespace braid::cpu
