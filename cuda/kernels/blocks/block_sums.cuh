// The part of block_matmul.cuh that multiplies, and stores the results.
//
// Needs: span, spare_bytes, halves, gate (which half of the weights' columns is activated, from 1;
// or 0), activate(value), and Bias, Residual and Output (Rows, or Absent).

/// A thread's sums in one pass. Element `i` of a tile is column `lane / 4 + i / 2 * 8` of the
/// weights, and row `lane % 4 * 2 + i % 2`. With lines across, the four threads of a column each
/// have a part of the one row's sum instead.
class Sums {
 public:
  /// The first warp along the depth starts from the addends.
  Sums(const Operands& operands, uint32 pass) {
    if (depth_warp() != 0) return;
    for_each_sum([&](float& sum, uint32 slot, uint32 own_row) {
      if (has_lines_across && own_row > 0) return;
      const Index row = min(first_row() + Index(own_row), real_rows(operands) - 1);
      const Index column = min(result_column(pass, slot), column_count - 1) + first_of_half(slot);
      sum = unit * (addend<Bias>(operands, row, column) + addend<Residual>(operands, row, column));
    });
  }

  /// `rows` is the run's place in the first row of the activations.
  void accumulate(const WeightRing::Run& run, const char* rows) {
    if constexpr (has_lines_across) return accumulate_across(run, rows);
    rows += threadIdx.x % 32 / 4 % row_count * row_bytes + threadIdx.x % 4 * sizeof(Pairs);
#pragma unroll
    for (int line = 0; line < lines; ++line) {
      Pairs weights[tiles][2];
#pragma unroll
      for (int i = 0; i < 2 * tiles; ++i) {
        weights[i / 2][i % 2] = unpack(run.words[i / 2][line / 2][line % 2 * 2 + i % 2],
                                       whole_zero(run.zeros[i / 2][i % 2], line));
      }
#pragma unroll
      for (int i = 0; i < row_tiles * line_blocks; ++i) {
        const int row_tile = i / line_blocks;
        const int block = i % line_blocks;
        Pairs left[parts] = {};
#pragma unroll
        for (int part = 0; part < parts && own_block() == block; ++part) {
          left[part] = *reinterpret_cast<const Pairs*>(
              rows + part * part_bytes + 8 * row_tile * row_bytes + 2 * line * line_depth);
        }
        add_block(run, line * line_depth + block * block_size, weights, left, row_tile);
      }
    }
  }

  /// The whole block must call it. Warps along the depth leave their sums in `spare`, and meet
  /// only after `span` passes, of which this is number `turn`.
  void store(const Operands& operands, uint32 pass, uint32 turn, bool is_last, char* spare) {
    if constexpr (has_lines_across) add_threads();
    if constexpr (depth_warps == 1) {
      for_each_sum([&](float& sum, uint32 slot, uint32 row) {
        if (slot / 8 % halves != 0) return;
        finish(operands, row, result_column(pass, slot),
               [&](int half) { return (&sum)[2 * half]; });
      });
    } else {
      static_assert(sizeof(OfWarps[span]) == spare_bytes);
      OfWarps* const passes = reinterpret_cast<OfWarps*>(spare);
      for_each_sum([&](float sum, uint32 slot, uint32 row) {
        if (row < row_count) passes[turn][depth_warp()][row][column_warp() * slots + slot] = sum;
      });
      if (turn + 1 < span && !is_last) return;
      __syncthreads();
      add_warps(operands, pass - turn * gridDim.x, turn + 1, passes);
      if (!is_last) __syncthreads();
    }
  }

 private:
  /// Its rows are padded, so as not to share banks.
  using OfWarps = float[depth_warps][row_count][pass_columns * halves + (row_count > 2 ? 4 : 0)];

  /// If a line has several blocks, each is multiplied in turn, with zeros from the threads that
  /// hold the others.
  static constexpr int line_blocks = line_depth > block_size ? line_depth / block_size : 1;
  static int own_block() { return threadIdx.x % 4 * line_blocks / 4; }

  /// Floating zero points would be rounded in half precision. Then the middle code stands in for
  /// them, and the difference is applied to the sum of the block's activations.
  static constexpr bool has_whole_zeros = is_same<ZeroRows::Element, uint8>;
  static constexpr uint32 middle = 1 << (bits - 1);

  static uint32 whole_zero(const Zeros::Values& zeros, int line) {
    if constexpr (!has_whole_zeros) return middle;
    uint32 zero = 0;
#pragma unroll
    for (int block = 0; block < line_blocks; ++block) {
      if (own_block() == block)
        zero = convert<uint32>(zeros.at(line * line_depth + block * block_size));
    }
    return zero & code_mask;
  }

