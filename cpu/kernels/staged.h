#pragma once

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/ir/operators/matmul.h>

#include <optional>

namespace braid::cpu {

template <class T>
struct Matrix {
  T* data;
  std::int64_t rows, columns;
  BlasMatrix layout;

  /// Of a row-major matrix.
  [[nodiscard]] T* row(std::int64_t i) const { return data + i * layout.leading; }
};

/// An operand as a matrix of an arithmetic type: where it lies, if it is one already, and otherwise
/// by way of a row-major copy in the kernel's scratch block.
class Staged {
 public:
  enum class Order : std::uint8_t { RowMajor, Either };

  /// The first `row_axes` axes of `view` number the rows, and the others the columns.
  Staged(Kernel& kernel, const View& view, std::int64_t row_axes, DType held,
         Order order = Order::RowMajor);

  /// An operand [N, C, spatial...] with a row for each pixel and a column for each channel.
  static Staged pixels(Kernel& kernel, const View& view, DType held);

  /// The matrix, to be written and then flushed.
  template <class T>
  Matrix<T> place(std::byte* operand, std::byte* scratch) const {
    return {as<T>(load_ ? scratch + scratch_offset_ : operand), rows_, columns_, layout_};
  }

  /// The matrix, holding the operand's values.
  template <class T>
  Matrix<T> fetch(std::byte* operand, std::byte* scratch) const {
    if (load_) (*load_)(operand, scratch + scratch_offset_);
    return place<T>(operand, scratch);
  }

  void flush(std::byte* operand, const std::byte* scratch) const {
    if (store_) (*store_)(scratch + scratch_offset_, operand);
  }

  [[nodiscard]] std::int64_t row_stride() const { return layout_.row_major ? layout_.leading : 1; }
  [[nodiscard]] std::int64_t column_stride() const {
    return layout_.row_major ? 1 : layout_.leading;
  }
  [[nodiscard]] std::int64_t row_bytes() const { return row_stride() * width_of(held_); }

  /// The matrix's type and strides.
  [[nodiscard]] View view() const;

 private:
  DType held_;
  std::int64_t rows_, columns_;
  BlasMatrix layout_{};
  std::size_t scratch_offset_ = 0;
  std::optional<Copy> load_, store_;
};

}  // namespace braid::cpu
