#pragma once

#include <braid/cpu/kernels/staged.h>
#include <braid/cpu/quantized/simd/loops.h>
#include <braid/ir/operators/windows.h>

#include <array>
#include <vector>

namespace braid::cpu {

/// One group's channels of an 8-bit image, with its padding, in the form that the loops multiply.
/// All windows then lie alike, so no patches are copied.
class PaddedImage {
 public:
  enum class Form : std::uint8_t { Same, OtherSign, Wide };

  /// `image` is [spatial..., channels], and a group has `channels` of those.
  PaddedImage(Kernel& kernel, const View& image, const std::vector<WindowAxis>& axes,
              std::int64_t channels, Form form);

  [[nodiscard]] std::int64_t windows() const {
    return axes_[0].output * axes_[1].output * axes_[2].output;
  }

  /// From the start of a window to each of its taps, or to each line of them, in bytes.
  [[nodiscard]] std::vector<std::int64_t> offsets(bool of_lines) const;

  /// Once in a run: writes the padding, and gives the start of each window. `fill` is only read if
  /// there is padding.
  const std::byte* const* start(const std::byte* fill, std::byte* scratch) const;

  /// For each image.
  [[nodiscard]] Lines pixels(std::byte* image, std::byte* scratch) const {
    return {source_.fetch<std::byte>(image, scratch).data, source_.row_bytes()};
  }

  void load(Lines pixels, std::int64_t group, std::byte* scratch) const;

 private:
  void convert(const std::byte* from, std::int64_t count, std::byte* to) const;

  const QuantizedLoops& loops_ = find_quantized_loops();
  Staged source_;
  Form form_;
  bool is_signed_;
  std::int64_t channels_;
  std::array<WindowAxis, 3> axes_;       ///< Missing axes come first, with size 1.
  std::array<std::int64_t, 3> strides_;  ///< In bytes.
  std::int64_t bytes_;
  std::size_t terms_, starts_;  ///< In scratch.
};

}  // namespace braid::cpu
