// Needs: Threshold, and Boxes, Scores and Positions (Rows). A block takes a row.
//
// Each turn chooses the best box that is left, and strikes out those that it overlaps while it
// looks for the next best. A thread has a bit of shared memory for each of its own boxes.

#include <braid/ir/operators/selection.h>

using braid::selection::Box;

struct Best {
  float score = 0;
  Index at = -1;

  void take_if_better(Best other) {
    if (other.at < 0) return;
    if (at < 0 || other.score > score || (other.score == score && other.at < at)) *this = other;
  }
};

inline Best best_of_warp(Best best) {
  for (int apart = 16; apart > 0; apart /= 2)
    best.take_if_better(
        {__shfl_xor_sync(~0U, best.score, apart), __shfl_xor_sync(~0U, best.at, apart)});
  return best;
}

inline Best best_of_block(Best best) {
  constexpr int warps = block_threads / 32;
  __shared__ float scores[warps];
  __shared__ Index places[warps];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  best = best_of_warp(best);
  __syncthreads();
  if (lane == 0) {
    scores[warp] = best.score;
    places[warp] = best.at;
  }
  __syncthreads();
  return best_of_warp(lane < warps ? Best{scores[lane], places[lane]} : Best{});
}

BRAID_KERNEL non_max_suppression(const __grid_constant__ Operands operands) {
  extern __shared__ uint32 struck_out[];
  const Index row = blockIdx.x;
  const auto box_at = [&](Index at) {
    const auto side = [&](int place) {
      return Boxes::get<float>(operands, 4 * at + place, Boxes::shift(operands, row));
    };
    return Box{side(0), side(1), side(2), side(3)};
  };
  const auto multiply = [](float a, float b) { return __fmul_rn(a, b); };
  await_turn();

  const float threshold = Threshold::get<float>(operands, 0);
  Best chosen;
  for (Index turn = 0; turn < Positions::size(operands); ++turn) {
    if (turn == 0 || chosen.at >= 0) {
      const Box last = turn == 0 ? Box{} : box_at(chosen.at);
      Best best;
      for (Index at = threadIdx.x, own = 0; at < Scores::size(operands);
           at += block_threads, ++own) {
        uint32& word = struck_out[own / 32 * block_threads + threadIdx.x];
        const uint32 bit = 1U << own % 32;
        if (turn == 0 && bit == 1) word = 0;
        if ((word & bit) != 0) continue;
        const float score = Scores::get<float>(operands, at, Scores::shift(operands, row));
        if (is_nan(score) || at == chosen.at ||
            (turn > 0 && braid::selection::overlaps(last, box_at(at), threshold, multiply))) {
          word |= bit;
        } else {
          best.take_if_better({score, at});
        }
      }
      chosen = best_of_block(best);
    }
    if (threadIdx.x == 0)
      Positions::set(operands, chosen.at, turn, Positions::shift(operands, row));
  }
}
