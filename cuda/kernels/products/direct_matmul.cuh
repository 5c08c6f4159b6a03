// The last resort for products: any type, any strides, a thread for each result.
//
// Needs: row_count (over the whole batch), rows_per_matrix, Left (Rows), Right (Rows: a row is a
// column of one matrix), and what epilogue.cuh does.

#include <braid/cuda/kernels/products/epilogue.cuh>

BRAID_KERNEL direct_matmul(const __grid_constant__ Operands operands) {
  const Index row = thread_index() / Output::size(operands);
  const Index column = thread_index() % Output::size(operands);
  await_turn();
  if (row >= row_count(operands)) return;

  const Index left = Left::shift(operands, row);
  const Index right =
      Right::shift(operands, row / rows_per_matrix(operands) * Output::size(operands) + column);
  Pack<T, 1> sum = addends<1>(operands, row, column);
#pragma unroll 8
  for (Index k = 0; k < Left::size(operands); ++k) {
    sum.elements[0] = apply_add(sum.elements[0], apply_mul(Left::get<T>(operands, k, left),
                                                           Right::get<T>(operands, k, right)));
  }
  finish(operands, sum, row, column);
}
