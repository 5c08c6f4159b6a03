#include <braid/cpu/costs.h>
#include <braid/ir/operator.h>

#include <cmath>

namespace braid::cpu {
namespace {

constexpr double launch_us = 0.1;
constexpr double cached_bytes_per_us = 6e4;
constexpr double memory_bytes_per_us = 3e4;
constexpr double tile_vectors_per_us = 5400;
constexpr double activated_vectors_per_us = 180;

double vector_bytes() {
  if (widest_vectors() == Vectors::Avx512) return 64;
  return widest_vectors() == Vectors::Avx2 ? 32 : 16;
}

/// With the widest vectors. Narrower ones take longer, but not in proportion.
double operations_per_us(Family family) {
  switch (family) {
    case Family::Elementwise:
    case Family::Concat:
    case Family::Pad:
    case Family::Pool:
    case Family::RoiAlign:
      return 1e4;
    case Family::Reduce:
    case Family::Normalize:
      return 4e3;
    case Family::IntegerMatmul:
    case Family::IntegerConv:
      return widest_vectors() == Vectors::Avx512 ? 5e5 : 1.6e5;
    case Family::BlockMatmul:
      return 2.8e3 * vector_bytes();
    case Family::TopK:
      return 2e2;
    default:
      return 1e3;
  }
}

}  // namespace

double product_cost_us(const Product::Form& form, std::int64_t rearrangements) {
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const double lanes = vector_bytes() / real(width_of(form.arithmetic.sums));
  const double vectors = form.loop == Product::Loop::Dots ? real(form.columns) / lanes
                                                          : std::ceil(real(form.columns) / lanes);
  const double terms = real(form.depth) / real(form.arithmetic.terms_per_lane());
  const double rate = tile_vectors_per_us / (form.loop == Product::Loop::Tiles ? 1 : 2);
  const double arithmetic_us = real(form.rows) * vectors * (terms + 4) / rate;
  const double b_bytes = real(form.depth) * real(form.columns) * real(width_of(form.b.dtype));
  const double memory_us = b_bytes / memory_bytes_per_us;
  const double activated = as_clamp(form.activation) ? 0 : real(form.rows) * vectors;
  return launch_us + std::hypot(arithmetic_us, memory_us) + activated / activated_vectors_per_us +
         real(rearrangements) * b_bytes / cached_bytes_per_us;
}

double winograd_cost_us(double multiplied, double transformed, double weight_bytes) {
  constexpr double transformed_vectors_per_us = 1200;
  const double us = multiplied / tile_vectors_per_us + transformed / transformed_vectors_per_us;
  return launch_us + std::hypot(us, weight_bytes / memory_bytes_per_us);
}

double depthwise_cost_us(std::int64_t vectors, std::int64_t taps) {
  return launch_us + static_cast<double>(vectors * (taps + 8)) / tile_vectors_per_us;
}

double activation_cost_us(std::int64_t vectors) {
  return static_cast<double>(vectors) / activated_vectors_per_us;
}

double gathering_cost_us(std::int64_t rows, std::int64_t row_bytes) {
  return static_cast<double>(rows) * (0.005 + static_cast<double>(row_bytes) / cached_bytes_per_us);
}

double softmax_cost_us(std::int64_t rows, std::int64_t length) {
  return static_cast<double>(rows) * (0.02 + static_cast<double>(length) / vector_bytes() / 100);
}

double plain_cost_us(const Instruction& instruction) {
  const Work work = work_of(instruction);
  return launch_us + work.operations / operations_per_us(family_of(instruction)) +
         work.bytes / cached_bytes_per_us;
}

}  // namespace braid::cpu
