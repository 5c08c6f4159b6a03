#pragma once

// From a graph of cuDNN's operations to a kernel.

#include <braid/cuda/kernels/libraries/dnn_descriptor.h>
#include <braid/cuda/lowering.h>

#include <optional>

namespace braid::cuda {

/// What an instruction does. An operand's id is its index.
struct DnnGraph {
  static constexpr std::int64_t scale_id = 100;

  std::vector<DnnDescriptor> operations;
  std::vector<std::int64_t> used_operands;
  std::optional<float> scale;  ///< A tensor that is passed by value.
  bool has_relu = false;
};

[[nodiscard]] cudnnDataType_t dnn_type(DType dtype);

/// Not yet finalized.
[[nodiscard]] DnnDescriptor dnn_tensor(std::int64_t id, cudnnDataType_t type, const Shape& shape,
                                       const Strides& strides, std::int64_t alignment);

/// The `choice`th of cuDNN's suggestions that is acceptable and passes its trial, or null.
[[nodiscard]] KernelPointer find_dnn_kernel(const Lowering& lowering, DnnGraph graph, int choice,
                                            bool may_compile);

}  // namespace braid::cuda
