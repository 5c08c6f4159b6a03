#pragma once

#include <braid/ir/program.h>

namespace braid::passes {

/// What passes may ask of the device that they prepare a program for.
class Target {
 public:
  virtual ~Target() = default;

  /// Launches are dear and wide work is cheap, so siblings are worth merging, and weights are worth
  /// storing in the order in which kernels read them.
  [[nodiscard]] virtual bool is_gpu() const = 0;

  /// How many of the host's cores should share a long instruction. Zero if the program is not for
  /// the host's kernels, which also take packed weights and fused attention.
  [[nodiscard]] virtual int cores() const { return 0; }

  /// Whether it has one kernel for an instruction that `is_compound`.
  [[nodiscard]] virtual bool runs_compound(const Instruction& instruction) const = 0;

  /// Whether it has a fast kernel for a matmul or conv whose operands no library would take.
  [[nodiscard]] virtual bool takes_layout(const Instruction& product) const = 0;
};

}  // namespace braid::passes
