// What the attention kernels share: the mask, and a softmax that takes its scores a few at a time.
//
// Needs: T (float), scale, softcap, is_causal, masked_to_zero, nan_to_zero, query_count, key_count,
// query_tiles (the blocks for one matrix), and Queries, Keys, Values, Mask and Hidden (or Absent)
// and Output (Rows, each numbered through the whole batch).

#include <braid/cuda/kernels/common/mma.cuh>

using Element = Keys::Element;

constexpr bool is_half = sizeof(Element) == 2;

/// Where that keeps their order, scores stay as the product gives them, and `weight_of` scales.
constexpr bool scales_late = is_same<Mask, Absent> && scale > 0 && softcap == 0;

inline bool is_seen(const Operands& operands, Index query, Index key) {
  return key < key_count(operands) && !(is_causal && key > query);
}

/// What is too small for a normal float is zero, which spares three instructions.
inline float weight_of(float score, float peak) {
  const float base = peak == -infinity<float>() ? 0 : peak;  // Every key so far may be masked.
  float weight;
  asm("ex2.approx.ftz.f32 %0, %1;"
      : "=f"(weight)
      : "f"((score - base) * (1.44269504F * (scales_late ? scale : 1))));
  return weight;
}

/// A weight as it multiplies values. With `nan_to_zero` only the total learns of a NaN, so that in
/// the end a row's sums times zero are NaN just where a value is not finite.
inline float guarded(float weight) { return nan_to_zero ? fmax(weight, 0.F) : weight; }

/// What a row's sums are multiplied by in the end.
inline float share_of(float total) {
  const bool is_zeroed = nan_to_zero ? !(total > 0) : masked_to_zero && total == 0;
  return is_zeroed ? 0 : __fdividef(1, total);
}

/// A row's elements for `Count` keys from `key`, which is a multiple of that. Those past the end
/// hold anything: an aligned piece that starts in a row is safe to read.
template <class Source, int Count>
auto load_run(const Operands& operands, Index row, Index key) {
  if constexpr (is_same<Source, Absent>) {
    return Pack<bool, Count>{};
  } else {
    constexpr int piece = Source::alignment < Count ? Source::alignment : Count;
    using Piece = Pack<typename Source::Element, piece>;
    const Index last = (key_count(operands) - 1) / piece * piece;
    Pack<typename Source::Element, Count> run;
#pragma unroll
    for (int first = 0; first < Count; first += piece) {
      const Piece own = *reinterpret_cast<const Piece*>(
          Source::address(operands, min(key + first, last), Source::shift(operands, row)));
#pragma unroll
      for (int i = 0; i < piece; ++i) run.elements[first + i] = own.elements[i];
    }
    return run;
  }
}

/// The mask for one query and `Count` neighbouring keys. If it is all zeros, it changes nothing.
template <int Count>
struct MaskRun {
  decltype(load_run<Mask, Count>(Operands(), 0, 0)) added;
  decltype(load_run<Hidden, Count>(Operands(), 0, 0)) hidden;

  static MaskRun load(const Operands& operands, Index row, Index key) {
    return {load_run<Mask, Count>(operands, row, key), load_run<Hidden, Count>(operands, row, key)};
  }

  float score(int which, float product) const {
    if constexpr (scales_late) return product;
    const float mask = convert<float>(added.elements[which]);
    const float sum = softcap > 0 ? softcap * squashed(product * (scale / softcap)) + mask
                                  : product * scale + mask;
    return !is_same<Hidden, Absent> && hidden.elements[which] ? mask : sum;
  }

 private:
  /// tanh. Half precision does not notice that small results lose their last digits.
  static float squashed(float x) {
    return is_half ? 1 - __fdividef(2, 1 + __expf(2 * x)) : tanhf(x);
  }
};

/// For a thread's two queries, rows g and g + 8 of a warp's 16.
struct RunningSoftmax {
  float peak[2] = {-infinity<float>(), -infinity<float>()};
  float own_total[2] = {};  ///< Of this thread's keys.
  float shrink[2];

  void raise(int row, float top) {
    shrink[row] = weight_of(peak[row], top);
    peak[row] = top;
    own_total[row] *= shrink[row];
  }

  /// Turns scores into weights.
  template <int Count>
  void admit(float (&scores)[Count][4]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float top = peak[row];
#pragma unroll
      for (const auto& four : scores) top = fmax(top, fmax(four[2 * row], four[2 * row + 1]));
      top = fmax(top, __shfl_xor_sync(~0U, top, 1));
      top = fmax(top, __shfl_xor_sync(~0U, top, 2));
      raise(row, top);
#pragma unroll
      for (int i = 0; i < 2 * Count; ++i) {
        float& score = scores[i / 2][2 * row + i % 2];
        score = weight_of(score, top);
        own_total[row] += score;
        score = guarded(score);
      }
    }
  }

  /// Brings sums over earlier keys to the peak of the last `admit` or `raise`.
  template <int Count>
  void rescale(float (&sums)[Count][4]) const {
#pragma unroll
    for (int i = 0; i < 4 * Count; ++i) sums[i / 4][i % 4] *= guarded(shrink[i % 4 / 2]);
  }

  float total(int row) const {
    const float pair = own_total[row] + __shfl_xor_sync(~0U, own_total[row], 1);
    return pair + __shfl_xor_sync(~0U, pair, 2);
  }
};
