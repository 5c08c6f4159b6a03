#pragma once

// A decoder's attention for one token, as the passes make it for a GPU.
//
//   cached_attention(keys[B..., N, K], values[B..., N, V], q[B..., M, K], k[B..., K], v[B..., V],
//                    position[B...], mask[B..., M, N][, cos[B..., 2, R], sin[B..., 2, R]])
//       {scale, masked_to_zero, nan_to_zero, interleaved = 0, from_end = 1}
//       -> keys, values, [B..., M, V]
//
// It rotates q and k, writes k and v at `position` as a scatter does, and then is an attention over
// the new keys and values, which may take the place of the old ones. A device may leave unread a
// key that the mask hides from every query with -inf, so a NaN in it or its value need not show.
//
// The first 2R elements of a head are R pairs (a, b): the two halves, or neighbours if
// `interleaved`. A pair becomes (a cos[0] - b sin[0], b cos[1] + a sin[1]).

#include <braid/ir/program.h>

namespace braid::cached {

/// The numbers of the inputs.
constexpr std::size_t keys = 0, values = 1, queries = 2, new_key = 3, new_value = 4, position = 5,
                      mask = 6, cosines = 7, sines = 8;

/// The first (0) or second (1) of each of the pairs in `heads`.
[[nodiscard]] View pair_member(const View& heads, std::int64_t pairs, bool is_interleaved,
                               std::int64_t which);

}  // namespace braid::cached
