// The part of block_matmul.cuh that puts the activations in shared memory, as pairs of halves.
//
// Needs: Left (Rows), BRAID_RESIDENT, row_bytes (in shared memory), and if the rows
// are resident, what matvec_rows.cuh does.

constexpr bool is_resident = BRAID_RESIDENT;
constexpr int part_bytes = row_count * row_bytes;
constexpr int left_bytes = parts * part_bytes;

#if BRAID_RESIDENT

// As matvec_rows.cuh has it: a warp takes up to eight rows at once, and the warps share the depth.
constexpr int row_lanes = 32 / (row_count < 8 ? row_count : 8);
constexpr int own_rows = row_tiles;
constexpr int group_warps = warps;
constexpr int group_size = warps * row_lanes;
constexpr int vector_width = word_depth;
constexpr int stored_depth = (depth + run_depth - 1) / run_depth * run_depth;
constexpr int turns = (stored_depth / vector_width + group_size - 1) / group_size;

inline int row_of(int own) { return 8 * own + threadIdx.x % 32 / row_lanes; }

inline Index position_of(int turn) {
  return (turn * group_size + threadIdx.x / 32 * row_lanes + threadIdx.x % row_lanes) *
         vector_width;
}

inline bool is_inside(int turn, Index end = depth) {
  return (turn + 1) * group_size * vector_width <= end || position_of(turn) < end;
}

#include <braid/cuda/kernels/matvec/matvec_rows.cuh>

/// Whole rows, which are normalised and stored once for all passes.
class Activations {
 public:
  Activations(const Operands& operands, char* memory) : rows_(operands), memory_(memory) {}

  void prepare() {
    rows_.prepare();
#pragma unroll
    for (int i = 0; i < own_rows * turns; ++i) {
      if (!is_inside(i % turns, stored_depth)) continue;
      store_pairs(memory_ + row_of(i / turns) * row_bytes + 2 * position_of(i % turns), part_bytes,
                  rows_.values[i / turns][i % turns]);
    }
    __syncthreads();
  }

  /// Calls `use` with the place of the warp's run in the first row.
  template <class Use>
  void with_chunk(const Operands&, uint32 chunk, Use use) const {
    use(memory_ + 2 * (chunk * chunk_depth + depth_warp() * run_depth));
  }

  char* spare_memory() const { return memory_ + left_bytes; }

 private:
  LeftRows rows_;
  char* memory_;
};

#else

/// A chunk of the rows at a time, while the next is on its way. There is only one pass.
class Activations {
 public:
  Activations(const Operands& operands, char* memory) : memory_(memory) {
    if (are_weights_constant) await_turn();
    load(operands, 0);
  }

  void prepare() { store(0); }

  template <class Use>
  void with_chunk(const Operands& operands, uint32 chunk, Use use) {
    if (chunk + 1 < chunks) load(operands, chunk + 1);
    __syncthreads();
    use(memory_ + chunk % 2 * left_bytes + 2 * depth_warp() * run_depth);
    if (chunk + 1 < chunks) store(chunk + 1);
  }

  char* spare_memory() const {
    if constexpr (depth_warps > 1) __syncthreads();
    return memory_;
  }

 private:
  using Values = Pack<Left::Element, word_depth>;
  using Words = Pack<uint32, sizeof(Values) / 4>;  // The compiler would wait to take halves apart.
  static constexpr int row_words = chunk_depth / word_depth;
  static constexpr int turns = (row_count * row_words + block_threads - 1) / block_threads;

  /// Calls `visit(turn, row, position)` for this thread's part of a chunk.
  template <class Visit>
  static void for_own(Visit visit) {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const uint32 number = turn * block_threads + threadIdx.x;
      if (row_count * row_words % block_threads == 0 || number < row_count * row_words)
        visit(turn, number / row_words, number % row_words * word_depth);
    }
  }

  void load(const Operands& operands, uint32 chunk) {
    for_own([&](int turn, uint32 own_row, uint32 own_position) {
      const Index row =
          min(Index(blockIdx.y) * row_count + Index(own_row), real_rows(operands) - 1);
      const Index position = chunk * chunk_depth + own_position;
      const Index shift = Left::shift(operands, row);
      words_[turn] = {};
      if (depth % chunk_depth != 0 && position >= depth) return;
      if constexpr (Left::is_packed<word_depth>) {
        words_[turn] = *reinterpret_cast<const Words*>(Left::address(operands, position, shift));
      } else {
        words_[turn] = __builtin_bit_cast(Words, Left::load<word_depth>(operands, position, shift));
      }
    });
  }

  void store(uint32 chunk) {
    for_own([&](int turn, uint32 row, uint32 position) {
      for (uint32& word : words_[turn].elements) pin(word);
      store_pairs(memory_ + chunk % 2 * left_bytes + row * row_bytes + 2 * position, part_bytes,
                  __builtin_bit_cast(Values, words_[turn]));
    });
  }

  Words words_[turns];
  char* memory_;
};

#endif
