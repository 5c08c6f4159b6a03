// Attention for any card with tensor cores, in any precision, with heads up to 256 wide. Queries,
// keys and values stay in shared memory, so a warp's registers hold little but its sums. Values
// arrive while the keys are multiplied, and the next keys while the values are.
//
// A block's warps divide its queries, 16 to each. Where queries are few, `key_warps` of them also
// divide each tile of keys, the blocks of a cluster divide the tiles, and all join their sums in
// the end.
//
// Needs: what attention_accumulator.cuh and attention_tiles.cuh do.

#include <braid/cuda/kernels/attention/attention_accumulator.cuh>
#include <braid/cuda/kernels/attention/attention_tiles.cuh>

constexpr int query_warps = tile_queries / 16;
constexpr int key_warps = tile_keys / warp_keys;

static_assert(splits == 1 || key_warps > 1, "only then is there memory to hand over sums");

/// A product's step is 32 bytes deep.
constexpr int step_depth = 32 / sizeof(Element);

/// As `load_blocks`, but each block of halves is transposed.
inline void load_turned_blocks(uint32 (&words)[4], uint32 shared_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address)
               : "memory");
}

/// For all its threads that have not ended.
inline void await_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

/// The same place in the shared memory of another block of the cluster.
template <class Value>
Value* in_block(uint32 block, Value* place) {
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(place) : "r"(block));
#endif
  return place;
}

inline void round_if_tf32(uint32 (&words)[4]) {
  if constexpr (!is_3xtf32) prepare<Element>(words);
}

/// A thread's part in a warp's queries.
class Attender {
 public:
  Attender(const Operands& operands, const Band& band, uint32 memory)
      : softmax_(operands, band, query_warp()), memory_(memory) {}

  void load_masks(int tile, Index first_masked) {
    softmax_.load_masks(tile * tile_keys + first_key(), first_masked);
  }

  /// Gives the keys their weights.
  void weigh(int tile) {
    constexpr int steps = (KeyTile::columns + step_depth - 1) / step_depth;
#pragma unroll
    for (int i = 0; i < warp_keys / 2; ++i) scores_[i / 4][i % 4] = 0;
#pragma unroll(is_half ? 4 : 1)
    for (int panel = 0; panel < steps / 4; ++panel) score<4>(panel);
    if constexpr (steps % 4 != 0) score<(steps % 4 + 1) / 2 * 2>(steps / 4);
    softmax_.weigh(scores_, tile * tile_keys + first_key());
    softmax_.rescale(sums_);
  }

  void add_values() {
    const uint32 values = memory_ + QueryTile::bytes + KeyTile::bytes;
    if constexpr (is_half) {
      add_halves(values);
    } else {
      add_floats(values);
    }
  }

  /// Joins what the warps have found for the same queries, and stores it.
  void finish() {
    const auto hand_over = [&] {
      softmax_.hand_over(sums_, [&](int i, const Quad& quad) { *place_of(key_warp(), i) = quad; });
    };
    if constexpr (key_warps > 1) {
      __syncthreads();
      if (key_warp() > 0) hand_over();
      __syncthreads();
      if (key_warp() > 0) return;
#pragma unroll 1
      for (int other = 1; other < key_warps; ++other)
        softmax_.take_in(sums_, [&](int i) { return *place_of(other, i); });
    }
    if constexpr (splits > 1) {
      const bool is_first = blockIdx.x % splits == 0;
      if (!is_first) hand_over();
      await_cluster();
#pragma unroll 1
      for (int other = 1; is_first && other < splits; ++other) {
        const Quad* const quads = in_block(other, place_of(0, 0));
        softmax_.take_in(sums_, [&](int i) { return quads[32 * i]; });
      }
      await_cluster();  // A block's memory goes when it ends.
      if (!is_first) return;
    }
    if constexpr (is_half) {
      softmax_.store(sums_);
    } else {
      const auto sums_of = [&](int row, int i) {
        const float(*const four)[4] = sums_ + i / 2 * 4;
        const int at = 2 * row + i % 2;
        return Quad{four[0][at], four[1][at], four[2][at], four[3][at]};
      };
      softmax_.store<fragments / 2>(sums_of,
                                    [](int i) { return i / 2 * 32 + lane() % 4 * 8 + i % 2 * 4; });
    }
  }

 private:
  using Quad = Pack<float, 4>;

  /// Of a thread's sums. Each has eight columns.
  static constexpr int fragments = (ValueTile::columns + 31) / 32 * 4;

  static int lane() { return threadIdx.x % 32; }
  static int query_warp() { return threadIdx.x / 32 % query_warps; }
  static int key_warp() { return key_warps > 1 ? threadIdx.x / 32 / query_warps : 0; }
  static int first_key() { return key_warp() * warp_keys; }

