#include <braid/cuda/kernels/common/tensor_map.h>
#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/shared_library.h>

#include <array>

namespace braid::cuda {

CUtensorMap TensorMapShape::at(std::byte* address) const {
  const std::array sizes = {static_cast<cuuint64_t>(columns), static_cast<cuuint64_t>(rows)};
  const auto row_bytes = static_cast<cuuint64_t>(2 * row_stride);
  const std::array<cuuint32_t, 2> box = {64, static_cast<cuuint32_t>(box_rows)};
  const std::array<cuuint32_t, 2> steps = {1, 1};
  CUtensorMap map;
  check(BRAID_DRIVER(cuTensorMapEncodeTiled)(
            &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(), address, sizes.data(), &row_bytes,
            box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe a matrix to the GPU");
  return map;
}

}  // namespace braid::cuda
