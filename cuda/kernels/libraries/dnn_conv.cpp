#include <braid/cuda/kernel_trials.h>
#include <braid/cuda/kernels/libraries/dnn_descriptor.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <numeric>
#include <optional>

namespace braid::cuda {
namespace {

constexpr std::int64_t most_workspace_bytes = 16 << 20;

cudnnDataType_t dnn_type(DType dtype) {
  if (dtype == DType::Float16) return CUDNN_DATA_HALF;
  if (dtype == DType::BFloat16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::Float32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

/// The attribute is deprecated, but has no successor, and without it a relu turns NaN into zero.
void ask_to_propagate_nan(DnnDescriptor& relu) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  relu.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
#pragma GCC diagnostic pop
}

/// A convolution, with some of its epilogue, as a cuDNN graph. An operand's id is its index.
class ConvGraph {
 public:
  ConvGraph(const Instruction& conv, LibraryEpilogue epilogue)
      : operands_(operands_of(conv)), axes_(window_of(conv)), next_id_(std::ssize(operands_)) {
    if (axes_.size() == 1) axes_.insert(axes_.begin(), WindowAxis{});  // cuDNN has no 1-D form.
    const std::size_t inputs = conv.inputs.size();
    const bool has_residual = epilogue != LibraryEpilogue::None && inputs > residual_input;
    const bool has_bias = epilogue != LibraryEpilogue::None && inputs > bias_input;
    const bool has_relu = epilogue == LibraryEpilogue::AddendsAndRelu;
    steps_left_ = 1 + int{has_residual} + int{has_bias} + int{has_relu};

    // cuDNN's ready-made fused kernels expect this order.
    DnnDescriptor value = add_convolution();
    if (has_residual) value = add_pointwise(CUDNN_POINTWISE_ADD, value, operand(residual_input));
    if (has_bias) value = add_pointwise(CUDNN_POINTWISE_ADD, value, operand(bias_input));
    if (has_relu) add_pointwise(CUDNN_POINTWISE_RELU_FWD, value, std::nullopt);
  }

  std::vector<DnnDescriptor> operations;
  std::vector<std::int64_t> used_operands;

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
    return DnnDescriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, dense.strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment)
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

/// Repeatable, and as exact as was asked for.
bool is_acceptable(const DnnDescriptor& configuration, const Lowering& lowering, bool may_compile) {
  const DnnDescriptor engine =
      configuration.get_descriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
          .at(0);
  const bool is_strict =
      lowering.instruction.inputs[0].dtype == DType::Float32 && !lowering.options.allow_tf32;
  for (const auto note : engine.get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                                 CUDNN_TYPE_NUMERICAL_NOTE,
                                                                 CUDNN_NUMERICAL_NOTE_TYPE_COUNT)) {
    const bool is_harmless = note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
                             (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !is_strict);
    if (!is_harmless) return false;
  }
  const auto behaviour = engine.get<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return may_compile || std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

std::int64_t workspace_of(const DnnDescriptor& plan) {
  return plan.get<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1)
      .at(0);
}

class DnnConv final : public Kernel {
 public:
  DnnConv(const Lowering& lowering, DnnDescriptor plan, std::vector<std::int64_t> operands)
      : plan_(std::move(plan)), operands_(std::move(operands)) {
    name = "cudnn";
    cost_us = estimate_library_us(lowering);
    scratch_bytes = workspace_of(plan_);
  }

  void launch(StreamContext& stream_context, const Arguments& arguments) const override {
    Pointers pointers{};
    std::ranges::transform(operands_, pointers.begin(),
                           [&](auto index) { return arguments.operands[index]; });
    pointers.back() = arguments.scratch;
    const std::scoped_lock lock(executing_);
    plan_.execute(dnn_handle_of(stream_context), addresses_for(pointers));
  }

 private:
  using Pointers = std::array<void*, residual_input + 3>;  ///< The operands, and last the scratch.

  /// Kept, so that a steady run makes none.
  const DnnDescriptor& addresses_for(const Pointers& pointers) const {
    constexpr std::size_t most_kept = 64;
    if (const auto known = addresses_.find(pointers); known != addresses_.end())
      return known->second;
    if (addresses_.size() == most_kept) addresses_.clear();
    DnnDescriptor addresses(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    addresses.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, operands_)
        .set_many(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, operands_.size(),
                  pointers.data())
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, pointers.back())
        .finalize();
    return addresses_.emplace(pointers, addresses).first->second;
  }

  DnnDescriptor plan_;
  std::vector<std::int64_t> operands_;
  mutable std::map<Pointers, DnnDescriptor> addresses_;
  mutable std::mutex executing_;  ///< Instances share the plan, which cuDNN does not say is safe.
};

/// The `choice`th of cuDNN's suggestions that is acceptable and passes its trial.
KernelPointer find_kernel(const Lowering& lowering, StreamContext& stream_context,
                          LibraryEpilogue epilogue, int choice, bool may_compile) {
  ConvGraph conv(lowering.instruction, epilogue);
  if (!std::ranges::all_of(conv.operations, &DnnDescriptor::try_finalize)) return nullptr;
  cudnnHandle_t handle = dnn_handle_of(stream_context);
  DnnDescriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, conv.operations)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  if (!graph.try_finalize()) return nullptr;

  int failures_left = 8;  // Each trial loads a kernel, and suggestions that follow are much alike.
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    DnnDescriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristics.try_finalize()) continue;
    for (const DnnDescriptor& configuration : heuristics.get_descriptors(
             CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 64)) {
      if (!is_acceptable(configuration, lowering, may_compile)) continue;
      DnnDescriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration});
      if (!plan.try_finalize() || workspace_of(plan) > most_workspace_bytes) continue;
      auto kernel = std::make_unique<DnnConv>(lowering, std::move(plan), conv.used_operands);
      if (keeps_special_values(*kernel, lowering.instruction,
                               epilogue == LibraryEpilogue::AddendsAndRelu, stream_context)) {
        if (choice-- == 0) return kernel;
      } else if (--failures_left == 0) {
        return nullptr;
      }
    }
  }
  return nullptr;
}

}  // namespace

std::string dnn_version() {
  return dnn_library().is_available() ? std::to_string(BRAID_DNN(cudnnGetVersion)()) : "";
}

cudnnHandle_t dnn_handle_of(StreamContext& stream_context) {
  return stream_context.handle<cudnnHandle_t>(
      StreamContext::Library::Dnn, [](const Stream& stream) {
        cudnnHandle_t handle = nullptr;
        check_dnn(BRAID_DNN(cudnnCreate)(&handle));
        std::shared_ptr<void> owner(handle, BRAID_DNN(cudnnDestroy));
        check_dnn(BRAID_DNN(cudnnSetStream)(handle, stream.get()));
        return owner;
      });
}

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
    KernelPointer kernel;
    lowering.jit.with_stream([&](StreamContext& stream_context) {
      kernel = find_kernel(lowering, stream_context, epilogue, choice, may_compile);
    });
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
