#include <braid/engine/training_config.h>

#include <cmath>
#include <numbers>

namespace braid {

double LearningRate::at(std::int64_t step, std::int64_t steps) const {
  const auto share = [](std::int64_t part, std::int64_t whole) {
    return part < whole ? static_cast<double>(part) / static_cast<double>(whole) : 1.0;
  };
  if (step < warmup_steps) return peak * share(step + 1, warmup_steps);
  if (schedule == Schedule::Constant) return peak;
  const double done = share(step - warmup_steps, steps - warmup_steps);
  const double fall =
      schedule == Schedule::Linear ? done : (1 - std::cos(std::numbers::pi * done)) / 2;
  return std::lerp(peak, last, fall);
}

}  // namespace braid
