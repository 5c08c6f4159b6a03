#pragma once

#include <braid/cpu/products/activation.h>
#include <braid/cpu/products/right_factor.h>

#include <optional>

namespace braid::cpu {

[[nodiscard]] inline Lines from_row(Lines lines, std::int64_t row) {
  if (lines.data != nullptr) lines.data += row * lines.stride;
  return lines;
}

/// c = activation(a b + bias + residual), as blocks that suit the caches. Matmuls, convolutions and
/// attention all come to this.
///
/// The caller goes through the rows a band at a time. A sum is cut into blocks by its length alone,
/// so the rows and columns that a slice of an instruction has do not change its bits.
class Product {
 public:
  enum class Loop : std::uint8_t { Tiles, Dots, Depthwise };

  struct Form {
    Loop loop;
    Arithmetic arithmetic;
    std::int64_t rows, columns, depth;
    std::int64_t a_stride, a_step = 1;  ///< In elements: to the next row, and to the next term.
    FactorLayout b;
    Expression activation;
    std::int64_t tap_terms = 0;  ///< How many each tap has, if rows are lists of taps.
    std::int64_t most_band_rows = 240;
    bool keeps_b = false;  ///< `keep` rearranges all of `b`, once for all bands.
  };

  /// For one band. The addends, if they are not null, and `c` have the type of the sums.
  struct Operands {
    std::int64_t rows, columns;
    const std::byte* a;
    const std::byte* const* taps;  ///< In place of `a`: see Block.
    const std::byte* b;
    Lines bias, residual;
    std::byte* c;
    std::int64_t c_stride;
    std::byte* scratch;
  };

  /// Dots for a product with a few rows or columns, if that saves transposing `b`.
  [[nodiscard]] static Loop choose_loop(const View& a, const View& b);

  Product(Kernel& kernel, const Form& form);

  [[nodiscard]] std::int64_t band_rows() const { return band_rows_; }

  void keep(const std::byte* b, std::byte* scratch) const;
  void run_band(const Operands& operands) const;

  /// About how long all bands take together, on one core.
  [[nodiscard]] double cost_us() const { return cost_us_; }

 private:
  [[nodiscard]] Extent extent_at(std::int64_t term, std::int64_t column,
                                 std::int64_t columns) const;
  [[nodiscard]] std::byte* room_for(const Extent& extent, std::byte* scratch) const;
  void run_block(const Operands& operands, const Extent& extent, const Extent& next) const;

  std::int64_t a_stride_, a_step_;  ///< In bytes, and the step is to the next lane.
  bool is_depthwise_;
  std::int64_t columns_, depth_, tap_terms_, terms_per_lane_, sum_bytes_;
  std::int64_t band_rows_, block_terms_, block_columns_, group_columns_;
  RightFactor b_;
  BlockLoop loop_;
  bool keeps_b_;
  std::optional<Clamp> clamp_;
  std::optional<ActivationLoop> activation_;
  std::size_t room_ = 0;
  double cost_us_;
};

}  // namespace braid::cpu
