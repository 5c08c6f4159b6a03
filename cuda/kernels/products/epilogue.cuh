#pragma once

// Needs: T, activate(value), and Bias, Residual and Output (Rows, or Absent).

template <class Addend, int PackSize>
void add_to(Pack<T, PackSize>& sums, const Operands& operands, Index row, Index column) {
  if constexpr (!is_same<Addend, Absent>) {
    const auto values = convert_pack<T>(
        Addend::template load<PackSize>(operands, column, Addend::shift(operands, row)));
#pragma unroll
    for (int i = 0; i < PackSize; ++i)
      sums.elements[i] = apply_add(sums.elements[i], values.elements[i]);
  }
}

/// Where the sums start: loading the addends first hides their latency behind the product.
template <int PackSize>
Pack<T, PackSize> addends(const Operands& operands, Index row, Index column) {
  Pack<T, PackSize> sums{};
  add_to<Bias>(sums, operands, row, column);
  add_to<Residual>(sums, operands, row, column);
  return sums;
}

template <int PackSize>
void finish(const Operands& operands, Pack<T, PackSize> sums, Index row, Index column) {
#pragma unroll
  for (T& sum : sums.elements) sum = convert<T>(activate(sum));
  Output::store(operands, sums, column, Output::shift(operands, row));
}
