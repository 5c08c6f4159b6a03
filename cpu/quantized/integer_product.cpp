// Integer convolutions, and matmuls as convolutions whose window is one pixel. Sums are exact, so
// no way of cutting the work can change a bit.

#include <braid/cpu/quantized/epilogue.h>
#include <braid/cpu/quantized/padded_image.h>
#include <braid/cpu/quantized/strips.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <span>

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
  IntegerProduct(const Convolution& conv, const Expression& epilogue, Form form)
      : filters_(conv.others.back().shape.back() / conv.groups),
        width_(std::min(panel_columns, round_up(filters_, loops_.width))),
        image_(*this, conv.one(conv.x), conv.axes, conv.x.shape.back() / conv.groups, form),
        groups_(conv.groups),
        tile_rows_(std::min(image_.windows(), rows_for(width_))),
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
  /// Enough that the epilogue's loops are long, and few enough that they stay in the cache.
  [[nodiscard]] std::int64_t rows_for(std::int64_t width) const {
    constexpr std::int64_t sums = 512;
    return sums / width / loops_.integer_rows * loops_.integer_rows;
  }

  void run_panel(const std::byte* const* windows, const std::byte* weights, std::int64_t group,
                 std::int64_t first, std::byte* scratch) const {
    constexpr double long_us = 1000;
    if (cost_us > long_us) check_interrupt();
    const std::int64_t columns = std::min(width_, filters_ - first);
    TileEpilogue::Tile place{.scratch = scratch,
                             .sums = scratch + sums_,
                             .column = group * filters_ + first,
                             .columns = columns,
                             .width = round_up(columns, loops_.width)};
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

  std::int64_t groups_, tile_rows_;
  View x_batch_, w_batch_;
  TileEpilogue epilogue_;
  std::size_t sums_;
};

class DenseProduct final : public IntegerProduct {
 public:
  /// The instructions multiply unsigned bytes by signed ones.
  DenseProduct(const Convolution& conv, const Expression& epilogue)
      : IntegerProduct(conv, epilogue, conv.x.dtype == conv.w.dtype ? Form::OtherSign : Form::Same),
        is_signed_(conv.w.dtype == DType::Int8),
        halve_(loops_.halve[is_signed_ ? 1 : 0]),
        strips_(*this, slice(conv.one(conv.w), 0, 0, filters_), run_axes(conv), conv.w.dtype,
                loops_.width),
        strip_bytes_(strips_.bytes() * (halve_ != nullptr ? 2 : 1)) {
    multiply_ = loops_.multiply_integers[is_signed_ ? 1 : 0];
    runs_ = image_.offsets(conv.axes.back().dilation == 1);
    words_ = std::ssize(runs_) * strips_.run_words();
    panel_ = reserve(width_ / loops_.width * strip_bytes_, DType::UInt8);
    halved_ = reserve(width_ / loops_.width * (words_ + 2), DType::Int64);
    excess_ = reserve(width_, DType::Int32);
    if (conv.x.dtype == conv.w.dtype) ones_.assign(4 * words_, std::byte{1});
  }

 private:
  /// Neighbouring taps make one run with their channels.
  static std::int64_t run_axes(const Convolution& conv) {
    return conv.axes.back().dilation == 1 && conv.one(conv.w).rank() > 2 ? 2 : 1;
  }

  void start_panel(const std::byte* weights, std::int64_t group, std::int64_t first,
                   IntegerTile& tile, std::byte* scratch) const override {
    weights = strips_.column(weights, group * filters_);
    const std::int64_t count = tile.columns / loops_.width;
    std::byte* const panel = scratch + panel_;
    tile.weights = panel;
    tile.strip_bytes = strip_bytes_;
    tile.run_words = strips_.run_words();
    for (std::int64_t i = 0; i < count; ++i)
      strips_.fetch(weights, first + i * loops_.width, panel + i * strip_bytes_, scratch);
    if (!ones_.empty()) tile.excess = find_excess(tile, as<std::int32_t>(scratch + excess_));
    if (first + width_ < filters_) tile.next = strips_.column(weights, first + width_);
    if (halve_ == nullptr) return;
    auto* const halved = as<std::int64_t>(scratch + halved_);
    tile.row_count = image_.windows();
    for (std::int64_t i = 0; i < count; ++i)
      halve_(tile, panel + i * strip_bytes_, halved + i * (words_ + 2));
    tile.halved = halved;
  }

