#include <braid/cuda/kernel_trials.h>
#include <braid/cuda/kernels/libraries/dnn_graph.h>
#include <braid/cuda/kernels/products/products.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

namespace braid::cuda {
namespace {

constexpr std::int64_t most_workspace_bytes = 16 << 20;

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

class DnnKernel final : public Kernel {
 public:
  DnnKernel(const Lowering& lowering, DnnDescriptor plan, const DnnGraph& graph)
      : plan_(std::move(plan)), ids_(graph.used_operands), scale_(graph.scale.value_or(1)) {
    if (graph.scale) ids_.push_back(DnnGraph::scale_id);
    name = "cudnn";
    cost_us = estimate_library_us(lowering);
    scratch_bytes = workspace_of(plan_);
  }

  void launch(StreamContext& stream_context, const Arguments& arguments) const override {
    Pointers pointers{};
    std::ranges::transform(ids_, pointers.begin(), [&](std::int64_t id) -> const void* {
      if (id == DnnGraph::scale_id) return &scale_;
      return arguments.operands[id];
    });
    pointers.back() = arguments.scratch;
    const std::scoped_lock lock(executing_);
    plan_.execute(dnn_handle_of(stream_context), addresses_for(pointers));
  }

 private:
  using Pointers = std::array<const void*, 6>;  ///< The tensors, and last the scratch.

  /// Kept, so that a steady run makes none.
  const DnnDescriptor& addresses_for(const Pointers& pointers) const {
    constexpr std::size_t most_kept = 64;
    if (const auto known = addresses_.find(pointers); known != addresses_.end())
      return known->second;
    if (addresses_.size() == most_kept) addresses_.clear();
    DnnDescriptor addresses(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    addresses.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids_)
        .set_many(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, ids_.size(),
                  pointers.data())
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, pointers.back())
        .finalize();
    return addresses_.emplace(pointers, addresses).first->second;
  }

  DnnDescriptor plan_;
  std::vector<std::int64_t> ids_;
  float scale_;
  mutable std::map<Pointers, DnnDescriptor> addresses_;
  mutable std::mutex executing_;  ///< Instances share the plan, which cuDNN does not say is safe.
};

KernelPointer find_kernel(const Lowering& lowering, StreamContext& stream_context, DnnGraph& work,
                          int choice, bool may_compile) {
  if (!std::ranges::all_of(work.operations, &DnnDescriptor::try_finalize)) return nullptr;
  cudnnHandle_t handle = dnn_handle_of(stream_context);
  DnnDescriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, work.operations)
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
      auto kernel = std::make_unique<DnnKernel>(lowering, std::move(plan), work);
      if (keeps_special_values(*kernel, lowering.instruction, work.has_relu, stream_context)) {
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

cudnnDataType_t dnn_type(DType dtype) {
  if (dtype == DType::Float16) return CUDNN_DATA_HALF;
  if (dtype == DType::BFloat16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::Float32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

DnnDescriptor dnn_tensor(std::int64_t id, cudnnDataType_t type, const Shape& shape,
                         const Strides& strides, std::int64_t alignment) {
  return DnnDescriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment);
}

KernelPointer find_dnn_kernel(const Lowering& lowering, DnnGraph graph, int choice,
                              bool may_compile) {
  KernelPointer kernel;
  lowering.jit.with_stream([&](StreamContext& stream_context) {
    kernel = find_kernel(lowering, stream_context, graph, choice, may_compile);
  });
  return kernel;
}

}  // namespace braid::cuda
