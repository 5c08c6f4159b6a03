#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/training/results.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::training {
namespace {

/// The largest divisor of `number` that is not above its square root.
std::int64_t middle_divisor(std::int64_t number) {
  std::int64_t best = 1;
  for (std::int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) best = divisor;
  }
  return best;
}

}  // namespace

Value reduce_to(Opcode opcode, const Value& x, const Axes& axes, DType dtype) {
  View model = x.view();
  for (const std::int64_t axis : axes) model.shape[axis] = 1;
  Value result = buffer_like({x.builder(), model}, dtype);
  x.builder().call_into(opcode, {x}, {result}, {attr::axes(axes)});
  return result;
}

Value sum(const Value& x, const Axes& axes, DType dtype) {
  // A row is the work of a few threads, so long ones are summed in two rounds.
  constexpr std::int64_t longest_row = 4096;
  if (select_axes(x.view(), axes).size() <= longest_row)
    return reduce_to(op::reduce_sum, x, axes, dtype);
  const std::int64_t axis = *std::ranges::max_element(axes, {}, [&](auto a) { return x.size(a); });
  const std::int64_t length = x.size(axis);
  const std::int64_t pieces = length <= longest_row ? length : middle_divisor(length);
  if (pieces == 1) return reduce_to(op::reduce_sum, x, axes, dtype);

  Shape shape = x.shape();
  shape[axis] = length / pieces;
  shape.insert(shape.begin() + axis, pieces);
  Axes inner = axes;
  for (std::int64_t& each : inner) each += each >= axis ? 1 : 0;
  const Value partial = sum(x.reshape(shape), inner, arithmetic_type(dtype));
  return reduce_to(op::reduce_sum, partial.select(axis + 1, 0), {axis}, dtype);
}

}  // namespace braid::training
