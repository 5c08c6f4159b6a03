#include <braid/cpu/quantized/padded_image.h>
#include <braid/ir/shape.h>

#include <algorithm>
#include <utility>

namespace braid::cpu {

PaddedImage::PaddedImage(Kernel& kernel, const View& image, const std::vector<WindowAxis>& axes,
                         std::int64_t channels, Form form)
    : source_(kernel, image, image.rank() - 1, image.dtype),
      form_(form),
      is_signed_(image.dtype == DType::Int8),
      channels_(channels),
      bytes_(channels * (form == Form::Wide ? 2 : 1)) {
  std::ranges::copy_backward(axes, axes_.end());
  for (int i = 2; i >= 0; --i) {
    strides_[i] = bytes_;
    bytes_ = element_count({bytes_, axes_[i].before + axes_[i].input + axes_[i].after});
  }
  constexpr std::int64_t slack = 64;  // The loops read whole words and vectors.
  terms_ = kernel.reserve(bytes_ + slack, DType::UInt8);
  starts_ = kernel.reserve(windows(), DType::UInt64);
}

std::vector<std::int64_t> PaddedImage::offsets(bool of_lines) const {
  std::vector<std::int64_t> all = {0};
  for (std::size_t i = 0; i < (of_lines ? 2 : 3); ++i) {
    for (const std::int64_t outer : std::exchange(all, {})) {
      for (std::int64_t tap = 0; tap < axes_[i].window; ++tap)
        all.push_back(outer + tap * axes_[i].dilation * strides_[i]);
    }
  }
  return all;
}

const std::byte* const* PaddedImage::start(const std::byte* fill, std::byte* scratch) const {
  std::byte* const terms = scratch + terms_;
  const auto is_padded = [](const WindowAxis& axis) { return axis.before + axis.after > 0; };
  if (bytes_ > 0 && std::ranges::any_of(axes_, is_padded)) {
    convert(fill, 1, terms);
    if (form_ == Form::Wide) {
      std::fill_n(as<std::int16_t>(terms), bytes_ / 2, std::int16_t{*as<std::int16_t>(terms)});
    } else {
      std::fill_n(terms, bytes_, std::byte{*terms});
    }
  }
  auto* start = as<const std::byte*>(scratch + starts_);
  const auto& [deep, high, wide] = axes_;
  for (std::int64_t i = 0; i < deep.output; ++i) {
    for (std::int64_t j = 0; j < high.output; ++j) {
      const std::byte* line = terms + i * deep.stride * strides_[0] + j * high.stride * strides_[1];
      for (std::int64_t k = 0; k < wide.output; ++k)
        *start++ = line + k * wide.stride * strides_[2];
    }
  }
  return start - windows();
}

void PaddedImage::load(Lines pixels, std::int64_t group, std::byte* scratch) const {
  if (channels_ == 0) return;
  const auto& [deep, high, wide] = axes_;
  const std::int64_t together = pixels.stride == channels_ ? wide.input : 1;
  for (std::int64_t line = 0; line < deep.input * high.input; ++line) {
    const std::byte* from = pixels.data + line * wide.input * pixels.stride + group * channels_;
    std::byte* to = scratch + terms_ + (deep.before + line / high.input) * strides_[0] +
                    (high.before + line % high.input) * strides_[1] + wide.before * strides_[2];
    for (std::int64_t k = 0; k < wide.input; k += together)
      convert(from + k * pixels.stride, together * channels_, to + k * strides_[2]);
  }
}

void PaddedImage::convert(const std::byte* from, std::int64_t count, std::byte* to) const {
  if (form_ == Form::Wide) return loops_.widen[is_signed_ ? 1 : 0](from, count, to);
  const std::byte flip = form_ == Form::OtherSign ? std::byte{0x80} : std::byte{0};
  std::transform(from, from + count, to, [flip](std::byte term) { return term ^ flip; });
}

}  // namespace braid::cpu
