#pragma once

// What loops and sequences mean, whether they are lowered or the host runs them.

#include <braid/ir/onnx/graph.h>

#include <cstddef>
#include <cstdint>

namespace braid::onnx_import {

/// A Loop's body takes (turn, condition, carried...) and gives (condition, carried..., stacked...).
/// This is how many it carries. Throws InputError if the body does not fit.
[[nodiscard]] std::size_t carried_count(const Node& loop, const Graph& body);

/// What a loop that never runs gives for an output that it would have stacked.
[[nodiscard]] Array no_turns(const Port& stacked);

/// A position from 0 to `last`. Negative ones count from the sequence's end.
[[nodiscard]] std::int64_t sequence_position(std::int64_t position, std::int64_t length,
                                             std::int64_t last);

}  // namespace braid::onnx_import
