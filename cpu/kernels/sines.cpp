#include <braid/cpu/kernels/sines.h>
#include <braid/cpu/kernels/vector.h>

#include <bit>
#include <cmath>
#include <numbers>

namespace braid::cpu {
namespace {

/// Up to here, the product of a count of half turns and `pi_high` is exact.
constexpr float largest_angle = 0x1p19F;

/// sin(x + quarters pi / 2), by way of doubles.
template <int quarters>
float moderate_sine(float x) {
  constexpr double pi_high = 0x1.921fb544p1;
  constexpr double pi_low = 0x1.0b4611a626331p-33;
  // Doubles near `shift` are whole, so adding it rounds, and leaves the count in the low bits.
  constexpr double shift = 0x1.8p52;
  const double shifted = (x * std::numbers::inv_pi + 0.5 * quarters) + shift;
  const double turns = (shifted - shift) - 0.5 * quarters;
  const double r = (x - turns * pi_high) - turns * pi_low;
  // Taylor's series, for |r| <= pi / 2.
  const double s = r * r;
  const double high = 1 / 362880.0 + s * (-1 / 39916800.0 + s * (1 / 6227020800.0));
  const double sine = r * (1 + s * (-1 / 6.0 + s * (1 / 120.0 + s * (-1 / 5040.0 + s * high))));
  const std::uint64_t sign = std::bit_cast<std::uint64_t>(shifted) << 63;
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<std::uint64_t>(sine) ^ sign));
}

template <int quarters>
BRAID_VECTORISED void sines(const float* x, float* y, std::int64_t count) {
  int large = 0;
#pragma omp simd reduction(| : large)
  for (std::int64_t i = 0; i < count; ++i) large |= std::fabs(x[i]) <= largest_angle ? 0 : 1;
  if (large == 0) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) y[i] = moderate_sine<quarters>(x[i]);
    return;
  }
  // A number's result must not depend on its neighbours, which differ from slice to slice.
  for (std::int64_t i = 0; i < count; ++i) {
    y[i] = std::fabs(x[i]) <= largest_angle ? moderate_sine<quarters>(x[i])
           : quarters == 0                  ? std::sin(x[i])
                                            : std::cos(x[i]);
  }
}

}  // namespace

void sine_loop(const void* a, const void* /*b*/, const void* /*c*/, void* result,
               std::int64_t count) {
  sines<0>(static_cast<const float*>(a), static_cast<float*>(result), count);
}

void cosine_loop(const void* a, const void* /*b*/, const void* /*c*/, void* result,
                 std::int64_t count) {
  sines<1>(static_cast<const float*>(a), static_cast<float*>(result), count);
}

}  // namespace braid::cpu
