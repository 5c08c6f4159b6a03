#include <braid/cpu/kernels/vector.h>
#include <braid/cpu/kernels/windows.h>

#include <algorithm>
#include <cstring>

namespace braid::cpu {
namespace {

/// Lines of patches are short, so a call of memcpy would cost more than the copy.
template <std::int64_t chunk = 64>
void copy_short(const std::byte* from, std::int64_t bytes, std::byte* to) {
  if constexpr (chunk > 2) {
    if (bytes < chunk) return copy_short<chunk / 2>(from, bytes, to);
  }
  for (std::int64_t done = 0; done < bytes - chunk; done += chunk)
    std::memcpy(to + done, from + done, chunk);
  std::memcpy(to + bytes - chunk, from + bytes - chunk, chunk);
}

/// `count` lines of an even number of bytes.
BRAID_VECTORISED void copy_lines(Lines from, std::int64_t count, std::int64_t bytes, std::byte* to,
                                 std::int64_t to_stride) {
  for (std::int64_t i = 0; i < count; ++i)
    copy_short(from.data + i * from.stride, bytes, to + i * to_stride);
}

/// Given the first of `count` lists, makes each of the others `step` beyond the one before.
BRAID_VECTORISED void continue_lists(const std::byte** list, std::int64_t taps, std::int64_t count,
                                     std::int64_t step, const std::byte* padding) {
  for (std::int64_t i = 1; i < count; ++i) {
#pragma omp simd
    for (std::int64_t tap = 0; tap < taps; ++tap)
      list[i * taps + tap] = list[tap] + (list[tap] == padding ? 0 : i * step);
  }
}

}  // namespace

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
  for (std::int64_t output = 0; output < axes_[2].output; ++output) {
    if (spans_[2][output].count == axes_[2].window) whole_end_ = output + 1;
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

void Windows::list_taps(std::int64_t first, std::int64_t count, Lines x, const std::byte* padding,
                        const std::byte** list) const {
  for_each_run(first, count, [&](const Position& position, std::int64_t pixels) {
    std::fill_n(list, taps_, padding);
    for_each_tap(position, [&](std::int64_t tap, std::int64_t pixel) {
      list[tap] = x.data + pixel * x.stride;
    });
    continue_lists(list, taps_, pixels, window_step() * x.stride, padding);
    list += pixels * taps_;
  });
}

void Windows::gather_patches(std::int64_t first, std::int64_t count, Lines x, std::int64_t bytes,
                             std::byte* patches) const {
  if (bytes == 0) return;
  const std::int64_t patch_bytes = taps_ * bytes;
  const bool lines_are_dense = tap_step() * x.stride == bytes;
  for_each_run(first, count, [&](const Position& position, std::int64_t pixels) {
    if (taps_inside(position) < taps_) std::memset(patches, 0, pixels * patch_bytes);
    const auto copy = [&](std::int64_t tap, std::int64_t pixel, std::int64_t taps = 1) {
      copy_lines({x.data + pixel * x.stride, window_step() * x.stride}, pixels, taps * bytes,
                 patches + tap * bytes, patch_bytes);
    };
    lines_are_dense ? for_each_line(position, copy) : for_each_tap(position, copy);
    patches += pixels * patch_bytes;
  });
}

}  // namespace braid::cpu
