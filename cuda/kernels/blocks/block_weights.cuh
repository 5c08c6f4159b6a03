// The part of block_matmul.cuh that streams the weights through a ring in shared memory, which
// fills while the kernel before still runs. Each warp has its own, and needs no barrier for it.
//
// Needs: Codes (Rows: a row has the bytes of a column), stages, are_weights_constant, and for each
// of the scales and the zeros: ScaleRows or ZeroRows, and the rest of BlockValues' parameters.

constexpr int slots = 16 * tiles;
constexpr int block_count = (depth + block_size - 1) / block_size;

/// The scales or the zero points. A run has `Count` of them in each column, for which `Bytes` are
/// copied, in pieces. If they are not aligned for that (`IsSkewed`), it is the words around them
/// that are copied. With no bytes, all of them are the same.
template <class Source, int Count, int Bytes, int PieceBytes, bool IsSkewed>
class BlockValues {
  using Element = typename Source::Element;
  static constexpr bool is_per_block = !is_same<typename Source::Inner::Stride, Fixed<0>>;

 public:
  static constexpr int stage_bytes = slots * Bytes;

  struct Values : Pack<Element, Count> {
    /// For a position in the run.
    Element at(int position) const { return this->elements[position / block_size % Count]; }
  };

  void load_if_uniform(const Operands& operands) {
    if constexpr (Bytes == 0) uniform_ = *Source::address(operands, 0);
  }

  void request(const Operands& operands, uint32 pass, uint32 chunk, uint32 memory) const {
    constexpr int pieces = Bytes / PieceBytes;
#pragma unroll
    for (int first = 0; first < slots * pieces; first += 32) {
      const uint32 number = first + threadIdx.x % 32;
      if (first + 32 > slots * pieces && number >= slots * pieces) break;
      const char* const start = address(operands, pass, chunk, number / pieces);
      const int offset = number % pieces * PieceBytes - skew_of(start);
      start_copy<PieceBytes, (PieceBytes < 16)>(memory + number * PieceBytes, start + offset,
                                                offset < int(sizeof(Element)) * left_from(chunk));
    }
  }

  Values read(const Operands& operands, uint32 pass, uint32 chunk, uint32 slot,
              const char* memory) const {
    if constexpr (Bytes == 0) {
      return {uniform_};
    } else if constexpr (!IsSkewed) {
      return *reinterpret_cast<const Values*>(memory + slot * Bytes);
    } else {
      const char* const first =
          memory + slot * Bytes + skew_of(address(operands, pass, chunk, slot));
      Values values;
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        values.elements[i] =
            i < left_from(chunk) ? reinterpret_cast<const Element*>(first)[i] : Element();
      }
      return values;
    }
  }

 private:
  static int first_of(uint32 chunk) {
    return is_per_block ? first_position(chunk) / block_size : 0;
  }
  static int left_from(uint32 chunk) { return is_per_block ? block_count - first_of(chunk) : 1; }
  static int skew_of(const char* start) { return IsSkewed ? uint64(start) % 4 : 0; }

  static const char* address(const Operands& operands, uint32 pass, uint32 chunk, uint32 slot) {
    return reinterpret_cast<const char*>(Source::address(
        operands, first_of(chunk), Source::shift(operands, weight_column(pass, slot))));
  }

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
    Zeros::Values zeros[tiles][2];
  };

  /// Starts to fill it.
  WeightRing(const Operands& operands, char* shared)
      : first_(shared + threadIdx.x / 32 * stages * stage_bytes) {
    static_assert(warps * stages * stage_bytes == ring_bytes);
    if (!are_weights_constant) await_turn();
#pragma unroll
    for (int step = 0; step < stages; ++step) request(operands, step, step);
    scales_.load_if_uniform(operands);
    zeros_.load_if_uniform(operands);
  }

  /// Waits for a step, and gives its place to a later one at once.
  Run take(const Operands& operands, uint32 step) const {
    const uint32 stage = step % stages;
    const char* const memory = first_ + stage * stage_bytes;
    const uint32 lane = threadIdx.x % 32;
    await_copy_groups<stages - 1>();
    __syncwarp();
    Run run;
#pragma unroll
    for (int i = 0; i < tiles * lines / 2; ++i) {
      const int tile = i / (lines / 2);
      const int two = i % (lines / 2);
      load_blocks(run.words[tile][two], __cvta_generic_to_shared(memory) +
                                            place_of(16 * tile + lane % 16, 2 * two + lane / 16));
    }
#pragma unroll
    for (int i = 0; i < 2 * tiles; ++i) {
      const uint32 slot = 8 * i + lane / 4;
      run.scales[i / 2][i % 2] =
          scales_.read(operands, pass_of(step), step % chunks, slot, memory + scales_start);
      run.zeros[i / 2][i % 2] =
          zeros_.read(operands, pass_of(step), step % chunks, slot, memory + zeros_start);
    }
    __syncwarp();
    request(operands, step + stages, stage);
    return run;
  }

 private:
  static constexpr int scales_start = slots * run_bytes;
  static constexpr int zeros_start = scales_start + Scales::stage_bytes;
  static constexpr int stage_bytes = zeros_start + Zeros::stage_bytes;
  static constexpr int column_lines = block_count * block_size / line_depth;

  static uint32 pass_of(uint32 step) { return blockIdx.x + step / chunks * gridDim.x; }

  /// The same line of eight columns lies in different banks.
  static uint32 place_of(uint32 slot, uint32 line) {
    return slot * run_bytes + (line ^ slot * lines / 8 % lines) * 16;
  }

  void request(const Operands& operands, uint32 step, uint32 stage) const {
    const uint32 pass = pass_of(step);
    const uint32 chunk = step % chunks;
    if (pass < pass_count && has_run(chunk)) {
      const uint32 memory = __cvta_generic_to_shared(first_) + stage * stage_bytes;
      const uint32 line = first_position(chunk) / line_depth + threadIdx.x % lines;
#pragma unroll
      for (int first = 0; first < slots; first += 32 / lines) {
        const uint32 slot = first + threadIdx.x % 32 / lines;
        start_copy<16, false>(
            memory + place_of(slot, threadIdx.x % lines),
            Codes::address(operands, 16 * line, Codes::shift(operands, weight_column(pass, slot))),
            column_lines % lines == 0 || line < column_lines);
      }
      if constexpr (scale_bytes > 0) scales_.request(operands, pass, chunk, memory + scales_start);
      if constexpr (zero_bytes > 0) zeros_.request(operands, pass, chunk, memory + zeros_start);
    }
    close_copy_group();
  }

  const char* first_;
  Scales scales_;
  Zeros zeros_;
};
