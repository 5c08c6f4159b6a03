#include <braid/cpu/kernels/staged.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::cpu {

Staged::Staged(Kernel& kernel, const View& view, std::int64_t row_axes, DType held, Order order)
    : held_(held),
      rows_(element_count({view.shape.begin(), view.shape.begin() + row_axes})),
      columns_(element_count({view.shape.begin() + row_axes, view.shape.end()})) {
  const std::optional<View> flat = reshape(view, {rows_, columns_});
  const std::optional<BlasMatrix> own = flat ? as_blas_matrix(*flat) : std::nullopt;
  if (own && view.dtype == held && (own->row_major || order == Order::Either)) {
    layout_ = *own;
    return;
  }
  layout_ = {true, std::max<std::int64_t>(columns_, 1)};
  scratch_offset_ = kernel.reserve(view.size(), held);
  const View dense = whole_view(0, {held, view.shape});
  load_.emplace(view, dense);
  store_.emplace(dense, view);
}

Staged Staged::pixels(Kernel& kernel, const View& view, DType held) {
  return {kernel, select_axes(view, channels_last_order(view.rank())), view.rank() - 1, held};
}

View Staged::view() const { return {0, held_, {rows_, columns_}, {row_stride(), column_stride()}}; }

}  // namespace braid::cpu
