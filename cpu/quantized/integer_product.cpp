// Integer convolutions, and matmuls as convolutions whose window is one pixel. Sums are exact, so
// no way of cutting the work can change a bit.

#include <braid/cpu/quantized/epilogue.h>
#include <braid/cpu/quantized/padded_image.h>
#include <braid/cpu/quantized/strips.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::cpu {
namespace {

using Form = PaddedImage::Form;

struct Convolution {
  std::int64_t batch_axes;
  View x;                    ///< [batch..., spatial..., channels]
  View w;                    ///< [batch..., filters, window..., channels of a group]
  std::vector<View> others;  ///< The extras and the result, as [batch..., spatial..., filters].
  std::vector<WindowAxis> axes;
  std::int64_t groups = 1;
  bool is_depthwise = false;

  [[nodiscard]] View one(const View& view) const {
    return select_axes(view, other_axes(all_axes(batch_axes), view.rank()));
  }

  [[nodiscard]] View batch_of(const View& view) const {
    View batch = in_bytes(select_axes(view, all_axes(batch_axes)));
    if (view.size() == 0) std::ranges::fill(batch.strides, 0);
    return batch;
  }
};

Convolution of_matmul(const Instruction& matmul) {
  const std::vector<View> operands = matmul_operands(matmul);
  const std::int64_t rows = operands[0].shape.end()[-2];
  return {.batch_axes = operands[0].rank() - 2,
          .x = operands[0],
          .w = transposed(operands[1]),
          .others = {operands.begin() + 2, operands.end()},
          .axes = {{.input = rows, .output = rows}}};
}

Convolution of_conv(const Instruction& conv) {
  std::vector<View> operands = operands_of(conv);
  operands.erase(operands.begin() + fill_input);
  for (View& view : operands) view = select_axes(view, channels_last_order(view.rank()));
  View& w = operands[1];
  w.shape.insert(w.shape.begin(), operands[0].shape[0]);
  w.strides.insert(w.strides.begin(), 0);
  return {.batch_axes = 1,
          .x = operands[0],
          .w = w,
          .others = {operands.begin() + 2, operands.end()},
          .axes = window_of(conv),
          .groups = is_depthwise(conv) ? 1 : attribute(conv, attr::groups),
          .is_depthwise = is_depthwise(conv)};
}

/// Goes through the result a panel of columns at a time, and down each in tiles.
class IntegerProduct : public Kernel {
 public:
  void run(const Arguments& arguments) const final {
    std::byte* const scratch = arguments.scratch;
    const std::byte* const* windows = image_.start(arguments.operands[fill_input], scratch);
    for (std::int64_t i = 0, count = x_batch_.size(); i < count; ++i) {
      const Lines pixels = image_.pixels(arguments.operands[0] + offset_of(x_batch_, i), scratch);
      const std::byte* weights = arguments.operands[1] + offset_of(w_batch_, i);
      epilogue_.start_matrix(arguments, i);
      for (std::int64_t group = 0; group < groups_; ++group) {
        image_.load(pixels, group, scratch);
        for (std::int64_t first = 0; first < filters_; first += width_)
          run_panel(windows, weights, group, first, scratch);
      }
      epilogue_.finish_matrix(arguments, i);
    }
  }

 protected:
  /// Tiles have a multiple of `strip` columns.
  IntegerProduct(const Convolution& conv, const Expression& epilogue, Form form, std::int64_t strip)
      : filters_(conv.others.back().shape.back() / conv.groups),
        width_(std::min(panel_columns, round_up(filters_, strip))),
        image_(*this, conv.one(conv.x), conv.axes, conv.x.shape.back() / conv.groups, form),
        groups_(conv.groups),
        strip_(strip),
        tile_rows_(std::min(image_.windows(), Block::tile_rows * (panel_columns / width_))),
        x_batch_(conv.batch_of(conv.x)),
        w_batch_(conv.batch_of(conv.w)),
        epilogue_(*this, epilogue, DType::Int32, conv.others, conv.batch_axes, tile_rows_, width_),
        sums_(reserve(tile_rows_ * width_, DType::Int32)) {}

  /// Prepares the weights of a group's filters from `first` on, and tells `tile` about them.
  virtual void start_panel(const std::byte* weights, std::int64_t group, std::int64_t first,
                           IntegerTile& tile, std::byte* scratch) const = 0;

  const QuantizedLoops& loops_ = find_quantized_loops();
  void (*multiply_)(IntegerTile) = nullptr;
  std::int64_t filters_, width_;  ///< Of a group, and of a panel.
  PaddedImage image_;
  std::vector<std::int64_t> runs_;

 private:
  void run_panel(const std::byte* const* windows, const std::byte* weights, std::int64_t group,
                 std::int64_t first, std::byte* scratch) const {
    constexpr double long_us = 1000;
    if (cost_us > long_us) check_interrupt();
    const std::int64_t columns = std::min(width_, filters_ - first);
    TileEpilogue::Tile place{.scratch = scratch,
                             .sums = scratch + sums_,
                             .column = group * filters_ + first,
                             .columns = columns,
                             .width = round_up(columns, strip_)};
    IntegerTile tile{.columns = place.width,
                     .runs = runs_.data(),
                     .run_count = std::ssize(runs_),
                     .sums = as<std::int32_t>(place.sums)};
    start_panel(weights, group, first, tile, scratch);
    epilogue_.start_columns(place);
    for (; place.row < image_.windows(); place.row += tile_rows_) {
      tile.rows = windows + place.row;
      tile.row_count = place.rows = std::min(tile_rows_, image_.windows() - place.row);
      multiply_(tile);
      tile.next = nullptr;
      epilogue_.finish_tile(place);
    }
  }

