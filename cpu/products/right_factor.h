#pragma once

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/cpu/simd/vectors.h>

namespace braid::cpu {

/// How `b` lies in memory, in elements. Column `j` is number `j % panel_columns` of panel
/// `j / panel_columns`.
struct FactorLayout {
  DType dtype;
  std::int64_t term_stride, column_stride;
  std::int64_t panel_columns = INT64_MAX, panel_stride = 0;
};

/// A block of `b`, within one panel.
struct Extent {
  std::int64_t first_term, terms, first_column, columns;
};

/// Gives the loops each block of `b` in the form that they take: where it lies, if it has that form
/// as packed weights do, and otherwise converted and rearranged in scratch. Weights of a new type,
/// such as quantised ones, need only be decoded here.
class RightFactor {
 public:
  struct Use {
    Arithmetic arithmetic;
    bool by_columns;     ///< The loop is `dots`.
    bool is_reread;      ///< Many tiles read each block.
    bool has_few_tiles;  ///< The loop is `tiles`, and few do.
    std::int64_t columns, block_terms, block_columns;
  };

  RightFactor(Kernel& kernel, const FactorLayout& layout, const Use& use);

  [[nodiscard]] bool is_direct() const { return !converts_ && rearrange_ == nullptr; }

  /// Of a block that is not direct.
  [[nodiscard]] std::int64_t block_bytes() const { return block_bytes_; }

  /// Null, unless `fetch` leaves half-precision numbers for this loop to widen.
  [[nodiscard]] BlockLoop widening_tiles() const { return widening_tiles_; }

  /// Of a block that is not direct, and not by columns.
  [[nodiscard]] std::int64_t line_bytes() const { return line_bytes_; }

  /// Uses `block_bytes` at `room` unless it is direct.
  [[nodiscard]] Lines fetch(const std::byte* b, const Extent& extent, std::byte* room,
                            std::byte* scratch) const;

  /// Has `block` prefetch what `fetch` will read for `extent`.
  void announce(const std::byte* b, const Extent& extent, Block& block) const;

 private:
  [[nodiscard]] const std::byte* address_of(const std::byte* b, const Extent& extent) const;

  FactorLayout layout_;
  std::int64_t stored_bytes_, held_bytes_, terms_per_lane_;
  bool lies_by_columns_;
  BlockLoop widening_tiles_;
  bool converts_;
  Mover convert_;
  Rearrangement rearrange_ = nullptr;
  std::int64_t line_bytes_, block_bytes_;
  std::size_t converted_ = 0;  ///< In scratch, for a block that is converted and then rearranged.
};

}  // namespace braid::cpu
