// With channels last, a convolution is a product: a row for each output pixel, times the filters.
// A row is a list of the pixels under its window. Pixels with few channels are copied instead, a
// band at a time, so that they are multiplied while still in the cache.

#include <braid/cpu/costs.h>
#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/windows.h>
#include <braid/cpu/products/conv.h>
#include <braid/cpu/products/results.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <vector>

namespace braid::cpu {
namespace {

/// Whether it has groups with as many filters as channels, and so few that they share vectors.
bool has_depthwise_loop(const Instruction& conv) {
  const Shape& w = conv.inputs[1].shape;
  const std::int64_t groups = attribute(conv, attr::groups);
  if (groups == 1 || w[0] != groups * w[1]) return false;
  return w[1] == 1 ||
         (arithmetic_type(conv) == DType::Float32 && (w[1] == 2 || w[1] == 4 || w[1] == 8));
}

Arithmetic arithmetic_of(const Instruction& conv) {
  const View& w = conv.inputs[1];
  if (w.shape[1] == 1 || has_depthwise_loop(conv)) return plain_arithmetic(arithmetic_type(conv));
  return best_arithmetic(arithmetic_type(conv), conv.inputs[0].dtype, w.dtype,
                         w.size() / w.shape[0]);
}

/// Where a convolution's rows come from.
enum class Rows : std::uint8_t {
  Pixels,   ///< Each is a pixel of the input, where it lies.
  Patches,  ///< Each is a copy of the pixels under its window.
  Taps,     ///< Each is a list of those pixels.
};

Rows rows_for(const Instruction& conv, const Windows& windows, const Arithmetic& arithmetic) {
  if (has_depthwise_loop(conv)) return Rows::Taps;
  if (windows.is_pointwise()) return Rows::Pixels;
  constexpr std::int64_t fewest_channels = 16;
  const std::int64_t channels = conv.inputs[1].shape[1];
  const bool repays_list =
      channels >= fewest_channels && channels % arithmetic.terms_per_lane() == 0;
  return repays_list ? Rows::Taps : Rows::Patches;
}

class Conv final : public Kernel {
 public:
  explicit Conv(const Instruction& instruction)
      : Conv(instruction, instruction.inputs[1], arithmetic_of(instruction)) {}

  void run(const Arguments& arguments) const override {
    std::byte* const scratch = arguments.scratch;
    const Lines x = lines_of(x_, arguments.operands[0], scratch);
    const Product::Operands whole =
        start_conv(results_, lines_of(w_, arguments.operands[1], scratch).data, arguments);
    for (std::int64_t first = 0; first < whole.rows; first += product_.band_rows()) {
      for (std::int64_t group = 0; group < groups_; ++group) {
        Product::Operands band = group_of(band_of(whole, first, product_.band_rows()), group);
        find_rows(band, first, {x.data + group * group_x_bytes_, x.stride});
        product_.run_band(band);
      }
    }
    results_.flush(arguments.operands.back(), scratch);
  }

 private:
  Conv(const Instruction& instruction, const View& w, const Arithmetic& arithmetic)
      : windows_(instruction),
        rows_(rows_for(instruction, windows_, arithmetic)),
        groups_(has_depthwise_loop(instruction) ? 1 : attribute(instruction, attr::groups)),
        group_x_bytes_(w.shape[1] * width_of(arithmetic.factors)),
        group_y_bytes_(w.shape[0] / groups_ * width_of(arithmetic.sums)),
        row_bytes_(windows_.taps() *
                   (rows_ == Rows::Taps ? width_of(DType::UInt64) : group_x_bytes_)),
        x_(Staged::pixels(*this, instruction.inputs[0], arithmetic.factors)),
        w_(*this, select_axes(w, filters_last_order(w.rank())), w.rank() - 1, w.dtype,
           Staged::Order::Either),
        group_w_bytes_(
            w.size() == 0 ? 0 : w.shape[0] / groups_ * w_.column_stride() * width_of(w.dtype)),
        results_(*this, results_of(instruction), w.rank() - 1, arithmetic.sums),
        product_(*this, form_of(instruction, arithmetic)) {
    cost_us = static_cast<double>(groups_) * product_.cost_us();
    if (rows_ == Rows::Pixels) return;
    band_ = reserve(product_.band_rows() * row_bytes_, DType::UInt8);
    cost_us += gathering_cost_us(instruction.outputs[0].size() / w.shape[0] * groups_, row_bytes_);
    if (has_depthwise_loop(instruction)) name = "depthwise conv";
    if (rows_ == Rows::Taps) zeros_.resize(std::max(group_x_bytes_, group_y_bytes_));
  }

