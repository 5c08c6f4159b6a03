#pragma once

// Discrete Fourier transforms. A last axis of 2 holds a complex number, and one of 1 a real one.
// They are matrix products, which a plan's lower precision spares.

#include <braid/ir/compose/basics.h>

#include <cstdint>

namespace braid::compose {

/// From [..., n, 1 or 2] to [..., n, 2]. The inverse divides by n.
[[nodiscard]] Value dft(const Value& x, bool is_inverse);

/// From [..., n] to the first half of the spectrum: [..., n / 2 + 1, 2].
[[nodiscard]] Value real_dft(const Value& x);

/// Its inverse, from [..., bins, 2] to [..., length]. Bins that are missing are zeros.
[[nodiscard]] Value inverse_real_dft(const Value& x, std::int64_t length);

}  // namespace braid::compose