  /// The smallest part comes first, because tensor cores truncate as they add.
  static void multiply(float (&sums)[4], const Pairs (&weights)[2], const Pairs (&left)[parts]) {
    const auto& upper = weights[0].elements;
    const auto& lower = weights[1].elements;
#pragma unroll
    for (int at = 0; at < parts * pair_count; at += 2) {
      const int i = at % pair_count;
      const auto& words = left[parts - 1 - at / pair_count].elements;
      multiply_add<Half>(sums, {upper[i], lower[i], upper[i + 1], lower[i + 1]}, words[i],
                         words[i + 1]);
    }
  }

  /// Of the product for a line, only the column of that line counts. One thread in four has it.
  void accumulate_across(const WeightRing::Run& run, const char* row) {
    row += threadIdx.x % (4 * lines) * sizeof(Pairs);
    Pairs left[parts];
#pragma unroll
    for (int part = 0; part < parts; ++part)
      left[part] = *reinterpret_cast<const Pairs*>(row + part * part_bytes);
#pragma unroll
    for (int i = 0; i < lines * tiles; ++i) {
      const int line = i / tiles;
      const int tile = i % tiles;
      Pairs weights[2];
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        weights[side] = unpack(run.words[tile][line / 2][line % 2 * 2 + side],
                               whole_zero(run.zeros[tile][side], line));
      }
      float of_line[4] = {};
      multiply(of_line, weights, left);
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        if (threadIdx.x % 4 != line / 2) continue;
        sums_[tile][0][2 * side] +=
            run.own_scales[tile][side][line % 2] * of_line[2 * side + line % 2];
      }
    }
  }

  /// With lines across, leaves each column's sum in the first of its threads.
  void add_threads() {
    for_each_sum([](float& sum, uint32 /*slot*/, uint32 /*row*/) {
#pragma unroll
      for (int distance = 1; distance < lines / 2; distance *= 2)
        sum += __shfl_xor_sync(~0U, sum, distance);
    });
  }

  void add_block(const WeightRing::Run& run, int position, const Pairs (&weights)[tiles][2],
                 const Pairs (&left)[parts], int row_tile) {
    float of_rows[4] = {};
    if constexpr (!has_whole_zeros) {
      Pairs all_ones[2];
#pragma unroll
      for (int i = 0; i < 2 * pair_count; ++i) all_ones[i % 2].elements[i / 2] = ones;
      multiply(of_rows, all_ones, left);
    }
#pragma unroll
    for (int tile = 0; tile < tiles; ++tile) {
      float of_block[4] = {};
      multiply(of_block, weights[tile], left);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (!has_whole_zeros)
          of_block[i] +=
              unit * (middle - convert<float>(run.zeros[tile][i / 2].at(position))) * of_rows[i];
        sums_[tile][row_tile][i] +=
            convert<float>(run.scales[tile][i / 2].at(position)) * of_block[i];
      }
    }
  }

  /// Calls `visit(sum, slot, row)`.
  template <class Visit>
  void for_each_sum(Visit visit) {
#pragma unroll
    for (int at = 0; at < tiles * row_tiles * 4; ++at) {
      const int tile = at / 4 / row_tiles;
      const int row_tile = at / 4 % row_tiles;
      const int i = at % 4;
      if (i % 2 >= row_count) continue;
      visit(sums_[tile][row_tile][i], 16 * tile + 8 * (i / 2) + threadIdx.x % 32 / 4,
            8 * row_tile + threadIdx.x % 4 * 2 + i % 2);
    }
  }

  static Index first_row() { return is_resident ? 0 : Index(blockIdx.y) * row_count; }

  template <class Addend>
  static float addend(const Operands& operands, Index row, Index column) {
    if constexpr (is_same<Addend, Absent>) {
      return 0;
    } else {
      return Addend::template get<float>(operands, column, Addend::shift(operands, row));
    }
  }

  static void add_warps(const Operands& operands, uint32 first_pass, uint32 count,
                        const OfWarps* passes) {
#pragma unroll 1
    for (uint32 i = threadIdx.x; i < count * row_count * pass_columns; i += block_threads) {
      const uint32 turn = i / pass_columns / row_count;
      const uint32 row = i / pass_columns % row_count;
      const uint32 column = i % pass_columns;
      finish(operands, row, Index(first_pass + turn * gridDim.x) * pass_columns + column,
             [&](int half) {
               float sum = 0;
#pragma unroll
               for (int warp = 0; warp < depth_warps; ++warp)
                 sum += passes[turn][warp][row][(column / 8 * halves + half) * 8 + column % 8];
               return sum;
             });
    }
  }

  template <class SumOf>
  static void finish(const Operands& operands, uint32 own_row, Index column, SumOf sum_of) {
    const Index row = first_row() + own_row;
    if (own_row >= row_count || row >= real_rows(operands) || column >= column_count) return;
    float value = convert<float>(activate(sum_of(gate / 2) / unit));
    if constexpr (gate != 0) value *= sum_of(2 - gate) / unit;
    Output::set(operands, value, column, Output::shift(operands, row));
  }

  float sums_[tiles][row_tiles][4] = {};
};
