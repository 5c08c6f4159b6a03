#include <braid/ir/array_view.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace braid {

std::byte* address_of(const Array& tensor, const View& view) {
  return view.size() == 0 ? nullptr : tensor.bytes().data() + view.offset * size_of(view.dtype);
}

void copy_elements(const Array& source, const View& from, const Array& target, const View& to) {
  if (from.size() == 0) return;
  std::array views = {from, to};
  coalesce_unordered(views);
  const bool has_runs = std::ranges::all_of(
      views, [](const View& view) { return view.rank() > 0 && view.strides.back() == 1; });
  const std::int64_t outer = views[0].rank() - (has_runs ? 1 : 0);
  const std::int64_t run = has_runs ? views[0].shape.back() : 1;
  const std::size_t width = size_of(source.dtype());
  const std::byte* const read = source.bytes().data();
  std::byte* const written = target.bytes().data();
  for (std::int64_t i = 0, runs = from.size() / run; i < runs; ++i) {
    std::array offsets = {views[0].offset, views[1].offset};
    for (std::int64_t axis = outer, rest = i; axis-- > 0; rest /= views[0].shape[axis]) {
      for (const int k : {0, 1}) offsets[k] += rest % views[k].shape[axis] * views[k].strides[axis];
    }
    std::memcpy(written + offsets[1] * width, read + offsets[0] * width, run * width);
  }
}

Array copy_of(const Array& tensor, const View& view) {
  Array copy(view.type());
  if (is_contiguous(view)) {
    std::copy_n(address_of(tensor, view), copy.bytes().size(), copy.bytes().data());
  } else {
    copy_elements(tensor, view, copy, whole_view(0, copy.type()));
  }
  return copy;
}

}  // namespace braid
