#include <braid/cuda/kernels/common/tensor_map.h>
#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/shared_library.h>

#include <array>

namespace braid::cuda {

CUtensorMap TensorMapShape::at(std::byte* address) const {
  constexpr std::size_t most_axes = 5;
  const std::int64_t row_bytes = row_stride * element_bytes;
  std::array<cuuint64_t, most_axes> sizes{};
  std::array<cuuint64_t, most_axes> strides{};
  std::array<cuuint32_t, most_axes> box{};
  cuuint32_t rank = 0;
  const auto add_axis = [&](std::int64_t size, std::int64_t stride, int in_box) {
    sizes.at(rank) = size;
    strides.at(rank) = stride;
    box.at(rank++) = in_box;
  };
  add_axis(columns, element_bytes, 128 / element_bytes);
  if (run == 0) {
    add_axis(rows, row_bytes, box_rows);
  } else {
    add_axis(2, row_bytes, 2);
    add_axis(4, run * row_bytes, 4);
    add_axis(run / 2, 2 * row_bytes, run / 2);
    add_axis(rows / (4 * run), 4 * run * row_bytes, box_rows / (4 * run));
  }
  const std::array<cuuint32_t, most_axes> steps = {1, 1, 1, 1, 1};
  CUtensorMap map;
  check(
      BRAID_DRIVER(cuTensorMapEncodeTiled)(
          &map, element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
          rank, address, sizes.data(), &strides[1], box.data(), steps.data(),
          CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
          CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describe a matrix to the GPU");
  return map;
}

}  // namespace braid::cuda
