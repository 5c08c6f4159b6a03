#include <braid/ir/passes/carry_over.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <array>
#include <utility>

namespace braid::passes {

std::optional<View> carry_over(const View& view, const View& whole, const View& partner) {
  if (view.size() == 0) return std::nullopt;
  if (same_elements(view, whole) && is_dense(whole)) {  // The usual case, which needs no search.
    View result = partner;
    for (std::int64_t axis = 0; axis < result.rank(); ++axis) {
      if (result.shape[axis] == 1) result.strides[axis] = 0;
    }
    return result;
  }
  const Axes order = storage_order(whole);
  std::array pair = {select_axes(whole, order), select_axes(partner, order)};
  coalesce(pair);
  const auto& [source, target] = pair;

  // Write the offset and each stride as digits, one for each axis of `source`. The result is a view
  // as long as nothing is left over, and adding them up never carries from one digit to the next.
  View result{target.tensor, target.dtype, view.shape, Strides(view.rank(), 0), target.offset};
  std::int64_t offset = view.offset - source.offset;
  Strides strides = view.strides;
  for (std::int64_t digit = 0; digit < source.rank(); ++digit) {
    const std::int64_t place = source.strides[digit];
    if (place <= 0) return std::nullopt;
    const auto take_digit = [&](std::int64_t& number) {
      return std::exchange(number, number % place) / place;
    };
    std::int64_t lowest = take_digit(offset);
    std::int64_t highest = lowest;
    result.offset += lowest * target.strides[digit];
    for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
      if (view.shape[axis] == 1) continue;
      const std::int64_t step = take_digit(strides[axis]);
      (step < 0 ? lowest : highest) += step * (view.shape[axis] - 1);
      result.strides[axis] += step * target.strides[digit];
    }
    if (lowest < 0 || highest >= source.shape[digit]) return std::nullopt;
  }
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] != 1 && strides[axis] != 0) return std::nullopt;
  }
  return offset == 0 ? std::optional(std::move(result)) : std::nullopt;
}

bool carry_all_over(const View& view, const View& whole, std::vector<View>& views) {
  std::vector<View> carried;
  carried.reserve(views.size());
  for (const View& partner : views) {
    std::optional<View> moved = carry_over(view, whole, partner);
    if (!moved) return false;
    carried.push_back(std::move(*moved));
  }
  views = std::move(carried);
  return true;
}

}  // namespace braid::passes
