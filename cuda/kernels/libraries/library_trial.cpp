#include <braid/cuda/kernels/products/products.h>
#include <braid/cuda/runtime/check.h>
#include <braid/cuda/trial_operands.h>
#include <braid/ir/array.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/windows.h>

#include <cmath>

namespace braid::cuda {
namespace {

/// Writes `value` to `count` elements that lie `stride` apart.
void fill(std::byte* first, const Array& value, std::int64_t count, std::int64_t stride,
          StreamView stream) {
  const std::span bytes = value.bytes();
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    check(cudaMemset2DAsync(first + i, stride * bytes.size(), static_cast<int>(bytes[i]), 1, count,
                            stream.get()),
          "fill a kernel's trial operands");
  }
}

double read(const std::byte* first, DType dtype, std::int64_t offset, StreamView stream) {
  const Array value({dtype, {}});
  stream.copy(value.bytes().data(), first + offset * size_of(dtype), size_of(dtype));
  stream.synchronize();
  return value.to_doubles()[0];
}

}  // namespace

bool keeps_special_values(const Kernel& kernel, const Instruction& product, bool has_relu,
                          StreamContext& stream_context) {
  const View& input = product.inputs[0];
  const View& output = product.outputs[0];
  const StreamView stream(stream_context.stream().get());
  const TrialOperands operands(product, kernel.scratch_bytes, stream,
                               TrialOperands::Fill::SmallNumbers);
  const Arguments arguments = operands.arguments();

  // In a matmul the first element reaches the first result. In a convolution the first channel
  // reaches the first group, and a pixel in the middle is the furthest from the padding.
  const bool is_conv = product.opcode == op::conv;
  const std::int64_t channels = is_conv ? input.shape[1] : 1;
  const std::int64_t pixels = is_conv ? input.size() / input.shape[0] / channels : 1;
  std::int64_t middle = 0;
  for (std::int64_t axis = 2; is_conv && axis < output.rank(); ++axis)
    middle += output.shape[axis] / 2 * output.strides[axis];
  const auto result = [&](std::int64_t offset) {
    return read(arguments.operands.back(), output.dtype, middle + offset, stream);
  };

  for (const double special : {std::nan(""), HUGE_VAL, -HUGE_VAL}) {
    fill(arguments.operands[0], Array::from_doubles({input.dtype, {}}, {special}), pixels, channels,
         stream);
    kernel.launch(stream_context, arguments);
    const double found = result(0);
    const double expected = has_relu && special < 0 ? 0 : special;
    if (std::isnan(expected) ? !std::isnan(found) : found != expected) return false;
    if (is_conv && attribute(product, attr::groups) > 1 &&
        !std::isfinite(result(output.shape[1] / attribute(product, attr::groups))))
      return false;
  }
  return true;
}

}  // namespace braid::cuda
