#include <braid/cuda/kernels/common/window_map.h>
#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/shared_library.h>

#include <algorithm>

namespace braid::cuda {
namespace {

std::int64_t last_tap(const WindowAxis& axis) { return (axis.window - 1) * axis.dilation; }

/// The last place where a window can start, counted from the image's last.
std::int64_t upper_corner(const WindowAxis& axis) { return axis.after - last_tap(axis); }

/// With three axes, corners and taps have five bits each.
bool is_in_range(const WindowAxis& axis) {
  return axis.stride <= 8 && axis.before <= 16 && last_tap(axis) < 32 &&
         upper_corner(axis) >= -16 && upper_corner(axis) < 16;
}

}  // namespace

std::optional<WindowMapShape> WindowMapShape::of(std::size_t operand, const View& images,
                                                 std::vector<WindowAxis> windows) {
  constexpr std::int64_t grain = 8;  // Of 16 bytes.
  WindowMapShape map{operand};
  if (windows.size() > map.axes.size() || !std::ranges::all_of(windows, is_in_range) ||
      images.strides[1] != 1 || images.shape[1] % grain != 0 || images.offset % grain != 0)
    return std::nullopt;
  std::ranges::reverse_copy(windows, map.axes.begin());

  std::int64_t extent = images.shape[1];
  map.sizes[0] = extent;
  for (std::size_t i = 1; i < map.sizes.size(); ++i) {
    const bool is_batch = i + 1 == map.sizes.size();
    const std::int64_t size = is_batch ? images.shape[0] : map.axes.at(i - 1).input;
    const std::int64_t step = size == 1 ? extent : images.strides[is_batch ? 0 : images.rank() - i];
    if (step < extent || step % grain != 0) return std::nullopt;
    map.sizes.at(i) = size;
    map.byte_steps.at(i) = 2 * step;
    extent = size * step;
  }
  return map;
}

CUtensorMap WindowMapShape::at(std::byte* address) const {
  std::array<int, 3> lower{};
  std::array<int, 3> upper{};
  std::array<cuuint32_t, 5> strides = {1, 1, 1, 1, 1};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    lower.at(i) = static_cast<int>(-axes.at(i).before);
    upper.at(i) = static_cast<int>(upper_corner(axes.at(i)));
    strides.at(1 + i) = axes.at(i).stride;
  }
  CUtensorMap map;
  check(BRAID_DRIVER(cuTensorMapEncodeIm2col)(
            &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(), address, sizes.data(),
            &byte_steps[1], lower.data(), upper.data(), 64, box_rows, strides.data(),
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe an image to the GPU");
  return map;
}

}  // namespace braid::cuda
