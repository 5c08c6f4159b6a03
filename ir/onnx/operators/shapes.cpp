// Operators that rearrange elements. All but Concat are views, or a view and one copy.

#include <braid/ir/onnx/operators/common.h>

#include <algorithm>

namespace braid::onnx_import {
namespace {

Items lower_identity(const Call& call) {
  BRAID_REQUIRE(call.has_input(0), "input 0 is missing");
  return call.items();
}

Items lower_reshape(const Call& call) {
  const Value& x = call.input(0);
  Shape shape = call.known_integers(1);
  if (!call.flag("allowzero")) {
    for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 0) shape[axis] = x.size(axis);
    }
  }
  return {x.reshape(shape)};
}

Items lower_flatten(const Call& call) {
  const Value& x = call.input(0);
  std::int64_t axis = call.integer("axis", 1);
  if (axis != x.rank()) axis = normalize_axis(axis, x.rank());
  return {
      x.reshape({element_count(part(x.shape(), 0, axis)), element_count(part(x.shape(), axis))})};
}

Items lower_squeeze(const Call& call) {
  const Value& x = call.input(0);
  Axes axes = normalize_axes(call.list("axes", 1).value_or(Axes{}), x.rank());
  if (axes.empty()) {
    axes = all_axes(x.rank());
    std::erase_if(axes, [&](std::int64_t axis) { return x.size(axis) != 1; });
  }
  for (const std::int64_t axis : axes) {
    BRAID_REQUIRE(x.size(axis) == 1, "axis {} of {} is not of size 1", axis, to_string(x.shape()));
  }
  return {Value(call.builder(), select_axes(x.view(), other_axes(axes, x.rank())))};
}

Items lower_unsqueeze(const Call& call) {
  Value x = call.input(0);
  const std::optional<Axes> axes = call.list("axes", 1);
  BRAID_REQUIRE(axes, "the axes are missing");
  for (const std::int64_t axis : normalize_axes(*axes, x.rank() + std::ssize(*axes))) {
    x = x.unsqueeze(axis);
  }
  return {x};
}

Items lower_transpose(const Call& call) {
  Axes reversed = all_axes(call.input(0).rank());
  std::ranges::reverse(reversed);
  return {call.input(0).permute(call.get("perm", reversed))};
}

Items lower_expand(const Call& call) {
  const Value& x = call.input(0);
  return {x.broadcast_to(broadcast_shapes(x.shape(), call.known_integers(1)))};
}

Items lower_tile(const Call& call) { return {tile(call.input(0), call.known_integers(1))}; }

/// A slice whose two bounds both vary. Only its lengths are sizes, so it is a gather.
Value moving_slice(const Call& call) {
  Builder& builder = call.builder();
  Value x = call.input(0);
  const std::int64_t count = call.input(1).view().size();
  const Axes axes = call.list("axes", 3).value_or(all_axes(count));
  const Integers steps = call.has_input(4) ? call.known_integers(4) : Integers(count, 1);
  BRAID_REQUIRE(call.input(2).view().size() == count && std::ssize(axes) == count &&
                    std::ssize(steps) == count,
                "the starts, ends, axes and steps must have one length");
  BRAID_REQUIRE(std::ranges::count(steps, 0) == 0, "a step cannot be 0");
  static_cast<void>(normalize_axes(axes, x.rank()));

  const auto number = [&](std::int64_t value) { return integer_list(builder, {value}); };
  const auto bound = [&](std::size_t input, std::int64_t i, std::int64_t low, std::int64_t high) {
    const Value given = cast(call.input(input).reshape({count}).slice(0, i, i + 1), DType::Int64);
    const Value from_start =
        where(elementwise(op::less, {given, number(0)}), given + number(x.size(axes[i])), given);
    return elementwise(op::minimum,
                       {elementwise(op::maximum, {from_start, number(low)}), number(high)});
  };
  std::vector<Value> starts, lengths;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t size = x.size(axes[i]);
    const std::int64_t back = steps[i] < 0 ? 1 : 0;
    const std::int64_t stride = std::abs(std::clamp(steps[i], -size - 1, size + 1));
    starts.push_back(bound(1, i, 0, size - back));
    const Value end = bound(2, i, -back, size - back);
    const Value span = back == 1 ? starts.back() - end : end - starts.back();
    lengths.push_back((elementwise(op::maximum, {span, number(0)}) + number(stride - 1)) /
                      number(stride));
  }
  const Integers known = call.known(concat(lengths, 0)).to_integers();
  for (std::int64_t i = 0; i < count; ++i)
    x = take(x, starts[i] + iota(builder, known[i]) * number(steps[i]), axes[i]);
  return x;
}

Items lower_slice(const Call& call) {
  KnownValues& known = call.scope().known();
  const auto varies = [&](std::size_t input) {
    return call.has_input(input) && !known.is_constant(call.input(input));
  };
  if (known.pinning() != Pinning::Any && varies(1) && varies(2)) return {moving_slice(call)};
  Value x = call.input(0);
  const std::optional<Integers> starts = call.list("starts", 1);
  const std::optional<Integers> ends = call.list("ends", 2);
  BRAID_REQUIRE(starts && ends, "the starts or the ends are missing");
  const std::size_t count = starts->size();
  const Axes axes = call.list("axes", 3).value_or(all_axes(std::ssize(*starts)));
  const Integers steps = call.has_input(4) ? call.known_integers(4) : Integers(count, 1);
  BRAID_REQUIRE(ends->size() == count && axes.size() == count && steps.size() == count,
                "the starts, ends, axes and steps must have one length");
  static_cast<void>(normalize_axes(axes, x.rank()));
  for (std::size_t i = 0; i < count; ++i) {
    // Unlike Python, ONNX clamps a start before the axis to its first element in both directions.
    const std::int64_t start = std::max((*starts)[i], -x.size(axes[i]));
    x = x.slice(axes[i], start, (*ends)[i], steps[i]);
  }
  return {x};
}

