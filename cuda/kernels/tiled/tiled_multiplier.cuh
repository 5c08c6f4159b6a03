// The part of tiled_product.cuh that multiplies what is in shared memory.
//
// Sums move on as quads: four neighbouring columns of a row. Quad `i` of a slice's thread `t` is
// the tile's quad `i * slice_threads + t`.

/// The sums of one warp's part of the tile.
class WarpSums {
 protected:
  static constexpr int down = warp_rows / 16;
  static constexpr int across = warp_columns / 16;

 public:
  static constexpr int quad_count = 2 * down * across;

  static int row_of(uint32 quad) {
    return first_row(quad) + quad / slice_threads / across * 8 + quad % 32 / 4;
  }

  static int column_of(uint32 quad) {
    const uint32 along = quad / slice_threads % across;
    return first_column(quad) +
           ((along / run_quads * 4 + quad % 4) * run_quads + along % run_quads) * 4;
  }

  SumQuad quad(int index) const {
    const auto* pairs = &sums_[index / across / 2][index % across * 2];
    const int at = index / across % 2 * 2;
    return {pairs[0][at], pairs[0][at + 1], pairs[1][at], pairs[1][at + 1]};
  }

 protected:
  static uint32 first_row(uint32 thread) {
    return thread % slice_threads / 32 / warps_across * warp_rows;
  }

  static uint32 first_column(uint32 thread) {
    return thread % slice_threads / 32 % warps_across * warp_columns;
  }

  /// Where this thread points `load_blocks` for the warp's first rows.
  static uint32 left_place() {
    return swizzled(first_row(threadIdx.x) + threadIdx.x % 16, threadIdx.x % 32 / 16 * 16);
  }

  Sum sums_[down][2 * across][4] = {};
};

// A multiplier is given the shared address of its slice's stages. A thread calls `publish` when its
// copies to a stage have arrived, and `settle` before a stage or the sums are used again.

/// Each warp by itself, through registers.
class WarpMultiplier : public WarpSums {
 public:
  static constexpr bool works_in_background = false;

  explicit WarpMultiplier(uint32 memory) : left_(held(memory + left_place())) {
    const uint32 lane = threadIdx.x % 32;
    const uint32 row = tile_rows + first_column(threadIdx.x) + lane / 16 * 8 + lane % 8;
    right_ = held(memory + swizzled(row, lane / 8 % 2 * 16));
  }

  void publish(int /*stage*/) {}
  void settle() {}

  void accumulate(int stage) {
#pragma unroll
    for (int byte = 0; byte < step_bytes; byte += 32) {
      uint32 left[down][4];
#pragma unroll
      for (int i = 0; i < down; ++i) {
        load_blocks(left[i], moved(left_, 16 * i, byte) + stage * stage_bytes);
        prepare<Element>(left[i]);
      }
#pragma unroll
      for (int j = 0; j < across; ++j) {
        uint32 right[4];
        load_blocks(right, moved(right_, 16 * j, byte) + stage * stage_bytes);
        if constexpr (!is_right_rounded) prepare<Element>(right);
#pragma unroll
        for (int i = 0; i < down; ++i) {
          multiply_add<Element>(sums_[i][2 * j], left[i], right[0], right[1]);
          multiply_add<Element>(sums_[i][2 * j + 1], left[i], right[2], right[3]);
        }
      }
    }
  }

 protected:
  uint32 left_;
  uint32 right_;
};

/// Four warps together, which read the right factor only once between them.
template <class Factors = Element>
class GroupMultiplier : public WarpSums {
  static constexpr bool rounds_left = is_same<Factors, float>;

 public:
  static constexpr bool works_in_background = true;

  explicit GroupMultiplier(uint32 memory)
      : left_(rounds_left ? held(memory + left_place())
                          : describe_rows(memory + first_row(threadIdx.x) / 64 * 64 * step_bytes)),
        right_(describe_rows(memory + tile_rows * step_bytes)) {}

  void publish(int /*stage*/) { publish_to_groups(); }
  void settle() { await_products(sums_[0]); }

  void accumulate(int stage) {
    constexpr int parts = step_bytes / 32;
    uint32 fragments[parts][4];
    if constexpr (rounds_left) {
#pragma unroll
      for (int part = 0; part < parts; ++part) {
        load_blocks(fragments[part], moved(left_, 0, 32 * part) + stage * stage_bytes);
        prepare<Factors>(fragments[part]);
      }
    }
    open_products();
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      const uint32 along = (stage * stage_bytes + 32 * part) / 16;
      if constexpr (rounds_left) {
        start_product<Factors>(sums_[0], fragments[part], right_ + along);
      } else {
        start_product<Factors>(sums_[0], left_ + along, right_ + along);
      }
    }
    close_products();
  }

 private:
  uint32 left_;
  uint32 right_;
};
