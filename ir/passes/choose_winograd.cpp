#include <braid/ir/array_view.h>
#include <braid/ir/key.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/passes/choose_winograd.h>
#include <braid/ir/view.h>
#include <braid/ir/weights.h>

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

namespace braid::passes {
namespace {

/// Counts the products for each channel and filter. As measured, the filters' transform costs as
/// much as ten more tiles, and those of a tile as much as a few more channels and filters.
bool is_quicker(const Instruction& conv) {
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const Shape& weights = conv.inputs[1].shape;
  // With fewer, the kernel would often find too few inputs that are not zero, and add directly.
  constexpr std::int64_t fewest_channels = 16;
  if (weights[1] < fewest_channels) return false;
  double direct = real(conv.outputs[0].shape[0]);
  double tiles = direct;
  double products = 1;
  for (const WindowAxis& axis : window_of(conv)) {
    direct *= real(axis.output * axis.window);
    const std::int64_t run = axis.window > 1 ? 2 * axis.dilation : 1;
    tiles *= real(axis.output / run * ((run + 1) / 2) + std::min(axis.output % run, run / 2));
    if (axis.window > 1) products *= real(axis.window + (axis.window + 2) / 3);
  }
  // Half-precision filters are widened first.
  const double filters = conv.inputs[1].dtype == DType::Float32 ? 10 : 20;
  return (tiles + filters) * products * (1.05 + 5 / real(weights[1]) + 4 / real(weights[0])) <
         direct;
}

/// The method mixes the taps of a window, so each result has rounding errors of the size of the
/// strongest. That shows if a filter or a channel all but ignores a tap, as a mask or a shift does.
bool has_even_taps(Array value, View weights) {
  if (std::exchange(weights.dtype, DType::Float32) != DType::Float32)
    value = value.converted(DType::Float32);
  constexpr double least_share = 1.0 / 1024;  // Of the squares.
  const std::int64_t filters = weights.shape[0];
  const std::int64_t channels = weights.shape[1];
  const View window = select_axes(weights, other_axes({0, 1}, weights.rank()));
  std::vector<std::int64_t> offsets;
  for (std::int64_t i = 0; i < window.size(); ++i) {
    const std::int64_t across = window.shape.back();
    offsets.push_back(i / across * window.strides[0] + i % across * window.strides.back());
  }
  const std::int64_t taps = std::ssize(offsets);
  const auto* const first = reinterpret_cast<const float*>(address_of(value, weights));
  std::vector<double> squares((filters + channels) * taps);
  for (std::int64_t filter = 0; filter < filters; ++filter) {
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      const float* const own = first + filter * weights.strides[0] + channel * weights.strides[1];
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const double weight = own[offsets[tap]];
        squares[filter * taps + tap] += weight * weight;
        squares[(filters + channel) * taps + tap] += weight * weight;
      }
    }
  }
  for (auto row = squares.begin(); row != squares.end(); row += taps) {
    const double least = least_share * *std::max_element(row, row + taps);
    if (!std::all_of(row, row + taps, [&](double sum) { return sum >= least; })) return false;
  }
  return true;
}

/// Derived, so that the program for another size need not read the weights again.
bool is_accurate(const Tensor& tensor, const View& weights) {
  if (tensor.role != Role::Constant || tensor.varies_with_sizes) return false;
  const TensorType flag = {DType::Bool, {}};
  Key recipe;
  recipe.add(std::string_view("even taps"), weights.offset, weights.shape, weights.strides);
  const auto test = [=](std::span<const Array> sources) {
    return Array::from_integers(flag, {has_even_taps(sources[0], weights) ? 1 : 0});
  };
  return derive(recipe.take(), {tensor.value}, flag, test).elements<bool>()[0];
}

}  // namespace

Program choose_winograd(Program program) {
  for (Instruction& conv : program.instructions) {
    if (conv.opcode == op::conv && !is_wrapped(conv) && fits_winograd(conv) && is_quicker(conv) &&
        is_accurate(program.tensors[conv.inputs[1].tensor], conv.inputs[1]))
      attr::winograd.set(conv.attributes, true);
  }
  return program;
}

}  // namespace braid::passes
