#pragma once

// NVRTC reads this file too, so it includes nothing.

namespace braid::cuda {

/// Division of numbers below 2^31 by a multiplication and a shift.
struct Divisor {
  int value = 1;
  unsigned multiplier = 1U << 31;
  unsigned shift = 31;

  static constexpr Divisor of(int value) {
    unsigned shift = 31;
    while ((1LL << (shift - 31)) < value) ++shift;
    return {value, static_cast<unsigned>(((1ULL << shift) + value - 1) / value), shift};
  }

  [[nodiscard]] constexpr int divide(int number) const {
    return static_cast<int>(
        static_cast<unsigned long long>(static_cast<unsigned>(number)) * multiplier >> shift);
  }
};

}  // namespace braid::cuda
