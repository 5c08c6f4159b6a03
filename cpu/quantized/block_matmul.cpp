// Each sum is added up in an order that only its length decides, so slices give the same bits.

#include <braid/cpu/quantized/epilogue.h>
#include <braid/cpu/quantized/strips.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <bit>

namespace braid::cpu {
namespace {

/// Goes through the result in bands of rows, and through each in panels of columns.
class BlockProduct : public Kernel {
 public:
  void run(const Arguments& arguments) const final {
    constexpr double long_us = 1000;
    std::byte* const scratch = arguments.scratch;
    epilogue_.start_matrix(arguments, 0);
    for (std::int64_t band = 0; band < rows_; band += band_rows_) {
      const std::int64_t rows = std::min(band_rows_, rows_ - band);
      load_band(arguments.operands[0] + band * a_.strides[0] * width_of(a_.dtype), rows, scratch);
      for (std::int64_t first = 0; first < columns_; first += panel_columns) {
        if (cost_us > long_us) check_interrupt();
        TileEpilogue::Tile tile{.scratch = scratch,
                                .column = first,
                                .columns = std::min(panel_columns, columns_ - first),
                                .width = panel_columns};
        multiply_panel(arguments, rows, first, tile.columns, scratch + sums_);
        epilogue_.start_columns(tile);
        for (std::int64_t row = 0; row < rows; row += tile_rows_) {
          tile.sums = scratch + sums_ + row * panel_columns * width_of(held_);
          tile.row = band + row;
          tile.rows = std::min(tile_rows_, rows - row);
          epilogue_.finish_tile(tile);
        }
      }
    }
    epilogue_.finish_matrix(arguments, 0);
  }

 protected:
  /// Rows of `a` are padded with zeros to a multiple of `group`.
  BlockProduct(const Instruction& product, std::int64_t group)
      : a_(product.inputs[0]),
        rows_(a_.shape[0]),
        columns_(product.inputs[1].shape[0]),
        depth_(round_up(a_.shape[1], group)),
        band_rows_(std::min(rows_, most_band_rows)),
        bits_(static_cast<int>(attribute(product, attr::bits))),
        block_shift_(std::countr_zero<std::uint64_t>(attribute(product, attr::block))),
        zeros_are_codes_(product.inputs[zeros_input].dtype == DType::UInt8),
        held_(arithmetic_type(product)),
        band_(reserve(band_rows_ * depth_, held_)),
        tile_rows_(std::min(rows_, Block::tile_rows)),
        sums_(reserve(band_rows_ * panel_columns, held_)),
        load_(find_mover(a_.dtype, held_)),
        epilogue_(*this, rest_of_epilogue(product, first_addend(product)), held_,
                  addends_and_result(product), 0, tile_rows_, panel_columns) {}

  virtual void load_band(const std::byte* a, std::int64_t rows, std::byte* scratch) const {
    const std::int64_t terms = a_.shape[1];
    if (terms < depth_) std::fill_n(scratch + band_, rows * depth_ * width_of(held_), std::byte{0});
    if (terms > 0)
      load_(a, scratch + band_, {{terms, a_.strides[1], 1}, {rows, a_.strides[0], depth_}});
  }

  /// Writes rows of `panel_columns` sums.
  virtual void multiply_panel(const Arguments& arguments, std::int64_t rows, std::int64_t first,
                              std::int64_t columns, std::byte* sums) const = 0;

  View a_;
  std::int64_t rows_, columns_, depth_, band_rows_;
  int bits_, block_shift_;
  bool zeros_are_codes_;
  DType held_;
  std::size_t band_;  ///< In scratch.

 private:
  static constexpr std::int64_t most_band_rows = 132;

  static std::vector<View> addends_and_result(const Instruction& product) {
    const std::vector<View> all = operands_of(product);
    return {all.begin() + first_addend(product), all.end()};
  }

  std::int64_t tile_rows_;
  std::size_t sums_;
  Mover load_;
  TileEpilogue epilogue_;
};

/// The scales or the zeros, a strip at a time.
class Parameters {
 public:
  Parameters(Kernel& kernel, const View& view, std::int64_t width)
      : strips_(kernel, view, 1, DType::Float32, width),
        is_shared_(view.strides[0] == 0),
        line_bytes_(view.strides[0] * width_of(view.dtype)),
        width_(width),
        strip_(kernel.reserve(strips_.bytes(), DType::UInt8)) {}

  [[nodiscard]] std::span<float> strip(std::byte* scratch) const {
    return {as<float>(scratch + strip_), static_cast<std::size_t>(strips_.bytes()) / sizeof(float)};
  }

  /// False if the last strip serves again.
  bool fetch(const std::byte* operand, std::int64_t first, std::byte* scratch) const {
    if (is_shared_ && first > 0) return false;
    strips_.fetch(operand, first, scratch + strip_, scratch);
    const std::byte* next = strips_.column(operand, first + width_);
    for (std::int64_t at = 0; at < std::min(width_ * line_bytes_, strips_.bytes()); at += 64)
      __builtin_prefetch(next + at);
    return true;
  }

