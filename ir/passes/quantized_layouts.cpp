#include <braid/ir/operators/quantized.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/passes/quantized_layouts.h>
#include <braid/ir/view.h>

#include <utility>

namespace braid::passes {
namespace {

/// A GPU's tensor cores need both factors to lie along the sum, and are well worth a copy.
void arrange_matmul(Rewrite& rewrite, const Target& target, InstructionId id, Instruction& matmul) {
  View& a = matmul.inputs[0];
  View& b = matmul.inputs[1];
  const std::int64_t rank = b.rank();
  const auto may_copy = [&](const View& factor) {
    return target.is_gpu() && a.shape.back() % 4 == 0 && !rewrite.is_updated(factor);
  };
  if (a.strides.back() != 1 && may_copy(a))
    a = rewrite.copy_before(id, a, a.dtype, all_axes(rank), rank - 2);
  if (b.strides[rank - 2] == 1 || !(rewrite.is_fixed(b) || may_copy(b))) return;
  Axes order = all_axes(rank);
  std::swap(order[rank - 1], order[rank - 2]);
  b = rewrite.copy_before(id, b, b.dtype, order, rank - 2);
}

/// A GPU loads four channels at a time. Weights of zero hide whatever is added to the image.
void pad_channels(Rewrite& rewrite, InstructionId id, Instruction& conv) {
  const std::int64_t channels = conv.inputs[0].shape[1];
  if (channels % 4 == 0 || attribute(conv, attr::groups) != 1) return;
  for (View& factor : std::span(conv.inputs).first(2)) {
    Shape after(factor.rank(), 0);
    after[1] = 4 - channels % 4;
    TensorType type = factor.type();
    type.shape[1] += after[1];
    const View padded = rewrite.add_temporary(type, channels_last_order(factor.rank()));
    const View zero = rewrite.add_constant(Array({factor.dtype, {}}));
    rewrite.insert_before(id, {op::pad, {factor, zero}, {padded}, {attr::after(after)}});
    factor = padded;
  }
}

/// Each 2x2 pixels of up to four channels as one pixel of 16, with channels last.
View in_blocks(Rewrite& rewrite, InstructionId id, const View& image) {
  const Shape& shape = image.shape;
  const View split = select_axes(
      *reshape(image, {shape[0], shape[1], shape[2] / 2, 2, shape[3] / 2, 2}), {0, 2, 4, 3, 5, 1});
  const View zero = rewrite.add_constant(Array({image.dtype, {}}));
  const View blocks = rewrite.compute_before(id, op::pad, {split, zero}, image.dtype,
                                             {attr::after({0, 0, 0, 0, 0, 4 - shape[1]})});
  return select_axes(*reshape(blocks, {shape[0], shape[2] / 2, shape[3] / 2, 16}), {0, 3, 1, 2});
}

/// A network's first convolution has three channels and a stride of two. As one of 16 channels and
/// a stride of one ("space to depth"), it has more terms, but loads them 16 bytes at a time.
void move_space_to_depth(Rewrite& rewrite, InstructionId id, Instruction& conv) {
  View& x = conv.inputs[0];
  View& w = conv.inputs[1];
  if (x.rank() != 4 || x.shape[1] != 3 || attribute(conv, attr::groups) != 1) return;
  Shape before_taps = {0, 0};
  Shape after_taps = {0, 0};
  Shape before;
  Shape after;
  for (const WindowAxis& axis : window_of(conv)) {
    const std::int64_t lead = axis.before % 2;
    const std::int64_t window = (lead + axis.window + 1) / 2;
    before_taps.push_back(lead);
    after_taps.push_back(2 * window - lead - axis.window);
    before.push_back((axis.before + lead) / 2);
    after.push_back(axis.output + window - 1 - axis.input / 2 - before.back());
    if (axis.stride != 2 || axis.dilation != 1 || axis.input % 2 != 0 || after.back() < 0) return;
  }
  const View zero = rewrite.add_constant(Array({w.dtype, {}}));
  w = in_blocks(rewrite, id,
                rewrite.compute_before(id, op::pad, {w, zero}, w.dtype,
                                       {attr::before(before_taps), attr::after(after_taps)}));
  x = in_blocks(rewrite, id, x);
  conv.attributes = {attr::before(before), attr::after(after)};
}

void arrange_conv(Rewrite& rewrite, const Target& target, InstructionId id, Instruction& conv) {
  if (target.is_gpu()) {
    move_space_to_depth(rewrite, id, conv);
    pad_channels(rewrite, id, conv);
  }
  View& x = conv.inputs[0];
  View& w = conv.inputs[1];
  const Axes channels_last = channels_last_order(x.rank());
  if (x.shape[1] > 1 && x.strides[1] != 1 && !rewrite.is_updated(x))
    x = rewrite.copy_before(id, x, x.dtype, channels_last);
  const Axes order = is_depthwise(conv) ? filters_last_order(w.rank()) : channels_last;
  if (rewrite.is_fixed(w) && !is_contiguous(select_axes(w, order)))
    w = rewrite.copy_before(id, w, w.dtype, order);
}

}  // namespace

void arrange_integer_product(Rewrite& rewrite, const Target& target, InstructionId id) {
  Instruction product = rewrite[id];
  if (!rewrite.is_pure(id) || product.inputs[0].size() == 0 || product.outputs[0].size() == 0)
    return;
  if (product.opcode == op::integer_conv) {
    arrange_conv(rewrite, target, id, product);
  } else {
    arrange_matmul(rewrite, target, id, product);
  }
  rewrite.replace(id, std::move(product));
}

}  // namespace braid::passes
