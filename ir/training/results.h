#pragma once

// New values that are stored in a chosen type, with their axes in the order of their source's.

#include <braid/ir/compose/basics.h>

namespace braid::training {

using compose::buffer_like;

/// Any reducing opcode over `axes`, which stay with size 1.
[[nodiscard]] Value reduce_to(Opcode opcode, const Value& x, const Axes& axes, DType dtype);

/// The same for a sum, which may be very long.
[[nodiscard]] Value sum(const Value& x, const Axes& axes, DType dtype);

}  // namespace braid::training