  std::int64_t groups_, strip_, tile_rows_;
  View x_batch_, w_batch_;
  TileEpilogue epilogue_;
  std::size_t sums_;
};

class DenseProduct final : public IntegerProduct {
 public:
  DenseProduct(const Convolution& conv, const Expression& epilogue)
      : IntegerProduct(conv, epilogue, form_for(conv), find_quantized_loops().integer_width),
        strips_(*this, slice(conv.one(conv.w), 0, 0, filters_), run_axes(conv), conv.w.dtype,
                loops_.integer_width),
        panel_(reserve(width_ / loops_.integer_width * strips_.bytes(), DType::UInt8)) {
    multiply_ = loops_.multiply_integers[conv.w.dtype == DType::Int8 ? 1 : 0];
    runs_ = image_.offsets(conv.axes.back().dilation == 1);
    if (form_for(conv) == Form::OtherSign) {
      excess_ = reserve(width_, DType::Int32);
      zeros_.assign(4 * runs_.size() * strips_.run_words(), std::byte{0x80});
    }
  }

 private:
  /// VNNI multiplies unsigned bytes by signed ones.
  static Form form_for(const Convolution& conv) {
    if (find_quantized_loops().widens) return Form::Wide;
    return conv.x.dtype == conv.w.dtype ? Form::OtherSign : Form::Same;
  }

  /// Neighbouring taps make one run with their channels.
  static std::int64_t run_axes(const Convolution& conv) {
    return conv.axes.back().dilation == 1 && conv.one(conv.w).rank() > 2 ? 2 : 1;
  }

  void start_panel(const std::byte* weights, std::int64_t group, std::int64_t first,
                   IntegerTile& tile, std::byte* scratch) const override {
    weights = strips_.column(weights, group * filters_);
    std::byte* to = scratch + panel_;
    tile.weights = to;
    tile.strip_bytes = strips_.bytes();
    tile.run_words = strips_.run_words();
    for (std::int64_t done = 0; done < tile.columns; done += loops_.integer_width) {
      strips_.fetch(weights, first + done, to, scratch);
      to += strips_.bytes();
    }
    if (first + width_ < filters_) tile.next = strips_.column(weights, first + width_);
    if (zeros_.empty()) return;

    // The change of sign has added to each sum what a row of zeros now gives.
    const std::byte* const row = zeros_.data();
    const std::int64_t start = 0;
    auto* const excess = as<std::int32_t>(scratch + excess_);
    multiply_({.rows = &row,
               .row_count = 1,
               .columns = tile.columns,
               .runs = &start,
               .run_count = 1,
               .run_words = std::ssize(zeros_) / 4,
               .weights = tile.weights,
               .strip_bytes = tile.strip_bytes,
               .sums = excess});
    tile.excess = excess;
  }

  Strips strips_;
  std::size_t panel_, excess_ = 0;  ///< In scratch.
  std::vector<std::byte> zeros_;    ///< With the other sign, if the image gets that.
};

class DepthwiseProduct final : public IntegerProduct {
 public:
  DepthwiseProduct(const Convolution& conv, const Expression& epilogue)
      : IntegerProduct(conv, epilogue, Form::Wide, find_quantized_loops().block_width),
        tap_length_(round_up(filters_, loops_.block_width)),
        widen_(copy_by_taps(conv.one(conv.w))) {
    multiply_ = loops_.multiply_depthwise;
    runs_ = image_.offsets(false);
    weights_ = reserve(std::ssize(runs_) * tap_length_, DType::Int16);
    shifted_ = reserve(std::ssize(runs_), DType::Int64);
  }

 private:
  [[nodiscard]] Copy copy_by_taps(const View& filters) const {
    Axes order = all_axes(filters.rank());
    std::rotate(order.begin(), order.begin() + 1, order.end());
    const View by_taps = select_axes(filters, order);
    TensorType type{DType::Int16, by_taps.shape};
    type.shape.back() = tap_length_;
    return {by_taps, slice(whole_view(0, type), by_taps.rank() - 1, 0, filters_)};
  }

  void start_panel(const std::byte* weights, std::int64_t /*group*/, std::int64_t first,
                   IntegerTile& tile, std::byte* scratch) const override {
    if (first == 0) widen_(weights, scratch + weights_);
    tile.weights = scratch + weights_ + 2 * first;
    tile.strip_bytes = 2 * tap_length_;
    auto* const shifted = as<std::int64_t>(scratch + shifted_);
    std::ranges::transform(runs_, shifted, [&](std::int64_t tap) { return tap + 2 * first; });
    tile.runs = shifted;
  }

  std::int64_t tap_length_;
  Copy widen_;
  std::size_t weights_, shifted_;  ///< In scratch.
};

}  // namespace

KernelPointer make_integer_matmul(const Instruction& instruction) {
  return std::make_unique<DenseProduct>(of_matmul(instruction), instruction.epilogue);
}

KernelPointer make_integer_conv(const Instruction& instruction) {
  const Convolution conv = of_conv(instruction);
  if (conv.is_depthwise) return std::make_unique<DepthwiseProduct>(conv, instruction.epilogue);
  return std::make_unique<DenseProduct>(conv, instruction.epilogue);
}

}  // namespace braid::cpu
