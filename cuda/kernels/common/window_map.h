#pragma once

// A tensor map with which the tensor memory accelerator gathers a convolution's windows ("im2col").

#include <braid/ir/operators/windows.h>

#include <cuda.h>

#include <array>
#include <cstddef>
#include <optional>

namespace braid::cuda {

/// All of such a map but its address. A box has 64 channels of one tap, for `box_rows` windows.
struct WindowMapShape {
  /// Nothing unless `images` has halves, channels last and aligned, and the windows are in range.
  [[nodiscard]] static std::optional<WindowMapShape> of(std::size_t operand, const View& images,
                                                        std::vector<WindowAxis> windows);

  [[nodiscard]] CUtensorMap at(std::byte* address) const;

  std::size_t operand;
  std::array<WindowAxis, 3> axes;               ///< Width, height and depth.
  std::array<cuuint64_t, 5> sizes, byte_steps;  ///< Channels, those three, and images.
  int box_rows = 0;
};

}  // namespace braid::cuda
