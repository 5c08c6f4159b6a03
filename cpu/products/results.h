#pragma once

// From the operands of an instruction to those of its Product.

#include <braid/cpu/kernels/staged.h>
#include <braid/cpu/products/product.h>

#include <optional>
#include <vector>

namespace braid::cpu {

/// The last two axes of a view, and the others.
[[nodiscard]] View matrix_of(const View& view);
[[nodiscard]] View batch_in_bytes(const View& view);

[[nodiscard]] inline Lines lines_of(const Staged& staged, std::byte* operand, std::byte* scratch) {
  return {staged.fetch<std::byte>(operand, scratch).data, staged.row_bytes()};
}

/// At most `rows` rows of `whole`, from `first` on.
[[nodiscard]] Product::Operands band_of(Product::Operands whole, std::int64_t first,
                                        std::int64_t rows);

/// A matrix that is added. If all of its rows are the same, only one is staged.
class Addend {
 public:
  Addend(Kernel& kernel, const View& view, std::int64_t row_axes, DType held);

  [[nodiscard]] Lines fetch(std::byte* operand, std::byte* scratch) const {
    return {lines_of(staged_, operand, scratch).data, is_one_row_ ? 0 : staged_.row_bytes()};
  }

 private:
  bool is_one_row_;
  Staged staged_;
};

/// A product's result and addends, as row-major matrices of the type of its sums.
class Results {
 public:
  /// `views` are the addends, if any, and then the result. Their first `row_axes` number the rows.
  Results(Kernel& kernel, const std::vector<View>& views, std::int64_t row_axes, DType sums);

  /// For all rows, and without `a`. An addend that the product does not have is ignored.
  [[nodiscard]] Product::Operands start(const std::byte* b, std::byte* bias, std::byte* residual,
                                        std::byte* result, std::byte* scratch) const;

  void flush(std::byte* result, const std::byte* scratch) const { result_.flush(result, scratch); }

 private:
  Staged result_;
  std::optional<Addend> bias_, residual_;
};

}  // namespace braid::cpu
