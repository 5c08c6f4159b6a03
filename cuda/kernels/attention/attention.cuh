// Attention in one kernel, for short sequences. A block takes 16 queries, and its warps take the
// keys in turn, 16 at a time, so that the card is still filled.
//
// Needs: what attention_warp.cuh does.

#include <braid/cuda/kernels/attention/attention_warp.cuh>

/// Joins what the warps have found, and stores it.
inline void finish(const Operands& operands, Running& running, Index first_query, Index matrix) {
  constexpr int vector_width = value_piece % 2 == 0 ? 4 : 2;
  constexpr int packs = 2 * value_piece / vector_width;  // That a thread has of one query.
  struct alignas(8) Scale {
    float peak, total;
  };
  __shared__ Scale scales[warps][16];
  // Padded not to share banks.
  __shared__ Pack<float, vector_width> sums[warps][packs][16 * 4 + 2];
  const int warp = threadIdx.x / 32;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int place = threadIdx.x % 32 + 32 * row;
    const float total = running.total(row);
    if (place % 4 == 0) scales[warp][place / 4] = {running.peak[row], total};
#pragma unroll
    for (int first = 0; first < 2 * value_piece; first += vector_width) {
      Pack<float, vector_width> pack;
#pragma unroll
      for (int i = first; i < first + vector_width; ++i)
        pack.elements[i - first] = running.sum(row, i);
      sums[warp][first / vector_width][place] = pack;
    }
  }
  __syncthreads();

#pragma unroll
  for (uint32 first = 0; first < 16 * 4 * packs; first += block_threads) {
    const uint32 at = first + threadIdx.x;
    if (at >= 16 * 4 * packs) break;
    const int query = at / (4 * packs);
    const int column = at % (4 * packs) * vector_width;
    float peak = scales[0][query].peak;
    for (int other = 1; other < warps; ++other) peak = fmax(peak, scales[other][query].peak);
    float total = 0;
    Pack<float, vector_width> result{};
    for (int other = 0; other < warps; ++other) {
      const Scale own = scales[other][query];
      const float weight = weight_of(own.peak, peak);
      const Pack<float, vector_width> part = sums[other][at % packs][at / packs];
      total += weight * own.total;
      for (int i = 0; i < vector_width; ++i)
        result.elements[i] += guarded(weight) * part.elements[i];
    }
    const float share = share_of(total);
    for (float& element : result.elements) element *= share;
    if (first_query + query < query_count(operands)) {
      Output::store(operands, result, column,
                    Output::shift(operands, matrix * query_count(operands) + first_query + query));
    }
  }
}

BRAID_KERNEL attention(const __grid_constant__ Operands operands) {
  Place place{Index(blockIdx.x), 0, Index(threadIdx.x / 32 * 16)};
  place.first_query = take_digit(operands, place.matrix, query_tiles) * 16;
  await_turn();

  const Words queries[2] = {load_words<Queries>(operands, place.query_row(operands, 0)),
                            load_words<Queries>(operands, place.query_row(operands, 1))};
  const Index end_key =
      is_causal ? min(key_count(operands), place.first_query + 16) : key_count(operands);
  Running running;
#pragma unroll 1
  for (; place.first_key < end_key; place.first_key += warps * 16) {
    KeyTile tile;
    tile.load(operands, place);
    keep_order();
    running.attend(operands, place, queries, tile);
  }
  finish(operands, running, place.first_query, place.matrix);
}
