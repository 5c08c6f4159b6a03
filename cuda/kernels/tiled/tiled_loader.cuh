// The part of tiled_product.cuh that copies the factors to shared memory, one step at a time.

/// `swizzled` for `rows` further down and `bytes` along, if neither carries into the bits of
/// `place`.
inline uint32 moved(uint32 place, uint32 rows, uint32 bytes = 0) {
  return (place ^ (bytes ^ (rows % 8 * 16))) + rows * step_bytes;
}

/// A tensor core leaves each thread two pairs of columns, eight apart. Taking the right factor's
/// rows in this order makes them four neighbours, and a run of such quads neighbours too.
inline uint32 interleaved(uint32 row) {
  constexpr uint32 span = 16 * run_quads;
  return (row & ~(span - 2)) | (row & 6) * 2 * run_quads | (row & (span - 8)) >> 2;
}

enum class Factor { left, right };

/// One thread's part in copying a factor.
template <Factor Side>
class Loader {
  static constexpr bool has_window = is_windowed && Side == Factor::left;
  static constexpr int threads_per_row = step_bytes / copy_bytes;
  static constexpr int rows_per_turn = slice_threads / threads_per_row;
  static constexpr int turns = (Side == Factor::left ? tile_rows : tile_columns) / rows_per_turn;

 public:
  /// What a step copies. It can be worked out before the data may be read.
  struct Source {
    const Element* first;
    uint32 real_turns;  ///< A bit for each. The others are padding.
  };

  /// Where this thread's first copy goes, if the slice's stages start at `memory`.
  static uint32 first_place(uint32 memory) {
    return memory + swizzled((Side == Factor::left ? 0 : tile_rows) + own_row(), own_byte());
  }

  /// Calls `visit(turn, place)` for each of this thread's copies in a stage.
  template <class Visit>
  static void for_each_place(uint32 first, int stage, Visit visit) {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn)
      visit(turn, moved(first, turn * rows_per_turn) + stage * stage_bytes);
  }

  /// The slice's stages start at the shared address `memory`.
  Loader(const TiledProblem& problem, const void* matrix, int first_row, uint32 memory,
         uint32 fill = 0)
      : problem_(problem), fill_(fill) {
    const TiledOperand operand = Side == Factor::left ? problem.left : problem.right;
    const int rows = Side == Factor::left ? problem.rows : problem.columns;
    matrix_ = static_cast<const Element*>(matrix) + int(blockIdx.y) * operand.batch_stride;
    place_ = first_place(memory);
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const uint32 local = turn * rows_per_turn + own_row();
      const int wanted = first_row + int(Side == Factor::left ? local : interleaved(local));
      if (wanted < rows) real_turns_ |= 1U << turn;
      const int row = min(wanted, rows - 1);
      if constexpr (has_window) {
        windows_[turn] = Window(problem, row);
        starts_[turn] = windows_[turn].start;
      } else {
        starts_[turn] = row * operand.row_stride;
      }
      pin(starts_[turn]);
    }
  }

  Source locate(int step) const {
    const int k = step * step_depth + int(byte_ / sizeof(Element));
    const uint32 in_matrix = k < problem_.depth ? real_turns_ : 0;
    if constexpr (has_window) {
      const Tap tap(problem_, k);
      uint32 in_image = 0;
#pragma unroll
      for (int turn = 0; turn < turns; ++turn) {
        if (windows_[turn].holds(problem_, tap)) in_image |= 1U << turn;
      }
      return {matrix_ + tap.offset, in_matrix & in_image};
    } else {
      return {matrix_ + k, in_matrix};
    }
  }

  void start(int stage, const Source& source) const {
    for_each_place(place_, stage, [&](int turn, uint32 place) {
      const Element* const first = source.first + starts_[turn];
      const bool is_real = (source.real_turns >> turn & 1) != 0;
      if constexpr (has_window && !is_same<Fill, Absent>) {
        // Past the depth the fill does no harm, because the right factor is zero there.
        start_copy_or_fill<copy_bytes, splits_sectors>(place, first, is_real, fill_);
      } else {
        start_copy<copy_bytes, splits_sectors>(place, first, is_real);
      }
    });
  }

  /// Brings steps that do not fit in shared memory yet as far as the L2 cache.
  void prefetch(int first_step, int end_step) const {
#pragma unroll 1
    for (int step = first_step + byte_ / copy_bytes; step < end_step; step += threads_per_row) {
#pragma unroll
      for (const int start : starts_) prefetch_line(matrix_ + (start + step * step_depth));
    }
  }

 private:
  static uint32 own_row() { return threadIdx.x % slice_threads / threads_per_row; }
  static uint32 own_byte() { return threadIdx.x % threads_per_row * copy_bytes; }

  const TiledProblem& problem_;
  uint32 fill_;
  const Element* matrix_;
  uint32 byte_ = own_byte();
  uint32 place_;
  uint32 real_turns_ = 0;
  int starts_[turns];
  Window windows_[turns];
};
