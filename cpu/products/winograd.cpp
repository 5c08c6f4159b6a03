// Winograd's F(2, 3) gives two results of a window of three taps from four products instead of six,
// and along two axes four results from 16 instead of 36 (Lavin and Gray, 2016). A *tile* of pixels
// and the filters are each transformed into 4 or 16 *points*. Each point is one matrix product over
// the channels, and the sums are transformed back. A longer window is cut into *pieces* of up to
// three taps, which add to the same sums.
//
// The filters are transformed here, a block at a time. That costs a few percent, but the weights
// take no more memory, and the results that `results` cannot vouch for can be worked out directly.

#include <braid/cpu/costs.h>
#include <braid/cpu/kernels/windows.h>
#include <braid/cpu/products/conv.h>
#include <braid/cpu/products/even_parts.h>
#include <braid/cpu/products/results.h>
#include <braid/cpu/simd/convs.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <span>
#include <vector>

namespace braid::cpu {
namespace {

std::int64_t rounded_up(std::int64_t length, std::int64_t grain) {
  return parts_of(length, grain) * grain;
}

/// An odd number of cache lines, so that rows which are so far apart fall in different sets.
std::int64_t odd_lines(std::int64_t floats) { return (parts_of(floats, 16) | 1) * 16; }

/// Three taps along one axis, of which those from `first` to before `end` are in the window.
struct Piece {
  std::int64_t origin, first, end;

  /// The first point has only the first tap, and the last only the last.
  [[nodiscard]] bool has_point(std::int64_t point) const {
    return (point != 0 || first == 0) && (point != 3 || end == 3);
  }
};

/// Along an axis of this `length`, a tile has `count` pixels, from `shift` after its start on.
struct Side {
  std::int64_t length, shift, count, dilation;

  /// A bit for each that is in the image, `spacing` apart.
  [[nodiscard]] unsigned inside(std::int64_t start, std::int64_t spacing) const {
    std::int64_t at = start + shift;
    if (spacing == 1 && at >= 0 && at + (count - 1) * dilation < length) return (1U << count) - 1;
    unsigned bits = 0;
    for (std::int64_t i = 0; i < count; ++i, at += dilation)
      bits |= (at >= 0 && at < length ? 1U : 0U) << (i * spacing);
    return bits;
  }
};

/// Tiles along one axis. If the window has one tap there, a tile has one of everything.
struct TiledAxis : WindowAxis {
  explicit TiledAxis(const WindowAxis& axis) : WindowAxis(axis) {
    if (window == 1) {
      dilation = 1;
      pieces = {{0, 0, 1}};
      tiles = output;
      return;
    }
    results = 2;
    taps = 3;
    points = 4;
    // A short piece comes before a whole one, and a single tap is a piece's middle one. So no
    // result is ever mixed with a pixel outside its window.
    for (std::int64_t tap = 0; tap < window;) {
      const std::int64_t count = window - tap == 4 ? 1 : window - tap == 5 ? 2 : 3;
      pieces.push_back(count == 1 ? Piece{tap - 1, 1, 2} : Piece{tap, 0, count});
      tap += count;
    }
    tiles = output / (2 * dilation) * dilation + std::min(output % (2 * dilation), dilation);
  }

  /// A tile's first result. Its others, and its pixels, follow a dilation apart.
  [[nodiscard]] std::int64_t start(std::int64_t tile) const {
    return dilation == 1 ? tile * results : tile + tile / dilation * dilation;
  }

  [[nodiscard]] Side input_side(const Piece& piece) const {
    return {input, piece.origin * dilation - before, points, dilation};
  }
  [[nodiscard]] Side result_side() const { return {output, 0, results, dilation}; }

  std::int64_t results = 1, taps = 1, points = 1, tiles = 0;
  std::vector<Piece> pieces;
};

/// Some channels of one piece of the window.
struct Step {
  Piece down, across;
  std::int64_t first_channel = 0, channels = 0;
  std::vector<std::int64_t> points;  ///< Those whose filters are not all zeros.
};

class Winograd final : public Kernel {
 public:
  explicit Winograd(const Instruction& conv) : Winograd(conv, conv.inputs[1], window_of(conv)) {}

