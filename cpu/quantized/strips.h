#pragma once

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/cpu/quantized/simd/loops.h>

#include <optional>

namespace braid::cpu {

[[nodiscard]] inline std::int64_t round_up(std::int64_t count, std::int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

/// Gives an operand to the loops in simd/, a strip at a time. Transposing one costs about as much
/// as multiplying one row by it, so weights are stored as files and GPUs have them, and never
/// packed.
class Strips {
 public:
  /// The first axis of `view` numbers the columns. Its last `run_axes` axes make up a run of
  /// elements, which are converted to `held` and padded with zeros to whole words.
  Strips(Kernel& kernel, const View& view, std::int64_t run_axes, DType held, std::int64_t width);

  [[nodiscard]] std::int64_t run_words() const { return run_words_; }

  /// The room that a strip takes.
  [[nodiscard]] std::int64_t bytes() const { return 4 * words_ * width_; }

  /// Where a column starts in the operand.
  [[nodiscard]] const std::byte* column(const std::byte* operand, std::int64_t index) const {
    return operand + index * column_bytes_;
  }

  /// The strip that starts at column `first`. Beyond the last column, it has zeros.
  void fetch(const std::byte* operand, std::int64_t first, std::byte* to, std::byte* scratch) const;

 private:
  const QuantizedLoops& loops_ = find_quantized_loops();
  std::int64_t columns_, width_, column_bytes_, run_words_, words_;
  std::optional<Copy> copy_whole_, copy_last_;  ///< For strips that cannot be read where they lie.
  std::size_t staged_;
};

}  // namespace braid::cpu
