#pragma once

#include <braid/scheduler/plan.h>

#include <cstddef>
#include <vector>

namespace braid::scheduler {

/// A plan's instructions with every address worked out, so that a run only has to launch them.
class Frame {
 public:
  /// `tensors` has the address of each tensor outside the arena. `faults` has room for one entry
  /// for each kernel that checks indices.
  Frame(const Plan& plan, std::vector<std::byte*> tensors, std::byte* arena, IndexFault* faults);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;

  [[nodiscard]] std::byte* address_of(TensorId id) const { return tensors_[id]; }

  /// Launches a kernel on `stream`. A host task runs here and now, so its stream must have drained.
  /// Throws RunError, naming the instruction.
  void launch(InstructionId id, Stream& stream) const;

  /// After a run has finished: throws RunError for the first index that was out of range.
  void check_indices() const;

  void clear_faults() const;

 private:
  struct Call {
    std::vector<std::byte*> operands;
    Arguments arguments;
    std::vector<Array> arrays;  ///< The operands again, for a host task.
  };

  const Plan& plan_;
  std::vector<std::byte*> tensors_;
  std::vector<Call> calls_;
  std::vector<InstructionId> index_checkers_;
};

}  // namespace braid::scheduler