  void run(const Arguments& arguments) const override {
    std::byte* const scratch = arguments.scratch;
    const Matrix<float> x = x_.fetch<float>(arguments.operands[0], scratch);
    const Product::Operands whole =
        start_conv(results_, lines_of(w_, arguments.operands[1], scratch).data, arguments);
    std::array<TilePixels, most_band_tiles> tiles;
    for (std::int64_t first = 0; first < tiles_; first += band_tiles_) {
      const std::span band(tiles.data(), std::min(band_tiles_, tiles_ - first));
      transform_inputs(x, first, band, scratch);
      place(first, band, down_.result_side(), across_.result_side());
      for (std::int64_t column = 0; column < columns_; column += columns_at(column)) {
        if (cost_us > 1000) check_interrupt();
        multiply(whole, std::ssize(band), column, first == 0 || !keeps_filters_);
        transform_results(x, whole, band, column);
      }
    }
    if (activation_) {
      activation_->apply(as<float>(whole.c), whole.rows, columns_,
                         whole.c_stride / width_of(DType::Float32), scratch);
    }
    results_.flush(arguments.operands.back(), scratch);
  }

 private:
  static constexpr std::int64_t most_band_tiles = 192;

  Winograd(const Instruction& conv, const View& w, const std::vector<WindowAxis>& axes)
      : down_(axes.size() == 2 ? axes[0] : WindowAxis{}),
        across_(axes.back()),
        points_(down_.points * across_.points),
        transforms_(loops_.transforms[points_ == 4 ? 0 : 1]),
        channels_(w.shape[1]),
        columns_(w.shape[0]),
        tiles_(conv.outputs[0].shape[0] * down_.tiles * across_.tiles),
        windows_(conv),
        x_(Staged::pixels(*this, conv.inputs[0], DType::Float32)),
        w_(*this, select_axes(w, filters_last_order(w.rank())), w.rank() - 1, DType::Float32),
        results_(*this, results_of(conv), w.rank() - 1, DType::Float32),
        clamp_(as_clamp(conv.epilogue)),
        direct_(*this, {.loop = Product::Loop::Tiles,
                        .arithmetic = plain_arithmetic(DType::Float32),
                        .rows = 1,
                        .columns = columns_,
                        .depth = windows_.taps() * channels_,
                        .a_stride = 0,
                        .b = {DType::Float32, w_.row_stride(), 1},
                        .activation = clamp_ ? conv.epilogue : Expression{},
                        .tap_terms = channels_}),
        taps_(reserve(windows_.taps(), DType::UInt64)),
        zeros_(channels_) {
    name = "winograd conv";
    if (!clamp_) activation_.emplace(*this, conv.epilogue);
    choose_steps();
    choose_bands();
    cost_us = estimate_us();
    if (activation_) cost_us += activation_cost_us(conv.outputs[0].size() / loops_.lanes);
  }

  /// These decide the order of the sums, so they depend on nothing that a slice changes. The sums
  /// of 16 points have more rounding error, and so are added in shorter blocks.
  void choose_steps() {
    depth_ = even_part(channels_, points_ == 4 ? 128 : 64, 16);
    for (const Piece& down : down_.pieces) {
      for (const Piece& across : across_.pieces) {
        Step step = {down, across};
        for (std::int64_t point = 0; point < points_; ++point) {
          if (down.has_point(point / across_.points) && across.has_point(point % across_.points))
            step.points.push_back(point);
        }
        for (; step.first_channel < channels_; step.first_channel += depth_) {
          step.channels = std::min(depth_, channels_ - step.first_channel);
          steps_.push_back(step);
        }
      }
    }
    // The last piece has every point, so it can start all the sums.
    std::ranges::reverse(steps_);
  }

  /// Few filters are transformed once and kept, and then a band can be small enough for the cache.
  /// Others are transformed again for each band, which must be large enough to repay that.
  void choose_bands() {
    constexpr std::int64_t most_kept_floats = 1 << 18;
    constexpr std::int64_t most_band_floats = 1 << 20;
    const std::int64_t matrices = std::ssize(steps_) * points_;
    const bool are_few = matrices * depth_ * columns_ <= most_kept_floats;
    const std::int64_t most_tiles = std::clamp<std::int64_t>(
        most_band_floats / (matrices * depth_) / 12 * 12, 60, most_band_tiles);
    band_tiles_ = even_part(tiles_, are_few ? 36 : most_tiles, 12);
    keeps_filters_ = are_few && band_tiles_ < tiles_;

    std::int64_t widest = 0;
    std::int64_t kept = 0;
    for (std::int64_t column = 0; column < columns_; column += columns_at(column)) {
      widest = std::max(widest, width_at(column));
      filter_starts_.push_back(keeps_filters_ ? kept : 0);
      kept += matrices * odd_lines(depth_ * width_at(column));
    }
    input_row_ = rounded_up(depth_, loops_.lanes);
    input_point_ = odd_lines(band_tiles_ * input_row_);
    sum_point_ = odd_lines(band_tiles_ * widest);
    inputs_ = reserve(matrices * input_point_, DType::Float32);
    filters_ =
        reserve(keeps_filters_ ? kept : points_ * odd_lines(depth_ * widest), DType::Float32);
    peaks_ = reserve(band_tiles_ * loops_.lanes, DType::Float32);
    sums_ = reserve(points_ * sum_point_, DType::Float32);
  }

