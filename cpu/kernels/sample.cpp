#include <braid/cpu/kernels/staged.h>
#include <braid/ir/operators/sample.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <span>
#include <tuple>

namespace braid::cpu {
namespace {

/// The least of `logits` that top-k and top-p keep. It reorders them.
float least_kept(std::span<float> logits, float largest, float temperature, float k, float p) {
  const auto move_largest_ahead = [&](std::size_t count) {
    std::nth_element(logits.begin(), logits.begin() + static_cast<std::ptrdiff_t>(count - 1),
                     logits.end(), std::greater());
    return logits[count - 1];
  };
  const auto mass_of = [&](std::span<const float> some) {
    return std::accumulate(some.begin(), some.end(), 0.0, [&](double sum, float logit) {
      return sum + std::exp((logit - largest) / temperature);
    });
  };

  float least = -std::numeric_limits<float>::infinity();
  if (k >= 1 && k < static_cast<float>(logits.size())) {
    least = move_largest_ahead(static_cast<std::size_t>(k));
    const auto is_kept = [&](float logit) { return logit >= least; };
    logits = {logits.begin(), std::partition(logits.begin(), logits.end(), is_kept)};
  }
  if (!(p < 1)) return least;

  // Halving finds where the mass is reached, in a fraction of a sort's time.
  double wanted = p * mass_of(logits);
  while (logits.size() > 1) {
    const std::size_t half = logits.size() / 2;
    move_largest_ahead(half);
    const double mass = mass_of(logits.first(half));
    logits = mass >= wanted ? logits.first(half) : logits.subspan(half);
    if (mass < wanted) wanted -= mass;
  }
  return logits[0];
}

class Sample final : public Kernel {
 public:
  explicit Sample(const Instruction& instruction)
      : logits_(*this, instruction.inputs[0], 1, DType::Float32),
        copy_offset_(reserve(instruction.inputs[0].shape[1], DType::Float32)),
        settings_stride_(instruction.inputs[1].strides[0]),
        key_stride_(instruction.inputs[2].strides[0]),
        result_stride_(instruction.outputs[0].strides[0]) {}

  void run(const Arguments& arguments) const override {
    const auto logits = logits_.fetch<const float>(arguments.operands[0], arguments.scratch);
    const auto* key = as<const std::int64_t>(arguments.operands[2]);
    for (std::int64_t row = 0; row < logits.rows; ++row) {
      as<std::int64_t>(arguments.operands[3])[row * result_stride_] =
          draw({logits.row(row), static_cast<std::size_t>(logits.columns)},
               {key[0], key[key_stride_], row}, arguments);
    }
  }

 private:
  [[nodiscard]] std::int64_t draw(std::span<const float> logits, sampling::Noise noise,
                                  const Arguments& arguments) const {
    const auto setting = [&](int place) {
      return as<const float>(arguments.operands[1])[place * settings_stride_];
    };
    const auto is_less = [](float a, float b) { return !(b <= a) && !std::isnan(a); };
    const auto largest = std::ranges::max_element(logits, is_less);
    std::int64_t winner = largest - logits.begin();
    const float temperature = setting(sampling::temperature);
    if (!(temperature > 0) || !std::isfinite(*largest)) return winner;

    const std::span copy(as<float>(arguments.scratch + copy_offset_), logits.size());
    std::ranges::copy(logits, copy.begin());
    const float least =
        least_kept(copy, *largest, temperature, setting(sampling::top_k), setting(sampling::top_p));
    float best = -std::numeric_limits<float>::infinity();
    for (std::int64_t token = 0; token < std::ssize(logits); ++token) {
      if (logits[token] < least) continue;
      const float score = (logits[token] - *largest) / temperature + noise(token);
      if (score > best) std::tie(best, winner) = std::pair(score, token);
    }
    return winner;
  }

  Staged logits_;
  std::size_t copy_offset_;
  std::int64_t settings_stride_, key_stride_, result_stride_;
};

}  // namespace

KernelPointer make_sample(const Instruction& instruction) {
  return std::make_unique<Sample>(instruction);
}

}  // namespace braid::cpu
