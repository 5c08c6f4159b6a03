#include <braid/ir/passes/carry_over.h>
#include <braid/ir/view.h>

namespace braid::passes {

std::optional<View> carry_over(const View& view, const View& whole, const View& partner) {
  if (view.size() == 0) return std::nullopt;
  // In this form, an offset in the first tensor is a row-major position in `target`.
  View target = select_axes(partner, storage_order(whole));
  coalesce({&target, 1});
  const Strides places = row_major_strides(target.shape);

  // Write the offset and each stride as digits, one for each axis of `target`. The result is a view
  // as long as adding them up never carries from one digit to the next.
  View result{target.tensor, target.dtype, view.shape, Strides(view.rank(), 0), target.offset};
  for (std::int64_t digit = 0; digit < target.rank(); ++digit) {
    const auto digit_of = [&](std::int64_t number) {
      return number / places[digit] % target.shape[digit];
    };
    std::int64_t lowest = digit_of(view.offset);
    std::int64_t highest = lowest;
    result.offset += lowest * target.strides[digit];
    for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
      if (view.shape[axis] == 1) continue;
      const std::int64_t step = digit_of(view.strides[axis]);
      (step < 0 ? lowest : highest) += step * (view.shape[axis] - 1);
      result.strides[axis] += step * target.strides[digit];
    }
    if (lowest < 0 || highest >= target.shape[digit]) return std::nullopt;
  }
  return result;
}

bool carry_all_over(const View& view, const View& whole, std::vector<View>& views) {
  std::vector<View> carried;
  for (const View& partner : views) {
    const std::optional<View> moved = carry_over(view, whole, partner);
    if (!moved) return false;
    carried.push_back(*moved);
  }
  views = std::move(carried);
  return true;
}

}  // namespace braid::passes
