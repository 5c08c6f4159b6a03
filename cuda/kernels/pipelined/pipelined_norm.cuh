// The part of pipelined_product.cuh that normalises the left factor's rows, for a normed_matmul.
//
// A row's mean and variance are known only at its end. But the columns of the weights add up to
// zero, so the rows can be multiplied as they are, and the sums divided by the deviation
// afterwards. A warp group of its own finds that meanwhile.
//
// Both the sums and the variance cancel if a row's mean is far from zero. So a row whose mean is
// over two deviations is read again, and a *pivot* near the mean is subtracted first.

using Piece = Pack<uint32, 4>;

inline Piece load_row_piece(const Operands& operands, const PipelinedProblem& problem, int row,
                            int column) {
  return at<Piece>(operands, left_slot, min(row, problem.rows - 1) * problem.left_stride + column);
}

/// The assembler leaves it where it stands.
inline Piece load_in_order(uint32 shared_address) {
  Piece piece;
  uint32* const words = piece.elements;
  asm volatile("ld.volatile.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address)
               : "memory");
  return piece;
}

/// Of the elements that a thread has seen. Each has two chains of additions, which overlap.
struct Moments {
  void add(const Piece& piece, float pivot = 0) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float value = from_halves<Element>(piece.elements[i / 2]).elements[i % 2] - pivot;
      sums[i % 2] += value;
      squares[i % 2] = fmaf(value, value, squares[i % 2]);
    }
  }

  float sums[2] = {}, squares[2] = {};
};

/// Two threads share a row, and have one row in each 64.
class Normalizer {
 public:
  Normalizer(const Operands& operands, const PipelinedProblem& problem, const Place& place)
      : operands_(operands),
        problem_(problem),
        first_row_(place.first_row + own_row()),
        column_(16 * place.column_tile + threadIdx.x % 2 * 8) {}

  void run(Shared& shared) {
    if (!problem_.reads_early) await_turn();
    load_affine();
    if (problem_.reads_early) await_turn();
    load_kept();

    Moments moments[rows];
    read_ring(shared, moments);
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      norms_[row] = norm_of(row, moments[row]);
      shared.norms[64 * row + own_row()] = {norms_[row].pivot, norms_[row].scale};
    }
    arrive_as_reader();
    store_kept();
  }

 private:
  static constexpr int rows = tile_rows / 64;

  /// An element x becomes (x - pivot - rest) scale.
  struct Norm {
    float pivot, rest, scale;
  };

  static uint32 own_row() { return threadIdx.x % 128 / 2; }

  /// Each piece is added only when its registers are wanted again, which hides its load.
  void read_ring(Shared& shared, Moments (&moments)[rows]) const {
    const uint32 memory = held<uint32>(__cvta_generic_to_shared(shared.ring) +
                                       swizzled(own_row(), threadIdx.x % 2 * 64));
    Piece pieces[4] = {};
#pragma unroll 1
    for (Turn turn; turn.step < problem_.steps; turn.advance()) {
      shared.full[turn.stage].await(turn.round);
#pragma unroll
      for (int i = 0; i < 4 * rows; ++i) {
        moments[(i / 4 + rows - 1) % rows].add(pieces[i % 4]);
        pieces[i % 4] =
            load_in_order((memory ^ i % 4 * 16) + turn.stage * stage_bytes + i / 4 * 64 * 128);
      }
      __syncwarp();
      release(shared, turn.stage);
    }
#pragma unroll
    for (const Piece& piece : pieces) moments[rows - 1].add(piece);
  }

  Norm norm_of(int row, const Moments& moments) const {
    const float share = __frcp_rn(problem_.depth);
    const auto mean_of = [&](const float(&own)[2]) {
      return (own[0] + own[1] + __shfl_xor_sync(~0U, own[0] + own[1], 1)) * share;
    };
    float pivot = 0;
    float mean = mean_of(moments.sums);
    float variance = mean_of(moments.squares) - mean * mean;
    const bool is_far = isfinite(mean) && (mean * mean > 4 * variance || !isfinite(variance));
    if (__any_sync(~0U, is_far)) {
      // As an element, it leaves nothing of a row whose elements are all the same.
      pivot = is_far ? convert<float>(convert<Element>(mean)) : 0;
      Moments again;
#pragma unroll 2
      for (int column = threadIdx.x % 2 * 8; column < problem_.depth; column += 16)
        again.add(load_row_piece(operands_, problem_, first_row_ + 64 * row, column), pivot);
      mean = mean_of(again.sums);
      variance = quick_maximum(mean_of(again.squares) - mean * mean, 0.F);
    }
    return {pivot, mean, rsqrtf(variance + problem_.epsilon)};
  }

  // What `store_kept` needs for its next piece.

  void load_affine() {
    if (!keeps_normed || column_ >= problem_.depth) return;
    scale_ = at<Pack<float, 8>, float>(operands_, scale_slot, column_);
    shift_ = at<Pack<float, 8>, float>(operands_, shift_slot, column_);
  }

  void load_kept() {
    if (!keeps_normed || column_ >= problem_.depth) return;
#pragma unroll
    for (int row = 0; row < rows; ++row)
      kept_[row] = load_row_piece(operands_, problem_, first_row_ + 64 * row, column_);
  }

  /// All blocks that share a row take turns at its pieces.
  void store_kept() {
#pragma unroll 1
    while (keeps_normed && column_ < problem_.depth) {
#pragma unroll
      for (int row = 0; row < rows; ++row) store_row(row);
      column_ += 16 * problem_.column_tiles;
      load_affine();
      load_kept();
    }
  }

  void store_row(int row) const {
    const auto [pivot, rest, scale] = norms_[row];
    Piece piece;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Pack<float, 2> pair = from_halves<Element>(kept_[row].elements[i]);
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const float normed = (pair.elements[j] - pivot - rest) * scale;
        pair.elements[j] = fmaf(normed, scale_.elements[2 * i + j], shift_.elements[2 * i + j]);
      }
      piece.elements[i] = to_halves<Element>(pair.elements[0], pair.elements[1]);
    }
    const int place = first_row_ + 64 * row;
    if (place < problem_.rows)
      at<Piece>(operands_, normed_slot, place * problem_.normed_stride + column_) = piece;
  }

  const Operands& operands_;
  const PipelinedProblem& problem_;
  int first_row_;
  int column_;  ///< Of the next piece to keep.
  Norm norms_[rows];
  Pack<float, 8> scale_, shift_;
  Piece kept_[rows];
};

