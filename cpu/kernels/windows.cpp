#include <braid/cpu/kernels/windows.h>

#include <algorithm>

namespace braid::cpu {

Windows::Windows(const Instruction& instruction) {
  std::ranges::copy_backward(window_of(instruction), axes_.end());
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    const WindowAxis& axis = axes_[i];
    taps_ *= axis.window;
    pixels_per_input_ *= axis.input;
    for (std::int64_t output = 0; output < axis.output; ++output) {
      const std::int64_t start = output * axis.stride - axis.before;
      const auto taps_before = [&](std::int64_t limit) {
        const std::int64_t count = (limit - start + axis.dilation - 1) / axis.dilation;
        return std::clamp<std::int64_t>(count, 0, axis.window);
      };
      const std::int64_t first = taps_before(0);
      spans_[i].push_back({first, start + first * axis.dilation, taps_before(axis.input) - first,
                           taps_before(axis.input + axis.after)});
    }
  }
}

bool Windows::is_pointwise() const {
  return std::ranges::all_of(axes_, [](const WindowAxis& axis) {
    return axis.window == 1 && axis.stride == 1 && axis.before == 0 && axis.after == 0;
  });
}

Windows::Position Windows::position_of(std::int64_t pixel) const {
  Position position{};
  for (int axis = 2; axis >= 0; --axis) {
    position.at[axis] = pixel % axes_[axis].output;
    pixel /= axes_[axis].output;
  }
  position.image = pixel;
  return position;
}

}  // namespace braid::cpu
