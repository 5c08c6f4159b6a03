#include <braid/cuda/kernel_trials.h>
#include <braid/cuda/kernels/libraries/dnn_graph.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <numeric>
#include <optional>

namespace braid::cuda {
namespace {

/// The attribute is deprecated, but has no successor, and without it a relu turns NaN into zero.
void ask_to_propagate_nan(DnnDescriptor& relu) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  relu.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
#pragma GCC diagnostic pop
}

/// A convolution, with some of its epilogue, as a cuDNN graph.
class ConvGraph : public DnnGraph {
 public:
  ConvGraph(const Instruction& conv, LibraryEpilogue epilogue)
      : operands_(operands_of(conv)), axes_(window_of(conv)), next_id_(std::ssize(operands_)) {
    if (axes_.size() == 1) axes_.insert(axes_.begin(), WindowAxis{});  // cuDNN has no 1-D form.
    const std::size_t inputs = conv.inputs.size();
    const bool has_residual = epilogue != LibraryEpilogue::None && inputs > residual_input;
    const bool has_bias = epilogue != LibraryEpilogue::None && inputs > bias_input;
    has_relu = epilogue == LibraryEpilogue::AddendsAndRelu;
    steps_left_ = 1 + int{has_residual} + int{has_bias} + int{has_relu};

    // cuDNN's ready-made fused kernels expect this order.
    DnnDescriptor value = add_convolution();
    if (has_residual) value = add_pointwise(CUDNN_POINTWISE_ADD, value, operand(residual_input));
    if (has_bias) value = add_pointwise(CUDNN_POINTWISE_ADD, value, operand(bias_input));
    if (has_relu) add_pointwise(CUDNN_POINTWISE_RELU_FWD, value, std::nullopt);
  }

 private:
  [[nodiscard]] cudnnDataType_t compute_type() const {
    return operands_[0].dtype == DType::Float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  }

  /// Dense and channels-last.
  DnnDescriptor tensor(std::int64_t id, Shape shape, cudnnDataType_t type, std::int64_t alignment) {
    if (shape.size() == 1) shape.insert(shape.begin(), 1);
    shape.insert(shape.begin() + 2, axes_.size() + 2 - shape.size(), 1);
    const Axes order = channels_last_order(std::ssize(shape));
    const Shape stored = select_axes(whole_view(0, {.shape = shape}), order).shape;
    const View dense = select_axes(whole_view(0, {.shape = stored}), inverse_permutation(order));
    return dnn_tensor(id, type, shape, dense.strides, alignment)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= std::ssize(operands_))
        .finalize();
  }

  DnnDescriptor operand(std::size_t index) {
    const View& view = operands_[index];
    used_operands.push_back(static_cast<std::int64_t>(index));
    const auto alignment = std::gcd<std::int64_t>(32, view.offset * size_of(view.dtype));
    return tensor(used_operands.back(), view.shape, dnn_type(view.dtype), alignment);
  }

  /// The output for the last step, and otherwise a value that is never stored.
  DnnDescriptor next_result() {
    if (--steps_left_ == 0) return operand(operands_.size() - 1);
    return tensor(next_id_++, operands_.back().shape, compute_type(), 32);
  }

  DnnDescriptor add_convolution() {
    const auto each = [&](std::int64_t WindowAxis::*field) {
      Shape values;
      for (const WindowAxis& axis : axes_) values.push_back(axis.*field);
      return values;
    };
    const DnnDescriptor window =
        DnnDescriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, compute_type())
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                 CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64,
                 std::int64_t{std::ssize(axes_)})
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, each(&WindowAxis::before))
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, each(&WindowAxis::after))
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, each(&WindowAxis::dilation))
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, each(&WindowAxis::stride))
            .finalize();
    DnnDescriptor result = next_result();
    DnnDescriptor operation(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {operand(0)})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {operand(1)})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {result})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {window});
    const auto set_scales = [&](cudnnBackendAttributeType_t type, auto one, auto zero) {
      operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, type, one)
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, type, zero);
    };
    compute_type() == CUDNN_DATA_DOUBLE ? set_scales(CUDNN_TYPE_DOUBLE, 1.0, 0.0)
                                        : set_scales(CUDNN_TYPE_FLOAT, 1.0F, 0.0F);
    operations.push_back(operation);
    return result;
  }

  DnnDescriptor add_pointwise(cudnnPointwiseMode_t mode, const DnnDescriptor& value,
                              const std::optional<DnnDescriptor>& other) {
    DnnDescriptor function =
        DnnDescriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
            .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
            .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, compute_type());
    if (mode == CUDNN_POINTWISE_RELU_FWD) ask_to_propagate_nan(function);
    function.finalize();
    DnnDescriptor result = next_result();
    DnnDescriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function})
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {value})
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {result});
    if (other) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {*other});
    operations.push_back(operation);
    return result;
  }

  std::vector<View> operands_;
  std::vector<WindowAxis> axes_;
  std::int64_t next_id_;
  int steps_left_ = 0;
};

}  // namespace

KernelPointer make_dnn_conv(const Lowering& lowering, int choice) {
  const Instruction& conv = lowering.instruction;
  const auto is_usable = [&](const View& view) {
    return view.dtype == conv.inputs[0].dtype && view.size() > 0 && is_channels_last(view) &&
           view.offset * size_of(view.dtype) % 16 == 0;
  };
  if (!is_usable(conv.inputs[0]) || !is_usable(conv.inputs[1]) || !is_usable(conv.outputs[0]) ||
      is_padded_far(conv) || !dnn_library().is_available()) {
    return nullptr;
  }
  const auto build = [&](LibraryEpilogue epilogue, bool may_compile = false) {
    KernelPointer kernel =
        find_dnn_kernel(lowering, ConvGraph(conv, epilogue), choice, may_compile);
    if (kernel && epilogue != LibraryEpilogue::None && !rounds_once(*kernel, conv, lowering.jit))
      kernel.reset();
    return kernel;
  };
  const auto build_fused = [&](bool may_compile) -> KernelPointer {
    if (activation_of(conv) == Activation::Other) return nullptr;
    if (activation_of(conv) == Activation::Relu) {
      if (KernelPointer whole = build(LibraryEpilogue::AddendsAndRelu, may_compile)) return whole;
    }
    KernelPointer sum = build(LibraryEpilogue::Addends, may_compile);
    return sum ? with_rest_of_epilogue(lowering, std::move(sum), conv.inputs.size()) : nullptr;
  };
  const bool has_usable_addends = std::ranges::all_of(conv.inputs, is_usable);
  if (KernelPointer fused = has_usable_addends ? build_fused(false) : nullptr) return fused;
  // A half result should not be rounded before its addends are in. That is left for when the only
  // other way is the direct kernel, and so is having cuDNN compile a kernel, which is slow.
  if (size_of(conv.outputs[0].dtype) == 2 && conv.inputs.size() > bias_input) {
    if (!has_usable_addends || choice > 0 || can_tile(lowering)) return nullptr;
    if (KernelPointer fused = build_fused(true)) return fused;
  }
  KernelPointer bare = build(LibraryEpilogue::None);
  return bare ? with_rest_of_epilogue(lowering, std::move(bare), bias_input) : nullptr;
}

}  // namespace braid::cuda
