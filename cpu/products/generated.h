#pragma once

#include <braid/cpu/simd/vectors.h>

#include <compare>

namespace braid::cpu {

/// The rows that a generated kernel takes. Since this is fixed, one kernel serves all lengths.
constexpr std::int64_t generated_rows = 12;

/// sums = a b, with dense rows of sums. Meanwhile it prefetches what lies at `next` as `b` does.
using GeneratedKernel = void (*)(const std::byte* b, const std::byte* a, std::byte* sums,
                                 const std::byte* next);

/// As in Block: the depth counts lanes, and distances are in bytes.
struct GeneratedShape {
  DType factors;
  std::int64_t columns, depth;
  std::int64_t a_stride, a_step, b_stride, sums_stride;

  auto operator<=>(const GeneratedShape&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// LIBXSMM's kernel, which is generated once for the process. It adds terms in the order that
/// `BlockLoops::tiles` does. Null if there is none for this shape and processor.
[[nodiscard]] GeneratedKernel find_generated(const GeneratedShape& shape);

}  // namespace braid::cpu
