#pragma once

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/loop_graph.h>

#include <array>
#include <span>
#include <vector>

namespace braid::cpu {

/// An expression as a list of passes, which run in turn on each block of elements. A block's values
/// stay in the first-level cache, and each pass is one simple loop.
///
/// The operands are the inputs and then the results. A dense one is used where it lies. Any other
/// has a buffer, which the caller fills before `run` or empties after it.
class ExpressionLoops {
 public:
  struct Input {
    DType dtype;
    Varies varies;
    bool is_dense = false;
  };

  struct Result {
    std::size_t value;  ///< Of the expression.
    DType dtype;
    bool is_dense = false;  ///< Only if it is the one result, since it may be an input too.
  };

  struct Block {
    std::byte* scratch;
    std::span<std::byte* const> operands;  ///< Only those of dense operands are read.
    std::int64_t first, count;
  };

  ExpressionLoops(Kernel& kernel, const Expression& expression, const std::vector<Input>& inputs,
                  const std::vector<Result>& results, std::int64_t block_size);

  [[nodiscard]] std::byte* address_of(std::size_t operand, const Block& block) const {
    return operands_[operand].in(block);
  }

  /// The passes that vary just so. Those that never do must run first, on a whole block.
  void run(Varies varies, const Block& block) const;

 private:
  struct Place {
    static constexpr std::size_t in_scratch = -1;

    std::size_t operand = in_scratch;
    std::size_t bytes = 0;  ///< The size of the operand's elements, or the offset in scratch.

    [[nodiscard]] std::byte* in(const Block& block) const {
      if (operand == in_scratch) return block.scratch + bytes;
      return block.operands[operand] + block.first * bytes;
    }
  };

  struct Pass {
    BlockPass run;
    std::vector<Place> arguments;
    Place result;
  };

  std::vector<Place> operands_;
  std::array<std::vector<Pass>, 3> passes_;
};

/// The number of an expression's result among its values.
[[nodiscard]] inline std::size_t last_value(const Expression& expression) {
  if (expression.empty()) return 0;
  return expression.inputs + expression.literals.size() + expression.steps.size() - 1;
}

}  // namespace braid::cpu
