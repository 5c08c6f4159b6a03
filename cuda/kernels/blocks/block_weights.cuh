// The part of block_matmul.cuh that streams the weights through a ring in shared memory, which
// fills while the kernel before still runs. Each warp has its own, and needs no barrier for it.
//
// The kernel can only just issue its instructions as fast as memory delivers. So what a thread adds
// to an address is worked out once, and `held`.
//
// Needs: Codes (Rows: a row has the bytes of a column), stages, are_weights_constant, and for each
// of the scales and the zeros: ScaleRows or ZeroRows, and the rest of BlockValues' parameters.

constexpr int slots = 16 * tiles;
constexpr int block_count = (depth + block_size - 1) / block_size;

/// Those that are not are copied as zeros.
inline bool is_real_column(uint32 pass, uint32 slot) {
  return column_count % pass_columns == 0 || result_column(pass, slot) < column_count;
}

/// The scales or the zero points. A run has `Count` of them in each column, for which `Bytes` are
/// copied, in pieces. If they are not aligned for that (`IsSkewed`), it is the words around them
/// that are copied. With no bytes, all of them are the same.
template <class Source, int Count, int Bytes, int PieceBytes, bool IsSkewed>
class BlockValues {
  using Element = typename Source::Element;
  static constexpr bool is_per_block = !is_same<typename Source::Inner::Stride, Fixed<0>>;
  static constexpr int pieces = Bytes > 0 ? Bytes / PieceBytes : 1;
  static constexpr int turns = (slots * pieces + 31) / 32;

 public:
  static constexpr int stage_bytes = slots * Bytes;

  struct Values : Pack<Element, Count> {
    /// For a position in the run.
    auto at(int position) const {
      const int i = position / block_size % Count;
      if constexpr (is_same<Element, bfloat16> && Count > 1) {
        const uint32 pair = __builtin_bit_cast(Pack<uint32, Count / 2>, *this).elements[i / 2];
        return __uint_as_float(i % 2 == 0 ? pair << 16 : masked(pair, 0xffff0000, 0));
      } else {
        return this->elements[i];
      }
    }
  };

  explicit BlockValues(const Operands& operands) {
#pragma unroll
    for (int turn = 0; turn < turns && Bytes > 0; ++turn) {
      // Spare threads repeat another's copy, which is cheaper than a branch.
      numbers_[turn] = held((32 * turn + threadIdx.x % 32) % (slots * pieces));
      shifts_[turn] = held(shift_of(operands, numbers_[turn] / pieces));
    }
  }

  void load_if_uniform(const Operands& operands) {
    if constexpr (Bytes == 0) uniform_ = *Source::address(operands, 0);
  }

  void request(const Operands& operands, Step step, uint32 memory) const {
#pragma unroll
    for (int turn = 0; turn < turns && Bytes > 0; ++turn) {
      const uint32 number = numbers_[turn];
      const char* const start = address(operands, step, shifts_[turn]);
      const int offset = number % pieces * PieceBytes - skew_of(start);
      const bool is_inside = (!IsSkewed && block_count * block_size % run_depth == 0) ||
                             offset < int(sizeof(Element)) * left_from(step);
      start_copy<PieceBytes, (PieceBytes < 16)>(
          memory + number * PieceBytes, start + offset,
          is_inside && is_real_column(step.pass, number / pieces));
    }
  }

  Values read(const Operands& operands, Step step, uint32 slot, const char* memory) const {
    if constexpr (Bytes == 0) {
      return {uniform_};
    } else if constexpr (!IsSkewed) {
      return *reinterpret_cast<const Values*>(memory + slot * Bytes);
    } else {
      const Element* const first = copied(operands, step, slot, memory);
      Values values;
#pragma unroll
      for (int i = 0; i < Count; ++i)
        values.elements[i] = i < left_from(step) ? first[i] : Element();
      return values;
    }
  }

  /// For a position in the run, which may differ among the threads.
  float read_one(const Operands& operands, Step step, uint32 slot, uint32 position,
                 const char* memory) const {
    if constexpr (Bytes == 0) return convert<float>(uniform_);
    const int i = position / block_size % Count;
    if (IsSkewed && i >= left_from(step)) return 0;
    return convert<float>(copied(operands, step, slot, memory)[i]);
  }

 private:
  static const Element* copied(const Operands& operands, Step step, uint32 slot,
                               const char* memory) {
    return reinterpret_cast<const Element*>(
        memory + slot * Bytes + skew_of(address(operands, step, shift_of(operands, slot))));
  }

  static int first_of(Step step) { return is_per_block ? step.position() / block_size : 0; }
  static int left_from(Step step) { return is_per_block ? block_count - first_of(step) : 1; }
  static int skew_of(const char* start) { return IsSkewed ? uint64(start) % 4 : 0; }

  static Index shift_of(const Operands& operands, uint32 slot) {
    return Source::shift(operands, weight_column(slot));
  }

  static const char* address(const Operands& operands, Step step, Index shift) {
    return reinterpret_cast<const char*>(Source::address(
        operands, first_of(step), shift + Source::shift(operands, step.first_column())));
  }

