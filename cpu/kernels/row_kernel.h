#pragma once

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operators/rows.h>

#include <vector>

namespace braid::cpu {

/// A kernel that takes one row at a time, and sees each operand's row as a dense run: of T if the
/// operand has the kind of values that the first input has, and of int64 if it holds positions.
template <class T>
class RowKernel : public Kernel {
 public:
  void run(const Arguments& arguments) const final {
    for (std::int64_t index = 0; index < count_; ++index) {
      if (index % 256 == 255 || length() >= 1 << 16) check_interrupt();
      run_row({*this, arguments, index});
      for (std::size_t k = input_count_; k < operands_.size(); ++k) {
        const Operand& output = operands_[k];
        if (output.along.is_direct()) continue;
        output.along.store(address(arguments, k, index), 0, output.length,
                           arguments.scratch + output.buffer);
      }
    }
  }

 protected:
  /// With `gives_positions`, the last output holds them.
  explicit RowKernel(const Instruction& instruction, bool gives_positions = false)
      : input_count_(instruction.inputs.size()) {
    const Rows rows = rows_of(instruction);
    count_ = rows.count();
    for (std::size_t k = 0; k < rows.along.size(); ++k) {
      const DType held = gives_positions && k + 1 == rows.along.size() ? DType::Int64 : dtype_of<T>;
      const Sequence along(rows.along[k], held);
      const std::int64_t length = rows.along[k].size();
      const std::size_t buffer = along.is_direct() ? 0 : reserve(length, held);
      View across = in_bytes(rows.across[k]);
      // Empty rows lie nowhere, and their operand may be null.
      if (length == 0) across.strides.assign(across.strides.size(), 0);
      operands_.push_back({std::move(across), along, length, buffer});
    }
  }

  struct Row {
    const RowKernel& kernel;
    const Arguments& arguments;
    std::int64_t index;

    /// Null if the instruction has no such input.
    [[nodiscard]] const T* input(std::size_t k) const {
      if (k >= kernel.input_count_) return nullptr;
      const Operand& operand = kernel.operands_[k];
      return operand.along.read(kernel.address(arguments, k, index), 0, operand.length,
                                as<T>(arguments.scratch + operand.buffer));
    }

    /// Where to put the row of output `k`.
    template <class Held = T>
    [[nodiscard]] Held* output(std::size_t k = 0) const {
      const Operand& operand = kernel.operands_[kernel.input_count_ + k];
      return as<Held>(operand.along.is_direct()
                          ? kernel.address(arguments, kernel.input_count_ + k, index)
                          : arguments.scratch + operand.buffer);
    }
  };

  virtual void run_row(const Row& row) const = 0;

  /// Of an input's rows.
  [[nodiscard]] std::int64_t length() const { return operands_[0].length; }

 private:
  struct Operand {
    View across;
    Sequence along;
    std::int64_t length;
    std::size_t buffer;
  };

  [[nodiscard]] std::byte* address(const Arguments& arguments, std::size_t k,
                                   std::int64_t row) const {
    return arguments.operands[k] + offset_of(operands_[k].across, row);
  }

  std::size_t input_count_;
  std::int64_t count_;
  std::vector<Operand> operands_;
};

}  // namespace braid::cpu
