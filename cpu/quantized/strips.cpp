#include <braid/cpu/quantized/strips.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cstring>

namespace braid::cpu {

Strips::Strips(Kernel& kernel, const View& view, std::int64_t run_axes, DType held,
               std::int64_t width)
    : columns_(view.shape[0]),
      width_(width),
      column_bytes_(view.size() > 0 ? view.strides[0] * width_of(view.dtype) : 0) {
  const auto run_start = view.shape.end() - run_axes;
  const std::int64_t per_word = 4 / width_of(held);
  run_words_ = round_up(element_count({run_start, view.shape.end()}), per_word) / per_word;
  words_ =
      std::max<std::int64_t>(element_count({view.shape.begin() + 1, run_start}) * run_words_, 4);
  staged_ = kernel.reserve(bytes(), DType::UInt8);

  View dense = whole_view(0, {held, view.shape});
  std::int64_t stride = run_words_ * per_word;
  for (std::int64_t axis = view.rank() - run_axes - 1; axis > 0; stride *= view.shape[axis--])
    dense.strides[axis] = stride;
  dense.strides[0] = words_ * per_word;
  const auto copy_of = [&](std::int64_t count) {
    return Copy(slice(view, 0, 0, count), slice(dense, 0, 0, count));
  };
  const View one = slice(view, 0, 0, 1);
  const bool is_direct =
      view.dtype == held && is_contiguous(one) && one.size() == words_ * per_word;
  if (!is_direct && columns_ >= width) copy_whole_ = copy_of(width);
  if (columns_ % width != 0) copy_last_ = copy_of(columns_ % width);
}

void Strips::fetch(const std::byte* operand, std::int64_t first, std::byte* to,
                   std::byte* scratch) const {
  Lines lines{column(operand, first), column_bytes_};
  if (const auto& copy = first + width_ <= columns_ ? copy_whole_ : copy_last_) {
    std::memset(scratch + staged_, 0, bytes());
    (*copy)(lines.data, scratch + staged_);
    lines = {scratch + staged_, 4 * words_};
  }
  loops_.transpose(lines, width_, words_, to);
}

}  // namespace braid::cpu