Items lower_split(const Call& call) {
  const Value& x = call.input(0);
  const std::int64_t axis = call.integer("axis", 0);
  const auto count = static_cast<std::int64_t>(call.output_count());
  Integers lengths = call.list("split", 1).value_or(Integers{});
  BRAID_REQUIRE(count > 0 && call.integer("num_outputs", count) == count &&
                    (lengths.empty() || std::ssize(lengths) == count),
                "the parts do not match its {} outputs", count);
  if (lengths.empty()) {
    const std::int64_t size = x.size(axis);
    const std::int64_t length = (size + count - 1) / count;
    BRAID_REQUIRE(call.opset() >= 18 || size % count == 0,
                  "an axis of {} cannot be split into {} equal parts", size, count);
    for (std::int64_t i = 0; i < count; ++i) {
      lengths.push_back(std::clamp<std::int64_t>(size - i * length, 0, length));
    }
  }
  const Sequence parts = split(x, axis, lengths);
  return {parts.begin(), parts.end()};
}

/// An export with open sizes puts a shape together like this for each reshape. Doing it now leaves
/// no instruction to check, evaluate and remove.
std::optional<Value> join_sizes(const Call& call, const std::vector<Value>& parts) {
  constexpr std::int64_t longest = 8;
  Integers all;
  bool varies = false;
  for (const Value& list : parts) {
    const Tensor& tensor = call.builder().program().tensors[list.view().tensor];
    if (tensor.role != Role::Constant || list.dtype() != DType::Int64 || list.rank() != 1 ||
        list.size(0) > longest)
      return std::nullopt;
    const std::optional<Array> known = call.if_constant(list);
    if (!known) return std::nullopt;
    std::ranges::copy(known->elements<std::int64_t>(), std::back_inserter(all));
    varies = varies || tensor.varies_with_sizes;
  }
  if (!varies) return std::nullopt;
  return call.builder().size_constant(Array::from_integers({DType::Int64, {std::ssize(all)}}, all));
}

Items lower_concat(const Call& call) {
  std::vector<Value> parts = call.inputs();
  const auto axis = call.get<std::int64_t>("axis");
  // PyTorch lets a tensor of shape [0] join anything, and its exports keep such operands.
  const auto is_placeholder = [](const Value& value) { return value.shape() == Shape{0}; };
  if (std::ranges::all_of(parts, is_placeholder)) return {parts[0]};
  std::erase_if(parts, is_placeholder);
  static_cast<void>(normalize_axis(axis, parts[0].rank()));
  if (const std::optional<Value> sizes = join_sizes(call, parts)) return {*sizes};
  if (parts.size() == 2 && parts[1].rank() == parts[0].rank()) {  // A cache that is still empty.
    if (parts[0].view().type() == parts[1].slice(axis, 0, 0).view().type()) return {parts[1]};
  }
  return {parts.size() == 1 ? parts[0] : concat(parts, axis)};
}

std::int64_t block_size(const Call& call) {
  require_rank(call.input(0), 4, "the input");
  const auto block = call.get<std::int64_t>("blocksize");
  BRAID_REQUIRE(block > 0 && block <= INT32_MAX, "the block size {} is out of range", block);
  return block;
}

Items lower_depth_to_space(const Call& call) {
  const std::int64_t block = block_size(call);
  const Value& x = call.input(0);
  const Shape& s = x.shape();
  const std::int64_t channels = s[1] / (block * block);
  const Value blocks =
      call.text("mode", "DCR") == "DCR"
          ? x.reshape({s[0], block, block, channels, s[2], s[3]}).permute({0, 3, 4, 1, 5, 2})
          : x.reshape({s[0], channels, block, block, s[2], s[3]}).permute({0, 1, 4, 2, 5, 3});
  return {blocks.reshape({s[0], channels, s[2] * block, s[3] * block})};
}

Items lower_space_to_depth(const Call& call) {
  const std::int64_t block = block_size(call);
  const Shape& s = call.input(0).shape();
  const Value blocks =
      call.input(0).reshape({s[0], s[1], s[2] / block, block, s[3] / block, block});
  const Axes order =
      call.text("mode", "DCR") == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  return {blocks.permute(order).reshape({s[0], s[1] * block * block, s[2] / block, s[3] / block})};
}

}  // namespace

OperatorRules shape_rules() {
  const AttributeRule block_order = one_of("mode", {"DCR", "CRD"});
  return {
      {"Concat", 4, OperatorRule::any_number, lower_concat, {"axis"}},
      {"DepthToSpace", 1, 1, lower_depth_to_space, {"blocksize", block_order}},
      {"Expand", 8, 2, lower_expand},
      {"Flatten", 1, 1, lower_flatten, {"axis"}},
      {"Identity", 1, 1, lower_identity},
      {"Reshape", 5, 2, lower_reshape, {"allowzero"}},
      {"Slice",
       1,
       5,
       lower_slice,
       {before_opset(10, "starts"), before_opset(10, "ends"), before_opset(10, "axes")}},
      {"SpaceToDepth", 1, 1, lower_space_to_depth, {"blocksize", block_order}},
      {"Split", 2, 2, lower_split, {"axis", "num_outputs", before_opset(13, "split")}},
      {"Squeeze", 1, 2, lower_squeeze, {before_opset(13, "axes")}},
      {"Tile", 6, 2, lower_tile},
      {"Transpose", 1, 1, lower_transpose, {"perm"}},
      {"Unsqueeze", 1, 2, lower_unsqueeze, {before_opset(13, "axes")}},
  };
}

}  // namespace braid::onnx_import