 private:
  Strips strips_;
  bool is_shared_;
  std::int64_t line_bytes_, width_;
  std::size_t strip_;
};

class SingleBlockProduct final : public BlockProduct {
 public:
  explicit SingleBlockProduct(const Instruction& product)
      : BlockProduct(product,
                     is_coarse(product) ? BlockStrip::coarse_group : BlockStrip::exact_group),
        is_coarse_(is_coarse(product)),
        variant_(std::countr_zero<unsigned>(bits_) - 1),
        weights_(*this, product.inputs[1], 1, DType::UInt8, loops_.width),
        scales_(*this, product.inputs[scales_input], loops_.width),
        zeros_(*this, product.inputs[zeros_input], loops_.width),
        words_(reserve(weights_.bytes(), DType::UInt8)),
        coarse_(reserve(is_coarse_ ? band_rows_ * depth_ : 0, DType::Int16)),
        steps_(reserve(band_rows_ * depth_ / BlockStrip::coarse_group, DType::Float32)) {}

 private:
  static bool is_coarse(const Instruction& product) {
    return attribute(product, attr::coarse) && product.inputs[zeros_input].dtype == DType::UInt8 &&
           attribute(product, attr::block) >= BlockStrip::coarse_group;
  }

  void load_band(const std::byte* a, std::int64_t rows, std::byte* scratch) const override {
    BlockProduct::load_band(a, rows, scratch);
    if (!is_coarse_) return;
    loops_.coarsen[variant_](as<float>(scratch + band_), rows * depth_ / BlockStrip::coarse_group,
                             scratch + coarse_, as<float>(scratch + steps_));
  }

  void multiply_panel(const Arguments& arguments, std::int64_t rows, std::int64_t first,
                      std::int64_t columns, std::byte* sums) const override {
    std::byte* const scratch = arguments.scratch;
    const auto multiply = (is_coarse_ ? loops_.multiply_coarse : loops_.multiply_blocks)[variant_];
    for (std::int64_t done = 0; done < columns; done += loops_.width) {
      const std::int64_t column = first + done;
      weights_.fetch(arguments.operands[1], column, scratch + words_, scratch);
      scales_.fetch(arguments.operands[scales_input], column, scratch);
      if (zeros_.fetch(arguments.operands[zeros_input], column, scratch) && zeros_are_codes_) {
        const int mask = (1 << bits_) - 1;
        for (float& zero : zeros_.strip(scratch))
          zero = static_cast<float>(static_cast<int>(zero) & mask);
      }
      multiply({.words = scratch + words_,
                .scales = scales_.strip(scratch).data(),
                .zeros = zeros_.strip(scratch).data(),
                .block_shift = block_shift_,
                .depth = depth_,
                .rows = rows,
                .is_vector = rows_ == 1,
                .a = scratch + (is_coarse_ ? coarse_ : band_),
                .steps = as<float>(scratch + steps_),
                .sums = as<float>(sums) + done,
                .sums_stride = panel_columns,
                .next = weights_.column(arguments.operands[1], column + loops_.width)});
    }
  }

  const QuantizedLoops& loops_ = find_quantized_loops();
  bool is_coarse_;
  int variant_;
  Strips weights_;
  Parameters scales_, zeros_;
  std::size_t words_, coarse_, steps_;  ///< In scratch.
};

/// Nobody quantises a model in float64, so this is only as fast as it is short.
class DoubleBlockProduct final : public BlockProduct {
 public:
  explicit DoubleBlockProduct(const Instruction& product)
      : BlockProduct(product, 1), inputs_(product.inputs) {}

 private:
  void multiply_panel(const Arguments& arguments, std::int64_t rows, std::int64_t first,
                      std::int64_t columns, std::byte* sums) const override {
    const double* a = as<double>(arguments.scratch + band_);
    const int mask = (1 << bits_) - 1;
    std::fill_n(as<double>(sums), rows * panel_columns, 0);
    for (std::int64_t j = 0; j < columns; ++j) {
      const auto read = [&](std::size_t input, std::int64_t place) {
        const View& view = inputs_[input];
        const std::int64_t at = (first + j) * view.strides[0] + place * view.strides[1];
        double value = 0;
        find_mover(view.dtype, DType::Float64)(
            arguments.operands[input] + at * width_of(view.dtype), &value, {});
        return value;
      };
      for (std::int64_t k = 0; k < depth_; ++k) {
        const int code = static_cast<int>(read(1, k * bits_ / 8)) >> (k * bits_ % 8) & mask;
        const double zero = read(zeros_input, k >> block_shift_);
        const double weight = (code - (zeros_are_codes_ ? static_cast<int>(zero) & mask : zero)) *
                              read(scales_input, k >> block_shift_);
        for (std::int64_t i = 0; i < rows; ++i)
          as<double>(sums)[i * panel_columns + j] += a[i * depth_ + k] * weight;
      }
    }
  }

  std::vector<View> inputs_;
};

}  // namespace

KernelPointer make_block_matmul(const Instruction& instruction) {
  if (arithmetic_type(instruction) == DType::Float64)
    return std::make_unique<DoubleBlockProduct>(instruction);
  return std::make_unique<SingleBlockProduct>(instruction);
}

}  // namespace braid::cpu
