// With channels last, a convolution is a product: a row of patches for each output pixel, times the
// filters. Patches are gathered a tile at a time, so that they are multiplied while still in cache.

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/blas.h>
#include <braid/cpu/kernels/staged.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/cpu/kernels/windows.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <optional>

namespace braid::cpu {
namespace {

/// Fills `patches` for the output pixels from `first` on.
template <class T>
void gather_patches(const Windows& windows, std::int64_t first, Matrix<T> x, Matrix<T> patches) {
  const std::int64_t channels = x.columns;
  const bool lines_are_dense = windows.tap_step() * x.row_stride() == channels;
  Windows::Position position = windows.position_of(first);
  for (std::int64_t i = 0; i < patches.rows; ++i, windows.advance(position)) {
    T* patch = patches.row(i);
    if (windows.taps_inside(position) < windows.taps()) std::fill_n(patch, patches.columns, 0);
    if (lines_are_dense) {
      windows.for_each_line(position,
                            [&](std::int64_t tap, std::int64_t pixel, std::int64_t count) {
                              std::copy_n(x.row(pixel), count * channels, patch + tap * channels);
                            });
    } else {
      windows.for_each_tap(position, [&](std::int64_t tap, std::int64_t pixel) {
        std::copy_n(x.row(pixel), channels, patch + tap * channels);
      });
    }
  }
}

/// Sets `y`, for the output pixels from `first` on. `w` has a row for each tap.
template <class T>
BRAID_VECTORISED void depthwise(const Windows& windows, std::int64_t first, Matrix<T> x,
                                Matrix<T> w, const T* bias, Matrix<T> y) {
  Windows::Position position = windows.position_of(first);
  for (std::int64_t i = 0; i < y.rows; ++i, windows.advance(position)) {
    fold_window(
        windows, position, y.columns, T{0},
        [&](T total, std::int64_t tap, std::int64_t pixel, std::int64_t c) {
          return total + x.row(pixel)[c] * w.row(tap)[c];
        },
        [&](T total, std::int64_t c) { y.row(i)[c] = total + bias[c]; });
  }
}

template <class T>
BRAID_VECTORISED void add_rows(Matrix<T> added, Matrix<T> y) {
  for (std::int64_t i = 0; i < y.rows; ++i) {
    for (std::int64_t c = 0; c < y.columns; ++c) y.row(i)[c] += added.row(i)[c];
  }
}

template <class T>
class Conv final : public Kernel {
 public:
  explicit Conv(const Instruction& instruction)
      : windows_(instruction),
        groups_(attribute(instruction, attr::groups)),
        activation_(activation_of(instruction)),
        is_depthwise_(is_depthwise(instruction)),
        x_(Staged::pixels(*this, instruction.inputs[0], dtype_of<T>)),
        w_(stage_filters(instruction.inputs[1])),
        y_(Staged::pixels(*this, instruction.outputs[0], dtype_of<T>)) {
    const std::vector<View>& inputs = instruction.inputs;
    if (inputs.size() > 2) bias_.emplace(*this, inputs[2], 0, dtype_of<T>);
    if (inputs.size() > 3) residual_ = Staged::pixels(*this, inputs[3], dtype_of<T>);
    if (!bias_) zeros_.resize(inputs[1].shape[0]);

    const std::int64_t patch = windows_.taps() * inputs[1].shape[1];
    tile_rows_ = choose_tile_rows(y_.view().shape[0], patch + inputs[1].shape[0]);
    if (is_depthwise_) {
      name = "depthwise conv";
    } else if (!windows_.is_pointwise()) {
      patches_ = reserve(tile_rows_ * patch, dtype_of<T>);
    }
  }

  void run(const Arguments& arguments) const override {
    const auto operands = arguments.operands;
    std::byte* const scratch = arguments.scratch;
    const Matrix<T> x = x_.fetch<T>(operands[0], scratch);
    const Matrix<T> w = w_.fetch<T>(operands[1], scratch);
    const T* bias = bias_ ? bias_->fetch<T>(operands[2], scratch).data : zeros_.data();
    const Matrix<T> y = y_.place<T>(operands.back(), scratch);
    const Matrix<T> residual = residual_ ? residual_->fetch<T>(operands[3], scratch) : y;

    for (std::int64_t first = 0; first < y.rows; first += tile_rows_) {
      if (first > 0) check_interrupt();
      const Matrix<T> tile = y.some_rows(first, std::min(tile_rows_, y.rows - first));
      if (is_depthwise_) {
        depthwise(windows_, first, x, w, bias, tile);
      } else {
        for (std::int64_t i = 0; i < tile.rows; ++i) std::copy_n(bias, tile.columns, tile.row(i));
        if (!w.empty()) add_products(first, x, w, tile, as<T>(scratch + patches_));
      }
      if (residual_) add_rows(residual.some_rows(first, tile.rows), tile);
      if (activation_ == Activation::Relu) rectify(tile);
    }
    y_.flush(operands.back(), scratch);
  }

 private:
  /// A row for each filter; but for each tap if depthwise, whose loops run along the channels.
  Staged stage_filters(const View& w) {
    if (!is_depthwise_)
      return {*this, select_axes(w, channels_last_order(w.rank())), 1, dtype_of<T>};
    Axes filters_last = all_axes(w.rank());
    std::rotate(filters_last.begin(), filters_last.begin() + 1, filters_last.end());
    return {*this, select_axes(w, filters_last), w.rank() - 1, dtype_of<T>};
  }

  /// Even tiles that fit the second-level cache, but with enough rows to repay BLAS for repacking
  /// the filters each time.
  [[nodiscard]] std::int64_t choose_tile_rows(std::int64_t pixels, std::int64_t row_length) const {
    constexpr std::int64_t cached_elements = (256 << 10) / sizeof(T);
    const std::int64_t fewest = is_depthwise_ ? 1 : 512;
    const std::int64_t most = std::max(cached_elements / row_length, fewest);
    const std::int64_t tiles = (pixels + most - 1) / most;
    return (pixels + tiles - 1) / tiles;
  }

  void add_products(std::int64_t first, const Matrix<T>& x, const Matrix<T>& w, const Matrix<T>& y,
                    T* buffer) const {
    const std::int64_t channels = x.columns / groups_;
    const std::int64_t filters = y.columns / groups_;
    for (std::int64_t group = 0; group < groups_; ++group) {
      const Matrix<T> source = x.some_columns(group * channels, channels);
      Matrix<T> patches = {buffer, y.rows, w.columns, {true, w.columns}};
      if (windows_.is_pointwise()) {
        patches = source.some_rows(first, y.rows);
      } else {
        gather_patches(windows_, first, source, patches);
      }
      multiply_add(patches, w.some_rows(group * filters, filters).transposed(),
                   y.some_columns(group * filters, filters));
    }
  }

  Windows windows_;
  std::int64_t groups_;
  Activation activation_;
  bool is_depthwise_;
  Staged x_, w_, y_;
  std::optional<Staged> bias_, residual_;
  std::vector<T> zeros_;  ///< In place of a missing bias.
  std::int64_t tile_rows_;
  std::size_t patches_ = 0;
};

}  // namespace

KernelPointer make_conv(const Instruction& instruction) {
  return make_floating<Conv>(arithmetic_type(instruction), instruction);
}

}  // namespace braid::cpu
