// The part of pipelined_product.cuh that normalises the left factor's rows, for a normed_matmul.
//
// A row's mean and variance are known only at its end. But the columns of the weights add up to
// zero, so any *pivot* may be subtracted in place of the mean, and the sums can be divided by the
// deviation afterwards. Four threads each take the mean of 16 of the first 64 elements, which is at
// most eight deviations from the whole mean. So neither the sums nor the variance lose many digits
// by cancelling. The pivot is their median. Their mean would follow a huge element, such as
// transformers have, and subtracting it would round all the other elements away.

/// A warp's 16 rows of a stage, as the tensor cores take them.
struct Fragments {
  uint32 words[4][4];
};

/// a * b + c, for pairs.
inline uint32 fma_halves(uint32 a, uint32 b, uint32 c) {
  if constexpr (is_same<Element, float16>)
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  if constexpr (is_same<Element, bfloat16>)
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

/// Over the four threads that share a row.
inline float sum_of_row(float own) {
  own += __shfl_xor_sync(~0U, own, 1);
  return own + __shfl_xor_sync(~0U, own, 2);
}

/// A median of the numbers of those four threads: the one nearest to zero, between the middle two.
inline float median_of_row(float own) {
  const float partner = __shfl_xor_sync(~0U, own, 1);
  const float low = fminf(own, partner), high = fmaxf(own, partner);
  const float one = fmaxf(low, __shfl_xor_sync(~0U, low, 2));
  const float other = fminf(high, __shfl_xor_sync(~0U, high, 2));
  return fminf(fmaxf(fminf(one, other), 0.F), fmaxf(one, other));
}

/// What the sums of a thread's two rows are multiplied by.
struct RowScales {
  float of[2];
};

/// For a thread's two rows. Without `has_norm` it does nothing.
class RowNorm {
 public:
  RowNorm(const Operands& operands, const PipelinedProblem& problem, const Place& place)
      : operands_(operands),
        problem_(problem),
        place_(place),
        column_(32 * (place.column_tile * slices + Place::slice()) + threadIdx.x % 4 * 8) {}

  // What `store_kept` needs for its next piece.

  void load_affine() {
    if (!keeps_normed || column_ >= problem_.depth) return;
    scale_ = at<Pack<float, 8>, float>(operands_, scale_slot, column_);
    shift_ = at<Pack<float, 8>, float>(operands_, shift_slot, column_);
  }

  void load_kept() {
    if (!keeps_normed || column_ >= problem_.depth) return;
    kept_[0] = load_piece(0, column_);
    kept_[1] = load_piece(1, column_);
  }

  void choose_pivots() {
    if constexpr (has_norm) {
      Piece pieces[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) pieces[i] = load_piece(i / 2, i % 2 * 32 + threadIdx.x % 4 * 8);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const auto pair = from_halves<Element>(pieces[2 * row + i / 4].elements[i % 4]);
          sum += (pair.elements[0] + pair.elements[1]) / 16;
        }
        const float pivot = median_of_row(sum);
        // Only a large pivot can make a difference overflow, and only tiny values lose by halving.
        const float factor = fabsf(pivot) < 8 ? 1 : 0.5F;
        factors_[row] = to_halves<Element>(factor, factor);
        shifts_[row] = to_halves<Element>(-pivot * factor, -pivot * factor);
      }
    }
  }

  /// The rows of `step`, less their pivots.
  Fragments shifted_rows(uint32 stage, uint32 step) const {
    Fragments rows;
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      load_blocks(rows.words[part], stage + swizzled(Place::thread() / 32 * 16 + threadIdx.x % 16,
                                                     32 * part + threadIdx.x % 32 / 16 * 16));
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const bool is_real = step * step_depth + i / 4 * 16 < problem_.depth;
      uint32& word = rows.words[i / 4][i % 4];
      word = fma_halves(word, factors_[i % 2], is_real ? shifts_[i % 2] : 0);
    }
    return rows;
  }

  void add_to_moments(const Fragments& rows) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      for (const float value : from_halves<Element>(rows.words[i / 4][i % 4]).elements) {
        moments.elements[i % 2] += value;
        moments.elements[2 + i % 2] = fmaf(value, value, moments.elements[2 + i % 2]);
      }
    }
  }

  RowScales finish() {
    if constexpr (!has_norm) return {1, 1};
    const float share = __frcp_rn(problem_.depth);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float factor = from_halves<Element>(factors_[row]).elements[0];
      means_[row] = sum_of_row(moments.elements[row]) * share;
      const float squares = sum_of_row(moments.elements[2 + row]) * share;
      const float variance = quick_maximum(squares - means_[row] * means_[row], 0.F);
      scales_.of[row] = rsqrtf(variance + problem_.epsilon * factor * factor);
    }
    return scales_;
  }

  /// All that share a row take turns at its pieces.
  void store_kept() {
#pragma unroll 1
    while (keeps_normed && column_ < problem_.depth) {
#pragma unroll
      for (int row = 0; row < 2; ++row) store_row(row);
      column_ += 32 * slices * problem_.column_tiles;
      load_affine();
      load_kept();
    }
  }

  Quad moments = {};  ///< This thread's sums of each row, and then of their squares.

 private:
  using Piece = Pack<uint32, 4>;

  Piece load_piece(int row, int column) const {
    const int start = min(place_.row(row), problem_.rows - 1) * problem_.left_stride;
    return at<Piece>(operands_, left_slot, start + column);
  }

  void store_row(int row) const {
    const float factor = from_halves<Element>(factors_[row]).elements[0];
    const float shift = from_halves<Element>(shifts_[row]).elements[0];
    Piece piece;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Pack<float, 2> pair = from_halves<Element>(kept_[row].elements[i]);
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const float normed =
            (fmaf(pair.elements[j], factor, shift) - means_[row]) * scales_.of[row];
        pair.elements[j] = fmaf(normed, scale_.elements[2 * i + j], shift_.elements[2 * i + j]);
      }
      piece.elements[i] = to_halves<Element>(pair.elements[0], pair.elements[1]);
    }
    if (place_.row(row) < problem_.rows)
      at<Piece>(operands_, normed_slot, place_.row(row) * problem_.normed_stride + column_) = piece;
  }

  const Operands& operands_;
  const PipelinedProblem& problem_;
  const Place& place_;
  int column_;                               ///< Of the next piece to keep.
  uint32 factors_[2] = {}, shifts_[2] = {};  ///< Pairs: an element x becomes x factor + shift.
  float means_[2];
  RowScales scales_;
  Pack<float, 8> scale_, shift_;
  Piece kept_[2];
};