  [[nodiscard]] double estimate_us() const {
    const auto real = [](std::int64_t count) { return static_cast<double>(count); };
    std::int64_t terms = 0;
    std::int64_t rows = 0;
    for (const Step& step : steps_) {
      terms += std::ssize(step.points) * (step.channels + 2);
      rows += points_ * step.channels;
    }
    const double vectors = real(parts_of(columns_, loops_.lanes));
    const double transformed =
        real(tiles_) * (real(rows) / real(loops_.lanes) + 2 * real(points_) * vectors) +
        real(rows) * vectors * real(keeps_filters_ ? 1 : parts_of(tiles_, band_tiles_));
    return winograd_cost_us(real(tiles_) * real(terms) * vectors, transformed,
                            real(windows_.taps() * channels_ * columns_ * 4));
  }

  [[nodiscard]] std::int64_t block_columns() const { return 4 * loops_.lanes; }

  /// The last block also takes what would be too narrow for one of its own.
  [[nodiscard]] std::int64_t columns_at(std::int64_t column) const {
    const std::int64_t left = columns_ - column;
    return left <= PointProduct::most_vectors * loops_.lanes ? left : block_columns();
  }

  [[nodiscard]] std::int64_t width_at(std::int64_t column) const {
    return rounded_up(columns_at(column), loops_.lanes);
  }

  /// The pixels of the tiles from `first` on.
  void place(std::int64_t first, std::span<TilePixels> band, Side down, Side across) const {
    std::int64_t line = first / across_.tiles;
    std::int64_t column = across_.start(first % across_.tiles);
    for (auto tile = band.begin(); tile != band.end(); ++line, column = 0) {
      const std::int64_t row = down_.start(line % down_.tiles);
      const std::int64_t origin =
          (line / down_.tiles * down.length + row + down.shift) * across.length + across.shift;
      const unsigned rows = down.inside(row, across.count);
      for (std::int64_t phase = column % across.dilation;
           column < across_.output && tile != band.end(); ++column) {
        *tile++ = {origin + column, rows * across.inside(column, 1)};
        if (++phase < across.dilation) continue;
        phase = 0;
        column += (across_.results - 1) * across.dilation;
      }
    }
  }

  /// Tiles in an image of this `width`.
  [[nodiscard]] TileBand band_in(std::span<TilePixels> band, std::int64_t width,
                                 std::int64_t first_channel, std::int64_t channels,
                                 std::byte* scratch) const {
    const std::int64_t down = down_.dilation * width;
    return {band.data(),
            std::ssize(band),
            first_channel,
            channels,
            as<float>(scratch + peaks_),
            down,
            across_.window > 1 ? across_.dilation : down};
  }

  [[nodiscard]] Points inputs_of(std::int64_t step, std::byte* scratch) const {
    return {as<float>(scratch + inputs_) + step * points_ * input_point_, input_point_, input_row_};
  }

  void transform_inputs(const Matrix<float>& x, std::int64_t first, std::span<TilePixels> band,
                        std::byte* scratch) const {
    std::fill_n(as<float>(scratch + peaks_), band.size() * loops_.lanes, 0);
    for (std::int64_t i = 0; i < std::ssize(steps_); ++i) {
      const Step& step = steps_[i];
      if (step.first_channel + step.channels == channels_)
        place(first, band, down_.input_side(step.down), across_.input_side(step.across));
      transforms_.inputs(band_in(band, across_.input, step.first_channel, step.channels, scratch),
                         x.data, x.layout.leading, inputs_of(i, scratch));
    }
  }

  [[nodiscard]] FilterBlock filters_of(const std::byte* w, const Step& step,
                                       std::int64_t column) const {
    FilterBlock block = {{}, w_.row_stride(), step.channels, columns_at(column)};
    for (std::int64_t i = step.down.first; i < step.down.end; ++i) {
      for (std::int64_t j = step.across.first; j < step.across.end; ++j) {
        const std::int64_t tap = (step.down.origin + i) * across_.window + step.across.origin + j;
        block.taps[i * across_.taps + j] = reinterpret_cast<const float*>(w) + column +
                                           (tap * channels_ + step.first_channel) * block.stride;
      }
    }
    return block;
  }