  uint32 numbers_[turns];  ///< Of this thread's pieces.
  Index shifts_[turns];
  Element uniform_;
};

using Scales = BlockValues<ScaleRows, scale_count, scale_bytes, scale_piece, is_scale_skewed>;
using Zeros = BlockValues<ZeroRows, zero_count, zero_bytes, zero_piece, is_zero_skewed>;

/// A warp's part of the ring.
class WeightRing {
 public:
  /// What a thread has of a step, for columns `lane / 4` and `lane / 4 + 8` of each tile.
  struct Run {
    uint32 words[tiles][lines / 2][4];  ///< Both columns of an even line, then of the next.
    Scales::Values scales[tiles][2];
    float own_scales[tiles][2][2];  ///< In their place with lines across: for two of the lines.
    Zeros::Values zeros[tiles][2];
  };

  /// Starts to fill it.
  WeightRing(const Operands& operands, char* shared) : scales_(operands), zeros_(operands) {
    static_assert(warps * stage_bytes * stages == ring_bytes);
    const uint32 lane = threadIdx.x % 32;
    stage_ = held(uint32(__cvta_generic_to_shared(shared)) + threadIdx.x / 32 * stage_bytes);
    end_ = stage_ + ring_bytes;
    shift_ = held(Codes::shift(operands, weight_column(lane / lines)) +
                  Index(depth_warp() * run_bytes + lane % lines * 16));
    written_ = held(place_of(lane / lines, lane % lines));
    read_ = held(place_of(lane % 16, lane / 16));
    if (!are_weights_constant) await_turn();
#pragma unroll
    for (int i = 0; i < stages; ++i) request(operands);
    scales_.load_if_uniform(operands);
    zeros_.load_if_uniform(operands);
  }

  /// Waits for the next step, and gives its place to a later one at once.
  Run take(const Operands& operands, Step step) {
    const char* const memory = static_cast<const char*>(__cvta_shared_to_generic(stage_));
    await_copy_groups<stages - 1>();
    __syncwarp();
    Run run;
#pragma unroll
    for (int i = 0; i < tiles * lines / 2; ++i) {
      const int tile = i / (lines / 2);
      const int two = i % (lines / 2);
      load_blocks(run.words[tile][two], stage_ + moved(read_, 16 * tile, 2 * two));
    }
#pragma unroll
    for (int i = 0; i < 2 * tiles; ++i) {
      const uint32 slot = 8 * i + threadIdx.x % 32 / 4;
      if constexpr (has_lines_across) {
#pragma unroll
        for (int odd = 0; odd < 2; ++odd) {
          const uint32 line = threadIdx.x % 4 * 2 + odd;
          run.own_scales[i / 2][i % 2][odd] =
              scales_.read_one(operands, step, slot, line * line_depth, memory + scales_start);
        }
      } else {
        run.scales[i / 2][i % 2] = scales_.read(operands, step, slot, memory + scales_start);
      }
      run.zeros[i / 2][i % 2] = zeros_.read(operands, step, slot, memory + zeros_start);
    }
    __syncwarp();
    request(operands);
    return run;
  }

 private:
  static constexpr int scales_start = slots * run_bytes;
  static constexpr int zeros_start = scales_start + Scales::stage_bytes;
  static constexpr int stage_bytes = zeros_start + Zeros::stage_bytes;
  static constexpr int column_lines = block_count * block_size / line_depth;

  /// The same line of eight columns lies in different banks.
  static uint32 place_of(uint32 slot, uint32 line) {
    return slot * run_bytes + (line ^ slot * lines / 8 % lines) * 16;
  }

  /// `place_of` for a further slot and line, if neither carries into the bits of `place`.
  static uint32 moved(uint32 place, uint32 slot, uint32 line) {
    return (place ^ place_of(slot, line) % run_bytes) + slot * run_bytes;
  }

  void request(const Operands& operands) {
    if (next_.pass < pass_count && next_.has_run()) {
      const uint8* const first =
          Codes::address(operands, next_.chunk * depth_warps * run_bytes,
                         shift_ + Codes::shift(operands, next_.first_column()));
      const bool is_inside = column_lines % lines == 0 ||
                             next_.position() / line_depth + threadIdx.x % lines < column_lines;
#pragma unroll
      for (int slot = 0; slot < slots; slot += 32 / lines) {
        start_copy<16, false>(
            stage_ + moved(written_, slot, 0),
            first + Codes::shift(operands, weight_column(slot, 0)),
            is_inside && is_real_column(next_.pass, slot + threadIdx.x % 32 / lines));
      }
      scales_.request(operands, next_, stage_ + scales_start);
      zeros_.request(operands, next_, stage_ + zeros_start);
    }
    close_copy_group();
    next_.advance();
    stage_ += warps * stage_bytes;
    if (stage_ == end_) stage_ -= ring_bytes;
  }

  uint32 stage_;  ///< The shared address at which the next step is taken, or requested.
  uint32 end_;
  Step next_;  ///< To request.
  Index shift_;
  uint32 written_, read_;  ///< This thread's first places in a stage.
  Scales scales_;
  Zeros zeros_;
};