  /// The change of sign has moved each term of the image by 128.
  const std::int32_t* find_excess(IntegerTile tile, std::int32_t* excess) const {
    const std::byte* const row = ones_.data();
    const std::int64_t start = 0;
    tile.rows = &row;
    tile.runs = &start;
    tile.row_count = tile.run_count = 1;
    tile.run_words = words_;
    tile.sums = excess;
    multiply_(tile);
    for (std::int32_t& sum : std::span(excess, tile.columns))
      sum = static_cast<std::int32_t>(std::int64_t{sum} * (is_signed_ ? 128 : -128));
    return excess;
  }

  bool is_signed_;
  Halving halve_;
  Strips strips_;
  std::int64_t strip_bytes_, words_;
  std::size_t panel_, halved_, excess_;  ///< In scratch.
  std::vector<std::byte> ones_;          ///< A row of them, if the image changes its sign.
};

class DepthwiseProduct final : public IntegerProduct {
 public:
  DepthwiseProduct(const Convolution& conv, const Expression& epilogue)
      : IntegerProduct(conv, epilogue, Form::Wide),
        tap_length_(round_up(filters_, loops_.width)),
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

/// A decoder's or a recurrent cell's step.
class RowProduct final : public Kernel {
 public:
  static bool takes(const Convolution& conv) {
    const auto is_single = [](const WindowAxis& axis) {
      return axis.input == 1 && axis.window == 1 && axis.before == 0 && axis.after == 0;
    };
    return conv.groups == 1 && std::ranges::all_of(conv.axes, is_single) &&
           conv.w.shape.back() >= IntegerRow::fewest_terms && conv.x.strides.back() == 1 &&
           conv.w.strides.back() == 1;
  }

  RowProduct(const Convolution& conv, const Expression& epilogue)
      : multiply_(find_quantized_loops().multiply_row[conv.x.dtype == DType::Int8 ? 1 : 0]
                                                     [conv.w.dtype == DType::Int8 ? 1 : 0]),
        depth_(conv.w.shape.back()),
        columns_(conv.others.back().shape.back()),
        column_stride_(conv.one(conv.w).strides[0]),
        width_(std::min(columns_, most_columns)),
        x_batch_(conv.batch_of(conv.x)),
        w_batch_(conv.batch_of(conv.w)),
        epilogue_(*this, epilogue, DType::Int32, conv.others, conv.batch_axes, 1, width_),
        sums_(reserve(width_, DType::Int32)) {}

  void run(const Arguments& arguments) const override {
    TileEpilogue::Tile tile{
        .scratch = arguments.scratch, .sums = arguments.scratch + sums_, .rows = 1};
    for (std::int64_t i = 0, count = x_batch_.size(); i < count; ++i) {
      const std::byte* const terms = arguments.operands[0] + offset_of(x_batch_, i);
      const std::byte* const weights = arguments.operands[1] + offset_of(w_batch_, i);
      epilogue_.start_matrix(arguments, i);
      for (tile.column = 0; tile.column < columns_; tile.column += width_) {
        check_interrupt();
        tile.columns = tile.width = std::min(width_, columns_ - tile.column);
        multiply_({terms,
                   {weights + tile.column * column_stride_, column_stride_},
                   depth_,
                   tile.columns,
                   as<std::int32_t>(tile.sums)});
        epilogue_.start_columns(tile);
        epilogue_.finish_tile(tile);
      }
      epilogue_.finish_matrix(arguments, i);
    }
  }

 private:
  static constexpr std::int64_t most_columns = 128;

  void (*multiply_)(IntegerRow);
  std::int64_t depth_, columns_, column_stride_, width_;
  View x_batch_, w_batch_;
  TileEpilogue epilogue_;
  std::size_t sums_;
};

KernelPointer make_product(const Convolution& conv, const Expression& epilogue) {
  if (conv.is_depthwise) return std::make_unique<DepthwiseProduct>(conv, epilogue);
  if (RowProduct::takes(conv)) return std::make_unique<RowProduct>(conv, epilogue);
  return std::make_unique<DenseProduct>(conv, epilogue);
}

}  // namespace

KernelPointer make_integer_matmul(const Instruction& instruction) {
  return make_product(of_matmul(instruction), instruction.epilogue);
}

KernelPointer make_integer_conv(const Instruction& instruction) {
  return make_product(of_conv(instruction), instruction.epilogue);
}

}  // namespace braid::cpu
