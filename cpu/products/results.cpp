#include <braid/cpu/products/results.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::cpu {
namespace {

bool has_equal_rows(const View& view, std::int64_t row_axes) {
  for (std::int64_t axis = 0; axis < row_axes; ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != 0) return false;
  }
  return true;
}

View first_row(View view, std::int64_t row_axes) {
  std::fill_n(view.shape.begin(), row_axes, 1);
  return view;
}

}  // namespace

View matrix_of(const View& view) { return select_axes(view, {view.rank() - 2, view.rank() - 1}); }

View batch_in_bytes(const View& view) {
  View batch = in_bytes(select_axes(view, all_axes(view.rank() - 2)));
  // Empty matrices lie nowhere, and their operand may be null.
  if (view.size() == 0) std::ranges::fill(batch.strides, 0);
  return batch;
}

Product::Operands band_of(Product::Operands whole, std::int64_t first, std::int64_t rows) {
  whole.rows = std::min(rows, whole.rows - first);
  whole.bias = from_row(whole.bias, first);
  whole.residual = from_row(whole.residual, first);
  whole.c += first * whole.c_stride;
  return whole;
}

Addend::Addend(Kernel& kernel, const View& view, std::int64_t row_axes, DType held)
    : is_one_row_(has_equal_rows(view, row_axes)),
      staged_(kernel, is_one_row_ ? first_row(view, row_axes) : view, row_axes, held) {}

Results::Results(Kernel& kernel, const std::vector<View>& views, std::int64_t row_axes, DType sums)
    : result_(kernel, views.back(), row_axes, sums) {
  if (views.size() > 1) bias_.emplace(kernel, views[0], row_axes, sums);
  if (views.size() > 2) residual_.emplace(kernel, views[1], row_axes, sums);
}

Product::Operands Results::start(const std::byte* b, std::byte* bias, std::byte* residual,
                                 std::byte* result, std::byte* scratch) const {
  const Matrix<std::byte> c = result_.place<std::byte>(result, scratch);
  return {.rows = c.rows,
          .columns = c.columns,
          .b = b,
          .bias = bias_ ? bias_->fetch(bias, scratch) : Lines{},
          .residual = residual_ ? residual_->fetch(residual, scratch) : Lines{},
          .c = c.data,
          .c_stride = result_.row_bytes(),
          .scratch = scratch};
}

}  // namespace braid::cpu
