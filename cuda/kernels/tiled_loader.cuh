// The part of tiled_product.cuh that copies the factors to shared memory, one step at a time.

/// Where byte `byte` of a row lies in a stage. Rows are permuted so as not to share banks.
inline uint32 swizzled(uint32 row, uint32 byte) {
  return row * step_bytes + (byte ^ (row % 8 * 16));
}

/// The same for `rows` further down and `bytes` along, if neither carries into the bits of `place`.
inline uint32 moved(uint32 place, uint32 rows, uint32 bytes = 0) {
  return (place ^ (bytes ^ (rows % 8 * 16))) + rows * step_bytes;
}

/// A tensor core leaves each thread two pairs of columns, eight apart. Taking the right factor's
/// rows in this order makes them four neighbours.
inline uint32 interleaved(uint32 row) { return (row & ~14U) | (row & 6) << 1 | (row & 8) >> 2; }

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

  /// The slice's stages start at the shared address `memory`.
  Loader(const TiledProblem& problem, const void* matrix, int first_row, uint32 memory)
      : problem_(problem) {
    const TiledOperand operand = Side == Factor::left ? problem.left : problem.right;
    const int rows = Side == Factor::left ? problem.rows : problem.columns;
    const uint32 own_row = threadIdx.x % slice_threads / threads_per_row;
    matrix_ = static_cast<const Element*>(matrix) + int(blockIdx.y) * operand.batch_stride;
    place_ = memory + swizzled((Side == Factor::left ? 0 : tile_rows) + own_row, byte_);
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const uint32 local = turn * rows_per_turn + own_row;
      const int wanted = first_row + int(Side == Factor::left ? local : interleaved(local));
      if (wanted < rows) real_turns_ |= 1U << turn;
      const int row = min(wanted, rows - 1);
      if constexpr (has_window) {
        const int line = problem.output_width.divide(row);
        const int image = problem.output_height.divide(line);
        y_[turn] = (line - image * problem.output_height.value) * problem.height.stride -
                   problem.height.before;
        x_[turn] =
            (row - line * problem.output_width.value) * problem.width.stride - problem.width.before;
        starts_[turn] = image * operand.row_stride + y_[turn] * problem.height.input_stride +
                        x_[turn] * problem.width.input_stride;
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
      const int tap = problem_.channels.divide(k);
      const int tap_row = problem_.window_width.divide(tap);
      const int down = tap_row * problem_.height.dilation;
      const int across = (tap - tap_row * problem_.window_width.value) * problem_.width.dilation;
      uint32 in_image = 0;
#pragma unroll
      for (int turn = 0; turn < turns; ++turn) {
        if (uint32(y_[turn] + down) < uint32(problem_.height.input) &&
            uint32(x_[turn] + across) < uint32(problem_.width.input))
          in_image |= 1U << turn;
      }
      return {matrix_ + (k - tap * problem_.channels.value + down * problem_.height.input_stride +
                         across * problem_.width.input_stride),
              in_matrix & in_image};
    } else {
      return {matrix_ + k, in_matrix};
    }
  }

  void start(int stage, const Source& source) const {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      start_copy<copy_bytes, splits_sectors>(
          moved(place_, turn * rows_per_turn) + stage * stage_bytes, source.first + starts_[turn],
          (source.real_turns >> turn & 1) != 0);
    }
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
  const TiledProblem& problem_;
  const Element* matrix_;
  uint32 byte_ = threadIdx.x % threads_per_row * copy_bytes;
  uint32 place_;
  uint32 real_turns_ = 0;
  int starts_[turns];
  int y_[turns];
  int x_[turns];
};
