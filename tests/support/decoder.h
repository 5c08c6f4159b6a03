#pragma once

#include <braid/ir/program.h>

namespace braid::testing {

/// A decoder's step for one token, in one of the ways in which people spell it.
struct Decoder {
  enum class Norm : std::uint8_t { Rms, SpeltRms, Layer };
  enum class Rotary : std::uint8_t { None, Concatenated, Halves, Interleaved };

  std::int64_t layers = 2, batch = 1, heads = 6, kv_heads = 2, head_size = 32, inner = 256,
               capacity = 200;
  std::int64_t turned = head_size;
  DType dtype = DType::Float32;
  Norm norm = Norm::Rms;
  Rotary rotary = Rotary::Concatenated;
  bool repeats_heads = false;
  bool gates_second_half = false;
  bool has_separate_weights = false;  ///< For queries, keys and values, and for the gate.
  bool has_four_bits = false;

  /// Takes `x` and `position`, and gives `y`. Its cache starts full of numbers.
  [[nodiscard]] Program program() const;
};

}  // namespace braid::testing
