#pragma once

#include <braid/cuda/lowering.h>
#include <braid/cuda/runtime/stream_memory.h>

#include <vector>

namespace braid::cuda {

/// Stand-ins for an instruction's operands, with their real alignment, on which to try a kernel.
class TrialOperands {
 public:
  enum class Fill : std::uint8_t {
    Zeros = 0,           ///< Valid as indices too.
    SmallNumbers = 0x2c  ///< Positive in every floating type.
  };

  /// They live in the order of `stream`.
  TrialOperands(const Instruction& instruction, std::size_t scratch_bytes, StreamView stream,
                Fill fill);

  [[nodiscard]] Arguments arguments() const;

 private:
  StreamOrderedMemory memory_;
  std::vector<std::byte*> operands_;
};

}  // namespace braid::cuda
