#pragma once

#include <braid/ir/program.h>
#include <braid/scheduler/device/device.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace braid::cpu {

using scheduler::Arguments;

/// An instruction, lowered for the CPU.
class Kernel : public scheduler::Kernel {
 public:
  /// Does all the work, on the calling thread.
  virtual void run(const Arguments& arguments) const = 0;

  /// While lowering: adds room for `count` elements to the scratch block, and gives its offset.
  std::size_t reserve(std::int64_t count, DType dtype);
};

using KernelPointer = std::unique_ptr<Kernel>;

/// For any valid instruction that has an element to write, host tasks aside.
[[nodiscard]] KernelPointer make_kernel(const Instruction& instruction);

// One for each Family, in kernels/ and products/.
KernelPointer make_attention(const Instruction& instruction);
KernelPointer make_block_matmul(const Instruction& instruction);
KernelPointer make_concat(const Instruction& instruction);
KernelPointer make_conv(const Instruction& instruction);
KernelPointer make_elementwise(const Instruction& instruction);
KernelPointer make_gather(const Instruction& instruction);
KernelPointer make_integer_conv(const Instruction& instruction);
KernelPointer make_integer_matmul(const Instruction& instruction);
KernelPointer make_matmul(const Instruction& instruction);
KernelPointer make_normalize(const Instruction& instruction);
KernelPointer make_pad(const Instruction& instruction);
KernelPointer make_pool(const Instruction& instruction);
KernelPointer make_reduce(const Instruction& instruction);
KernelPointer make_roi_align(const Instruction& instruction);
KernelPointer make_sample(const Instruction& instruction);
KernelPointer make_scan(const Instruction& instruction);
KernelPointer make_scatter(const Instruction& instruction);
KernelPointer make_selection(const Instruction& instruction);
KernelPointer make_top_k(const Instruction& instruction);

/// For an instruction that `is_compound`: whether its family's kernel runs it, and a kernel that
/// runs its parts in turn.
[[nodiscard]] bool has_own_kernel(const Instruction& compound);
KernelPointer make_compound(const Instruction& instruction);

/// `Typed<T>(instruction)`, where T stores `arithmetic`, which is float32 or float64.
template <template <class> class Typed>
KernelPointer make_floating(DType arithmetic, const Instruction& instruction) {
  if (arithmetic == DType::Float32) return std::make_unique<Typed<float>>(instruction);
  return std::make_unique<Typed<double>>(instruction);
}

/// The same for all four arithmetic types.
template <template <class> class Typed>
KernelPointer make_typed(DType arithmetic, const Instruction& instruction) {
  if (arithmetic == DType::Int64) return std::make_unique<Typed<std::int64_t>>(instruction);
  if (arithmetic == DType::UInt64) return std::make_unique<Typed<std::uint64_t>>(instruction);
  return make_floating<Typed>(arithmetic, instruction);
}

}  // namespace braid::cpu
