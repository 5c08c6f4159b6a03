#pragma once

// Which of the loops in loops.h this processor can run.

#include <braid/cpu/simd/loops.h>
#include <braid/ir/dtype.h>

#include <string_view>

namespace braid::cpu {

struct ConvLoops;

enum class Vectors : std::uint8_t { Portable, Avx2, Avx512 };

[[nodiscard]] Vectors widest_vectors();

/// For tests: kernels that are made from now on use none that are wider.
void limit_vectors(Vectors widest);

/// For tests: kernels that are made from now on multiply bfloat16 in pairs, with these loops. Null
/// restores the processor's choice.
void force_bfloat16_pairs(const BlockLoops* loops);

/// "AVX-512 with bfloat16"
[[nodiscard]] std::string_view describe_vectors();

[[nodiscard]] const RowLoops& find_row_loops();
[[nodiscard]] const ConvLoops& find_conv_loops();

/// Null unless the type is float16 or bfloat16, and the vectors are AVX2's or wider.
[[nodiscard]] const HalfLoops* find_half_loops(DType dtype);

/// How a product multiplies: the type in which its loops take factors, and that of their sums.
struct Arithmetic {
  const BlockLoops* loops;
  DType factors, sums;

  /// How many terms one lane of a factor holds.
  [[nodiscard]] std::int64_t terms_per_lane() const {
    return static_cast<std::int64_t>(size_of(sums) / size_of(factors));
  }
};

/// Factors are converted to `sums`, an arithmetic type.
[[nodiscard]] Arithmetic plain_arithmetic(DType sums);

/// The same, unless the processor multiplies these narrow factors faster as they are.
[[nodiscard]] Arithmetic best_arithmetic(DType sums, DType a, DType b, std::int64_t depth);

}  // namespace braid::cpu
