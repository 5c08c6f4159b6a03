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

void arrange_conv(Rewrite& rewrite, const Target& target, InstructionId id, Instruction& conv) {
  if (target.is_gpu()) pad_channels(rewrite, id, conv);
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