  /// Multiplies the first `Steps` of one panel of the queries and the keys.
  template <int Steps>
  void score(int panel) {
    const uint32 queries = memory_ + panel * QueryTile::panel_bytes + query_warp() * 16 * 128;
    const uint32 keys =
        memory_ + QueryTile::bytes + panel * KeyTile::panel_bytes + first_key() * 128;
    uint32 left[Steps][4];
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      load_blocks(left[step], queries + swizzled(lane() % 16, 32 * step + lane() / 16 * 16));
      round_if_tf32(left[step]);
    }
#pragma unroll
    for (int i = 0; i < warp_keys / 8; ++i) {
      Accumulator accumulator(scores_[i]);
#pragma unroll
      for (int step = 0; step < Steps; step += 2) {
        uint32 right[4];
        load_blocks(right, keys + i * 8 * 128 + swizzled(lane() % 8, 32 * step + lane() / 8 * 16));
        round_if_tf32(right);
        accumulator.add(left[step], {right[0], right[1]});
        accumulator.add(left[step + 1], {right[2], right[3]});
      }
    }
  }

  template <class Half = Element>
  void add_halves(uint32 values) {
#pragma unroll
    for (int step = 0; step < warp_keys / 16; ++step) {
      uint32 left[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* const pair = &scores_[2 * step + i / 2][i % 2 * 2];
        left[i] = to_halves<Half>(pair[0], pair[1]);
      }
#pragma unroll
      for (int i = 0; i < fragments; i += 2) {
        uint32 right[4];
        load_turned_blocks(right, values + (first_key() + 16 * step) * 128 +
                                      i / 8 * ValueTile::panel_bytes +
                                      swizzled(lane() % 16, i % 8 * 16 + lane() / 16 * 16));
        multiply_add<Half>(sums_[i], left, right[0], right[1]);
        multiply_add<Half>(sums_[i + 1], left, right[2], right[3]);
      }
    }
  }

  /// The order of terms is free, so a thread takes the keys whose weights it has. So is the order
  /// of columns until they are stored: fragment `i` of a panel has those that are `i` modulo four.
  void add_floats(uint32 values) {
    constexpr int steps = warp_keys < 32 ? warp_keys / 8 : 4;
#pragma unroll
    for (int first = 0; first < warp_keys / 8; first += steps) {
      uint32 left[steps][4];
#pragma unroll
      for (int step = 0; step < steps; ++step) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
          left[step][i] = __float_as_uint(scores_[first + step][i % 2 * 2 + i / 2]);
        round_if_tf32(left[step]);
      }
#pragma unroll
      for (int panel = 0; panel < fragments / 4; ++panel) {
        float(*const sums)[4] = sums_ + 4 * panel;
        Accumulator accumulators[4] = {Accumulator(sums[0]), Accumulator(sums[1]),
                                       Accumulator(sums[2]), Accumulator(sums[3])};
#pragma unroll
        for (int step = 0; step < steps; ++step) {
          Pack<uint32, 4> rows[2];
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            rows[i] = *static_cast<const Pack<uint32, 4>*>(__cvta_shared_to_generic(
                values + panel * ValueTile::panel_bytes + (first_key() + 8 * (first + step)) * 128 +
                swizzled(lane() % 4 * 2 + i, lane() / 4 * 16)));
            round_if_tf32(rows[i].elements);
          }
#pragma unroll
          for (int i = 0; i < 4; ++i)
            accumulators[i].add(left[step], {rows[0].elements[i], rows[1].elements[i]});
        }
      }
    }
  }

  /// This thread's place for quad `i` of what a warp hands over.
  Quad* place_of(int key_warp, int i) const {
    const int warp = key_warp * query_warps + query_warp();
    return static_cast<Quad*>(__cvta_shared_to_generic(memory_)) +
           (warp * (fragments + 1) + i) * 32 + lane();
  }

  WarpSoftmax softmax_;
  uint32 memory_;
  float scores_[warp_keys / 8][4];
  float sums_[fragments][4] = {};
};

/// The barrier also shows that all have left the tile before.
inline void await_tile() {
  close_copy_group();
  await_copy_groups<0>();
  __syncthreads();
}

BRAID_KERNEL attention_shared(const __grid_constant__ Operands operands) {
  extern __shared__ __align__(1024) char shared[];
  const uint32 memory = __cvta_generic_to_shared(shared);
  const uint32 keys = memory + QueryTile::bytes;
  const Band band(operands, blockIdx.x / splits);
  Attender attender(operands, band, memory);
  await_turn();
  QueryTile::start_copies(operands, memory, band.matrix, band.first_query);
  const KeyRange range = range_of(operands, band);
  const OwnTiles own(range);
  KeyTile::start_copies(operands, keys, band.matrix, own.first * tile_keys);
#pragma unroll 1
  for (int tile = own.first; tile < own.end; ++tile) {
    attender.load_masks(tile, range.first_masked);
    await_tile();
    ValueTile::start_copies(operands, keys + KeyTile::bytes, band.matrix, tile * tile_keys);
    attender.weigh(tile);
    await_tile();
    if (tile + 1 < own.end)
      KeyTile::start_copies(operands, keys, band.matrix, (tile + 1) * tile_keys);
    attender.add_values();
  }
  attender.finish();
}
