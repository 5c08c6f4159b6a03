#pragma once

#include <braid/ir/training/term.h>

#include <cstdint>

namespace braid::training {

/// The first word of Philox2x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2,
/// 3"). The two counters and the result are uint64 terms below 2^32.
[[nodiscard]] Term philox(Term first, Term second, std::uint32_t key);

/// Spells out each dropout. Whether an element is kept depends only on `seed`, `rank`, the number
/// of dropouts before its own, its row-major position, and the int64 scalar `runs`.
[[nodiscard]] Program expand_dropout(Program program, TensorId runs, std::uint64_t seed,
                                     std::int64_t rank);

}  // namespace braid::training
