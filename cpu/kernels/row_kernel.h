#pragma once

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <optional>
#include <vector>

namespace braid::cpu {

/// A kernel that takes one row at a time, and sees each operand's row as a dense run: of T if the
/// operand has the kind of values that the first input has, and of int64 if it holds positions.
/// Rows that are not such runs are copied, a band of them at a time.
template <class T>
class RowKernel : public Kernel {
 public:
  void run(const Arguments& arguments) const final {
    for (std::int64_t first = 0; first < count_; first += band_rows_) {
      if (first > 0) check_interrupt();
      const std::int64_t rows = std::min(band_rows_, count_ - first);
      for (std::size_t k = 0; k < input_count_; ++k) {
        const Operand& input = operands_[k];
        if (!input.copied) continue;
        input.copied->load(arguments.operands[k], first * input.length, rows * input.length,
                           arguments.scratch + input.band);
      }
      for (std::int64_t row = 0; row < rows; ++row) run_row({*this, arguments, first, row});
      for (std::size_t k = input_count_; k < operands_.size(); ++k) {
        const Operand& output = operands_[k];
        if (!output.copied) continue;
        output.copied->store(arguments.operands[k], first * output.length, rows * output.length,
                             arguments.scratch + output.band);
      }
    }
  }

 protected:
  /// With `gives_positions`, the last output holds them.
  explicit RowKernel(const Instruction& instruction, bool gives_positions = false)
      : input_count_(instruction.inputs.size()) {
    const Rows rows = rows_of(instruction);
    count_ = rows.count();
    band_rows_ = choose_band_rows(rows);
    for (std::size_t k = 0; k < rows.along.size(); ++k) {
      const DType held = gives_positions && k + 1 == rows.along.size() ? DType::Int64 : dtype_of<T>;
      add_operand(rows.across[k], rows.along[k], held);
    }
  }

  struct Row {
    const RowKernel& kernel;
    const Arguments& arguments;
    std::int64_t first_of_band, in_band;

    /// Null if the instruction has no such input.
    [[nodiscard]] const T* input(std::size_t k) const {
      return k < kernel.input_count_ ? as<T>(address(k)) : nullptr;
    }

    /// Where to put the row of output `k`.
    template <class Held = T>
    [[nodiscard]] Held* output(std::size_t k = 0) const {
      return as<Held>(address(kernel.input_count_ + k));
    }

    [[nodiscard]] std::byte* address(std::size_t k) const {
      const Operand& operand = kernel.operands_[k];
      if (operand.copied) return arguments.scratch + operand.band + in_band * operand.row_bytes;
      return arguments.operands[k] + offset_of(operand.across, first_of_band + in_band);
    }
  };

  virtual void run_row(const Row& row) const = 0;

  /// Of an input's rows.
  [[nodiscard]] std::int64_t length() const { return operands_[0].length; }

 private:
  struct Operand {
    View across;  ///< In bytes.
    std::int64_t length;
    std::optional<Sequence> copied;  ///< All the rows, unless they are used where they lie.
    std::size_t band = 0;            ///< In scratch.
    std::int64_t row_bytes = 0;
  };

  /// A band stays in the first-level cache. But rows that lie side by side, as an image's channels
  /// do, share their cache lines, so those are copied together however long they are.
  static std::int64_t choose_band_rows(const Rows& rows) {
    constexpr std::int64_t cached = 2048, line = 16, most = 1 << 22;
    const auto lies_side_by_side = [](const View& across) {
      return across.rank() > 0 && across.strides.back() == 1;
    };
    const std::int64_t length = std::max<std::int64_t>(rows.length(), 1);
    const std::int64_t fewest = lies_side_by_side(rows.across[0]) ? line : 1;
    const std::int64_t wanted = std::max(cached / length / fewest * fewest, fewest);
    return std::max<std::int64_t>(std::min({wanted, most / length, rows.count()}), 1);
  }

  void add_operand(const View& across, const View& along, DType held) {
    Operand& operand = operands_.emplace_back(Operand{in_bytes(across), along.size()});
    // Empty rows lie nowhere, and their operand may be null.
    if (operand.length == 0) std::ranges::fill(operand.across.strides, 0);
    if (Sequence(along, held).is_direct()) return;
    View all = across;
    all.shape.insert(all.shape.end(), along.shape.begin(), along.shape.end());
    all.strides.insert(all.strides.end(), along.strides.begin(), along.strides.end());
    operand.copied.emplace(all, held);
    operand.band = reserve(band_rows_ * operand.length, held);
    operand.row_bytes = operand.length * width_of(held);
  }

  std::size_t input_count_;
  std::int64_t count_, band_rows_;
  std::vector<Operand> operands_;
};

}  // namespace braid::cpu
