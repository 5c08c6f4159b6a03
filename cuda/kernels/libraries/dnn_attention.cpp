#include <braid/cuda/kernels/libraries/dnn_graph.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/operator.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <array>

namespace braid::cuda {

// Attention as one operation came with cuDNN 9.13.
#if CUDNN_VERSION < 91301

KernelPointer make_dnn_attention(const Lowering& /*lowering*/) { return nullptr; }

#else

KernelPointer make_dnn_attention(const Lowering& lowering) {
  constexpr std::int64_t rank = 4;
  constexpr std::int64_t alignment = 16;
  const std::vector<View> operands = operands_of(lowering.instruction);
  const auto is_usable = [&](const View& view) {
    return view.dtype == operands[0].dtype && view.rank() <= rank && view.strides.back() == 1 &&
           byte_alignment(view) >= alignment && std::ranges::min(view.strides) >= 0;
  };
  if (!std::ranges::all_of(operands, is_usable) || !dnn_library().is_available() ||
      BRAID_DNN(cudnnGetVersion)() < 91301)
    return nullptr;

  DnnDescriptor operation(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  DnnGraph graph;
  for (const auto role :
       {CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
        CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC}) {
    const std::int64_t id = std::ssize(graph.used_operands);
    View view = operands[id];
    view.strides.insert(view.strides.begin(), rank - view.rank(), 0);
    view.shape.insert(view.shape.begin(), rank - view.rank(), 1);
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      if (view.shape[axis] == 1) view.strides[axis] = view.size();
      if (view.strides[axis] == 0) return nullptr;
    }
    operation.set(
        role,
        {dnn_tensor(id, dnn_type(view.dtype), view.shape, view.strides, alignment).finalize()});
    graph.used_operands.push_back(id);
  }
  graph.scale = static_cast<float>(attribute(lowering.instruction, attr::scale));
  const Shape ones(rank, 1);
  operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC,
                {dnn_tensor(DnnGraph::scale_id, CUDNN_DATA_FLOAT, ones, ones, alignment)
                     .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true)
                     .finalize()});
  graph.operations = {operation};
  return find_dnn_kernel(lowering, std::move(graph), 0, true);
}

#endif

}  // namespace braid::cuda