  /// All the sums of one block of columns. Unless it `transforms` the filters, they were kept.
  void multiply(const Product::Operands& whole, std::int64_t tiles, std::int64_t column,
                bool transforms) const {
    const std::int64_t width = width_at(column);
    const std::int64_t vectors = width / loops_.lanes;
    Points filters = {
        as<float>(whole.scratch + filters_) + filter_starts_[column / block_columns()],
        odd_lines(depth_ * width), width};
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      const Step& step = steps_[i];
      FilterPrefetch next{};
      if (transforms) {
        transforms_.filters(filters_of(whole.b, step, column), filters);
        next.block = i + 1 < steps_.size()
                         ? filters_of(whole.b, steps_[i + 1], column)
                         : filters_of(whole.b, steps_[0], (column + columns_at(column)) % columns_);
        next.burst = parts_of(FilterBlock::most_taps * next.block.channels,
                              std::ssize(step.points) * parts_of(tiles * vectors, loops_.sums));
      }
      const Points inputs = inputs_of(i, whole.scratch);
      for (const std::int64_t point : step.points) {
        loops_.multiply({.rows = tiles,
                         .vectors = vectors,
                         .depth = step.channels,
                         .a = inputs.data + point * inputs.point_stride,
                         .a_stride = inputs.row_stride,
                         .b = filters.data + point * filters.point_stride,
                         .c = as<float>(whole.scratch + sums_) + point * sum_point_,
                         .adds = i > 0},
                        next);
      }
      if (keeps_filters_) filters.data += points_ * filters.point_stride;
    }
  }

  void transform_results(const Matrix<float>& x, const Product::Operands& whole,
                         std::span<TilePixels> tiles, std::int64_t column) const {
    const TileBand band = band_in(tiles, across_.output, column, columns_at(column), whole.scratch);
    const Points sums = {as<float>(whole.scratch + sums_), sum_point_, width_at(column)};
    if (transforms_.results(band, sums, conv_results(whole, clamp_.value_or(Clamp{})))) return;
    for (const TilePixels& tile : tiles) {
      for (unsigned doubts = tile.doubts; doubts != 0;) {
        const int first = std::countr_zero(doubts);
        const int end = first + std::countr_one(doubts >> first);
        doubts = doubts >> end << end;
        for (unsigned inside = tile.inside; inside != 0; inside &= inside - 1) {
          const int i = std::countr_zero(inside);
          run_directly(x, whole, tile.first + i / 2 * band.down + i % 2 * band.across,
                       column + first * loops_.lanes, (end - first) * loops_.lanes);
        }
      }
    }
  }

  void run_directly(const Matrix<float>& x, const Product::Operands& whole, std::int64_t pixel,
                    std::int64_t column, std::int64_t columns) const {
    const auto** const taps = as<const std::byte*>(whole.scratch + taps_);
    windows_.list_taps(pixel, 1, {reinterpret_cast<const std::byte*>(x.data), x_.row_bytes()},
                       reinterpret_cast<const std::byte*>(zeros_.data()), taps);
    Product::Operands part = from_byte(band_of(whole, pixel, 1), column * width_of(DType::Float32));
    part.columns = std::min(columns, columns_ - column);
    part.taps = taps;
    part.b += column * width_of(DType::Float32);
    direct_.run_band(part);
  }

  const ConvLoops& loops_ = find_conv_loops();
  TiledAxis down_, across_;
  std::int64_t points_;
  const WinogradTransforms& transforms_;
  std::int64_t channels_, columns_, tiles_;
  Windows windows_;
  Staged x_, w_;
  Results results_;
  std::optional<Clamp> clamp_;
  std::optional<ActivationLoop> activation_;
  Product direct_;
  std::size_t taps_;
  std::vector<float> zeros_;  ///< A pixel of padding.

  std::vector<Step> steps_;
  std::int64_t depth_ = 0;  ///< The most channels in a step.
  std::int64_t band_tiles_ = 0;
  bool keeps_filters_ = false;               ///< They are transformed once, for all bands.
  std::vector<std::int64_t> filter_starts_;  ///< For each block of columns.
  std::int64_t input_row_ = 0, input_point_ = 0, sum_point_ = 0;  ///< Strides, in floats.
  std::size_t inputs_ = 0, filters_ = 0, peaks_ = 0, sums_ = 0;   ///< In scratch.
};

}  // namespace

KernelPointer make_winograd(const Instruction& conv) { return std::make_unique<Winograd>(conv); }

}  // namespace braid::cpu
