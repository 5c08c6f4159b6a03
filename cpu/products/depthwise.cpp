// A depthwise convolution, a line of results at a time. Neighbouring windows overlap, so each pixel
// is loaded once for all of them. Terms are added in the same order as in the general kernel.

#include <braid/cpu/costs.h>
#include <braid/cpu/products/conv.h>
#include <braid/cpu/products/results.h>
#include <braid/cpu/simd/convs.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <optional>
#include <vector>

namespace braid::cpu {
namespace {

class SlidingDepthwise final : public Kernel {
 public:
  SlidingDepthwise(const Instruction& conv, const WindowAxis& down, const WindowAxis& across)
      : loop_(find_conv_loops().depthwise[across.window / 2 - 1][across.stride - 1]),
        down_(down),
        across_(across),
        images_(conv.outputs[0].shape[0]),
        x_(Staged::pixels(*this, conv.inputs[0], DType::Float32)),
        w_(*this, select_axes(conv.inputs[1], filters_last_order(conv.inputs[1].rank())),
           conv.inputs[1].rank() - 1, DType::Float32),
        results_(*this, results_of(conv), conv.inputs[1].rank() - 1, DType::Float32),
        clamp_(as_clamp(conv.epilogue)),
        lists_(reserve(down.window * list_length(most_pixels), DType::UInt64)),
        zeros_(conv.outputs[0].shape[1]) {
    name = "depthwise conv";
    const std::int64_t vectors = conv.outputs[0].size() / find_conv_loops().lanes;
    cost_us = depthwise_cost_us(vectors, down.window * across.window);
    if (clamp_) return;
    activation_.emplace(*this, conv.epilogue);
    cost_us += activation_cost_us(vectors);
  }

  void run(const Arguments& arguments) const override {
    std::byte* const scratch = arguments.scratch;
    const Matrix<float> x = x_.fetch<float>(arguments.operands[0], scratch);
    const Matrix<float> w = w_.fetch<float>(arguments.operands[1], scratch);
    const Product::Operands whole = start_conv(results_, nullptr, arguments);
    const auto** const lists = as<const float*>(scratch + lists_);
    for (std::int64_t line = 0; line < images_ * down_.output; ++line) {
      for (std::int64_t first = 0; first < across_.output; first += most_pixels) {
        const std::int64_t pixels = std::min(most_pixels, across_.output - first);
        list_pixels(x, line, first, list_length(pixels), lists);
        const ConvResults to = conv_results(band_of(whole, line * across_.output + first, pixels),
                                            clamp_.value_or(Clamp{}));
        loop_({.x = lists,
               .lines = down_.window,
               .line_length = list_length(pixels),
               .w = w.data,
               .w_stride = w.layout.leading,
               .pixels = pixels,
               .channels = whole.columns,
               .results = to});
        if (activation_) activation_->apply(to.y, pixels, whole.columns, to.y_stride, scratch);
      }
    }
    results_.flush(arguments.operands.back(), scratch);
  }

 private:
  static constexpr std::int64_t most_pixels = 112;

  [[nodiscard]] std::int64_t list_length(std::int64_t pixels) const {
    return (pixels + DepthwiseLine::spare_pixels - 1) * across_.stride + across_.window;
  }

  /// For the results of a line, from `first` on.
  void list_pixels(const Matrix<float>& x, std::int64_t line, std::int64_t first,
                   std::int64_t length, const float** list) const {
    const std::int64_t left = first * across_.stride - across_.before;
    const std::int64_t end = std::min(length, across_.input - left);
    for (std::int64_t tap = 0; tap < down_.window; ++tap, list += length) {
      std::fill_n(list, length, zeros_.data());
      const std::int64_t row =
          line % down_.output * down_.stride + tap * down_.dilation - down_.before;
      if (row < 0 || row >= down_.input) continue;
      const std::int64_t origin = (line / down_.output * down_.input + row) * across_.input + left;
      for (std::int64_t i = std::max<std::int64_t>(-left, 0); i < end; ++i)
        list[i] = x.row(origin + i);
    }
  }

  DepthwiseLoop loop_;
  WindowAxis down_, across_;
  std::int64_t images_;
  Staged x_, w_;
  Results results_;
  std::optional<Clamp> clamp_;
  std::optional<ActivationLoop> activation_;
  std::size_t lists_;
  std::vector<float> zeros_;  ///< A pixel of padding.
};

}  // namespace

KernelPointer make_sliding_depthwise(const Instruction& conv) {
  // The general kernel adds a longer sum in blocks, and a slice of one channel goes there.
  constexpr std::int64_t most_taps = 512;
  if (!is_depthwise(conv) || attribute(conv, attr::groups) == 1) return nullptr;
  const std::vector<WindowAxis> axes = window_of(conv);
  const WindowAxis& across = axes.back();
  const WindowAxis down = axes.size() == 2 ? axes[0] : WindowAxis{};
  const bool has_loop = across.window % 2 == 1 && across.window >= 3 && across.window <= 7 &&
                        across.stride <= 2 && across.dilation == 1;
  if (!has_loop || axes.size() > 2 || down.window * across.window > most_taps ||
      arithmetic_type(conv) != DType::Float32)
    return nullptr;
  return std::make_unique<SlidingDepthwise>(conv, down, across);
}

}  // namespace braid::cpu