/// The sums of a warp's rows, less their pivots, straight from memory. The order of terms is free,
/// so a thread takes eight that are adjacent.
inline void multiply_again(Sums& sums, RowNorm (&norms)[2], const Operands& operands,
                           const PipelinedProblem& problem, const Place& place) {
  // Only a large pivot can make a difference overflow, and only tiny values lose by halving.
  const auto factor = [&](int row) { return fabsf(norms[row].pivot) < 8 ? 1 : 0.5F; };
  memset(sums, 0, sizeof(Sums));
#pragma unroll 1
  for (int first = 0; first < problem.depth; first += 32) {
    const int term = first + threadIdx.x % 4 * 8;
    const int real_term = min(term, problem.depth - 8);
    uint32 left[2][4];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const Piece piece = load_row_piece(operands, problem, place.row(row), real_term);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto pair = from_halves<Element>(piece.elements[i]);
        const auto shifted = [&](int j) {
          return (pair.elements[j] - norms[row].pivot) * factor(row);
        };
        left[i / 2][i % 2 * 2 + row] =
            term == real_term ? to_halves<Element>(shifted(0), shifted(1)) : 0;
      }
    }
#pragma unroll
    for (int eight = 0; eight < panels * panel_columns / 8; ++eight) {
      const int column = place.column_tile * tile_columns + 8 * eight + threadIdx.x % 32 / 4;
      const Piece right =
          at<Piece>(operands, right_slot,
                    min(column, problem.columns - 1) * problem.right_stride + real_term);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        multiply_add<Element>(sums[eight / (panel_columns / 8)][eight % (panel_columns / 8)],
                              left[i], right.elements[2 * i], right.elements[2 * i + 1]);
      }
    }
  }
#pragma unroll
  for (int row = 0; row < 2; ++row) norms[row].scale /= factor(row);
}

/// What the sums of a thread's two rows are multiplied by, once the Normalizer has arrived.
inline Pack<float, 2> settle_norm(Sums& sums, const Operands& operands,
                                  const PipelinedProblem& problem, const Place& place,
                                  const Shared& shared) {
  if constexpr (!has_norm) return {1, 1};
  RowNorm norms[2] = {shared.norms[place.row(0) - place.first_row],
                      shared.norms[place.row(1) - place.first_row]};
  if (__any_sync(~0U, norms[0].pivot != 0 || norms[1].pivot != 0))
    multiply_again(sums, norms, operands, problem, place);
  return {norms[0].scale, norms[1].scale};
}