  [[nodiscard]] Product::Form form_of(const Instruction& conv, const Arithmetic& arithmetic) const {
    const View& w = conv.inputs[1];
    const std::int64_t depth = windows_.taps() * w.shape[1];
    Product::Form form = {
        .loop = has_depthwise_loop(conv) ? Product::Loop::Depthwise : Product::Loop::Tiles,
        .arithmetic = arithmetic,
        .rows = conv.outputs[0].size() / w.shape[0],
        .columns = w.shape[0] / groups_,
        .depth = depth,
        .a_stride = rows_ == Rows::Pixels ? x_.row_stride() : depth,
        .b = {w.dtype, w_.row_stride(), w_.column_stride()},
        .activation = conv.epilogue,
        .tap_terms = rows_ == Rows::Taps ? w.shape[1] : 0};
    // Patches should stay in the cache, but the weights are read again for each band.
    constexpr std::int64_t cached_bytes = 384 << 10;
    const std::int64_t fewest = form.columns > 2 * panel_columns ? 108 : 48;
    if (rows_ == Rows::Patches)
      form.most_band_rows =
          std::clamp(cached_bytes / (row_bytes_ + 1), fewest, form.most_band_rows);
    return form;
  }

  [[nodiscard]] Product::Operands group_of(Product::Operands band, std::int64_t group) const {
    band.columns /= groups_;
    band.b += group * group_w_bytes_;
    return from_byte(band, group * group_y_bytes_);
  }

  /// For the output pixels from `first` on.
  void find_rows(Product::Operands& band, std::int64_t first, Lines x) const {
    std::byte* const room = band.scratch + band_;
    if (rows_ == Rows::Taps) {
      band.taps = as<const std::byte*>(room);
      windows_.list_taps(first, band.rows, x, zeros_.data(), as<const std::byte*>(room));
    } else if (rows_ == Rows::Patches) {
      band.a = room;
      windows_.gather_patches(first, band.rows, x, group_x_bytes_, room);
    } else {
      band.a = from_row(x, first).data;
    }
  }

  Windows windows_;
  Rows rows_;
  std::int64_t groups_, group_x_bytes_, group_y_bytes_;
  std::int64_t row_bytes_;  ///< Of a patch or a list.
  Staged x_, w_;
  std::int64_t group_w_bytes_;
  Results results_;
  Product product_;
  std::size_t band_ = 0;          ///< In scratch: the band's patches or lists.
  std::vector<std::byte> zeros_;  ///< A pixel of padding.
};

}  // namespace

std::vector<View> results_of(const Instruction& conv) {
  std::vector<View> views;
  for (std::size_t i = bias_input; i < conv.inputs.size(); ++i) views.push_back(addend_of(conv, i));
  views.push_back(conv.outputs[0]);
  for (View& view : views) view = select_axes(view, channels_last_order(view.rank()));
  return views;
}

Product::Operands start_conv(const Results& results, const std::byte* weights,
                             const Arguments& arguments) {
  const auto operand = [&](std::size_t k) {
    return arguments.operands[std::min(k, arguments.operands.size() - 1)];
  };
  return results.start(weights, operand(bias_input), operand(residual_input),
                       arguments.operands.back(), arguments.scratch);
}

Product::Operands from_byte(Product::Operands operands, std::int64_t bytes) {
  operands.c += bytes;
  for (Lines* addend : {&operands.bias, &operands.residual}) {
    if (addend->data != nullptr) addend->data += bytes;
  }
  return operands;
}

ConvResults conv_results(const Product::Operands& operands, Clamp clamp) {
  constexpr std::int64_t width = sizeof(float);
  return {.y = as<float>(operands.c),
          .bias = reinterpret_cast<const float*>(operands.bias.data),
          .residual = reinterpret_cast<const float*>(operands.residual.data),
          .y_stride = operands.c_stride / width,
          .residual_stride = operands.residual.stride / width,
          .clamp = clamp};
}

KernelPointer make_conv(const Instruction& instruction) {
  // Pairs of bfloat16 save more than Winograd's method, which needs float32.
  if (uses_winograd(instruction) && arithmetic_of(instruction).terms_per_lane() == 1)
    return make_winograd(instruction);
  if (KernelPointer sliding = make_sliding_depthwise(instruction)) return sliding;
  return std::make_unique<Conv>(instruction);
}

}  // namespace braid::cpu
