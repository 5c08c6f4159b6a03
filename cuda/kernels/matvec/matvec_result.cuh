// How both kernels for few rows finish a result: its addends, activation and gate.
//
// Needs: real_rows, column_count (of the result), group_warps, halves, gate (which half of the
// weights' columns is activated, from 1; or 0), activate(value), and Bias, Residual and Output
// (Rows, or Absent).

/// One element of the result, which may lie past its end.
class Result {
 public:
  /// Starts to load the addends.
  Result(const Operands& operands, int row, Index column)
      : is_real_(row < real_rows(operands) && column < column_count), row_(row), column_(column) {
    if (!is_real_) return;
#pragma unroll
    for (int half = 0; half < halves; ++half) sums_[half] = addend<Bias>(operands, half);
    sums_[0] += addend<Residual>(operands, 0);
  }

  /// `sum_of(warp, half)` is what a warp of the column's group has found.
  template <class SumOf>
  void store(const Operands& operands, SumOf sum_of) {
    if (!is_real_) return;
#pragma unroll
    for (int i = 0; i < halves * group_warps; ++i)
      sums_[i % halves] += sum_of(i / halves, i % halves);
    float value = convert<float>(activate(sums_[gate / 2]));
    if constexpr (gate != 0) value *= sums_[2 - gate];
    Output::set(operands, value, column_, Output::shift(operands, row_));
  }

 private:
  template <class Addend>
  float addend(const Operands& operands, int half) const {
    if constexpr (is_same<Addend, Absent>) {
      return 0;
    } else {
      return Addend::template get<float>(operands, column_ + half * column_count,
                                         Addend::shift(operands, row_));
    }
  }

  bool is_real_;
  int row_;
  Index column_;
  float sums_[halves];
};
