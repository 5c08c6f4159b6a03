#pragma once

// Needs: T, activate(value), and Bias, Residual and Output (Rows, or Absent).

template <class Addend, int Lanes>
void add_to(Pack<T, Lanes>& sums, const Operands& operands, Index row, Index column) {
  if constexpr (!is_same<Addend, Absent>) {
    const auto values =
        convert_pack<T>(Addend::template load<Lanes>(operands, column, Addend::shift(row)));
#pragma unroll
    for (int i = 0; i < Lanes; ++i) sums.lane[i] = apply_add(sums.lane[i], values.lane[i]);
  }
}

/// Where the sums start: loading the addends first hides their latency behind the product.
template <int Lanes>
Pack<T, Lanes> addends(const Operands& operands, Index row, Index column) {
  Pack<T, Lanes> sums{};
  add_to<Bias>(sums, operands, row, column);
  add_to<Residual>(sums, operands, row, column);
  return sums;
}

template <int Lanes>
void finish(const Operands& operands, Pack<T, Lanes> sums, Index row, Index column) {
#pragma unroll
  for (T& sum : sums.lane) sum = convert<T>(activate(sum));
  Output::store(operands, sums, column, Output::shift(row));
}
