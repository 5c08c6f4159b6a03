#include <braid/ir/operators/attention.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/passes/tidy_masks.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace braid::passes {
namespace {

constexpr std::int64_t multiple = 8;

bool is_all_zeros(const Rewrite& rewrite, const View& constant) {
  const Array& values = rewrite.tensor(constant.tensor).value;
  const auto is_zero = [](double value) { return value == 0; };
  // Most masks fail on their bytes, and need not be converted. A zero may have its sign set.
  const auto may_be_zero = [](std::byte byte) { return (byte & std::byte{0x7f}) == std::byte{0}; };
  return std::ranges::all_of(values.bytes(), may_be_zero) &&
         std::ranges::all_of(values.to_doubles(), is_zero);
}

View insert_padded(Rewrite& rewrite, InstructionId id, const View& mask) {
  View distinct = mask;
  for (std::int64_t axis = 0; axis < mask.rank(); ++axis) {
    if (mask.strides[axis] == 0) distinct.shape[axis] = 1;
  }
  const std::int64_t keys = mask.shape.back();
  Shape after(mask.rank(), 0);
  after.back() = (multiple - keys % multiple) % multiple;
  const View zero = rewrite.add_constant(Array({mask.dtype, {}}));
  const View padded =
      rewrite.compute_before(id, op::pad, {distinct, zero}, mask.dtype,
                             {attr::before(Shape(mask.rank(), 0)), attr::after(after)});
  return broadcast(slice(padded, mask.rank() - 1, 0, keys), mask.shape);
}

}  // namespace

Program tidy_masks(Program program) {
  if (!contains(program, op::attention)) return program;
  Rewrite rewrite(std::move(program));
  std::vector<std::pair<View, View>> known;  // Layers share their mask.
  for (const InstructionId id : rewrite.ids()) {
    if (rewrite[id].opcode != op::attention || rewrite[id].inputs.size() <= mask_input) continue;
    Instruction attention = rewrite[id];
    View& mask = attention.inputs[mask_input];
    if (!rewrite.is_constant(mask) || mask.size() == 0) continue;
    if (attention.inputs.size() == mask_input + 1 && is_all_zeros(rewrite, mask)) {
      attention.inputs.pop_back();
    } else if (mask.strides.back() != 0 && mask.strides.end()[-2] % multiple != 0) {
      auto found = std::ranges::find(known, mask, &std::pair<View, View>::first);
      if (found == known.end())
        found = known.emplace(found, mask, insert_padded(rewrite, id, mask));
      mask = found->second;
    }
    rewrite.replace(id, std::move(attention));
  }
  return rewrite.finish();
}

}  // namespace braid::passes
