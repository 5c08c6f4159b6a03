#include <braid/ir/onnx/operators/common.h>

#include <algorithm>

namespace braid::onnx_import {

Lowering direct(Opcode opcode) {
  return [opcode](const Call& call) -> Items { return {elementwise(opcode, call.inputs())}; };
}

void refuse_input(const Call& call, std::size_t index, std::string_view name) {
  if (call.has_input(index)) fail<UnsupportedError>("its input '{}' is not supported", name);
}

Value checked_lengths(const Call& call, const Value& lengths, std::int64_t steps) {
  const auto fits = [&](std::int64_t length) { return length >= 0 && length <= steps; };
  const std::optional<Array> fixed = call.if_constant(lengths);
  if (fixed && std::ranges::all_of(fixed->to_integers(), fits)) return lengths;
  const Value nearest = clamp(lengths, 0, static_cast<double>(steps));
  return checked(lengths,
                 elementwise(op::logical_not, {elementwise(op::equal, {lengths, nearest})}),
                 fmt::format("a sequence length is not from 0 to {}", steps));
}

Sequence split(const Value& x, std::int64_t axis, const Integers& lengths) {
  Sequence parts;
  std::int64_t start = 0;
  for (const std::int64_t length : lengths) {
    if (length < 0 || length > x.size(axis) - start) break;
    parts.push_back(x.slice(axis, start, start + length));
    start += length;
  }
  BRAID_REQUIRE(parts.size() == lengths.size() && start == x.size(axis),
                "an axis of {} cannot be split into {}", x.size(axis), to_string(lengths));
  return parts;
}

}  // namespace braid::onnx_import
