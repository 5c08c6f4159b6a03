#pragma once

#include <braid/scheduler/execution/index_faults.h>
#include <braid/scheduler/execution/scalars.h>
#include <braid/scheduler/verifier/verified_plan.h>

#include <cstddef>
#include <memory>
#include <vector>

namespace braid::scheduler {

/// A plan's instructions with every address worked out, so that a run only has to launch them.
class Frame {
 public:
  /// `buffers` has an entry for each tensor, set for those outside the arena. Without `faults`, a
  /// bad index stops the device.
  Frame(const VerifiedPlan& plan, const std::vector<Buffer>& buffers, std::byte* arena,
        IndexFaults* faults, const Scalars& scalars);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;

  /// Whether the tensor is in the caller's memory, which has no padding that Braid may look at.
  [[nodiscard]] bool is_borrowed(TensorId id) const { return is_borrowed_[id]; }
  [[nodiscard]] const std::byte* arena() const { return arena_; }
  [[nodiscard]] std::byte* address_of(TensorId id) const { return tensors_[id]; }

  /// Launches a kernel on `stream`. A host task runs here and now, so its stream must have drained.
  /// Throws RunError, naming the instruction.
  void launch(InstructionId id, Stream& stream) const;

  /// Of a branch or a loop.
  [[nodiscard]] const Arguments& arguments(InstructionId id) const { return calls_[id].arguments; }
  [[nodiscard]] const Frame& body(InstructionId id, std::size_t index) const {
    return *calls_[id].bodies[index];
  }

 private:
  struct Call {
    std::vector<std::byte*> operands;
    std::vector<const std::byte*> scalars;
    Arguments arguments;
    std::vector<Array> arrays;  ///< The operands again, for a host task.
    std::vector<std::unique_ptr<Frame>> bodies;
  };

  const VerifiedPlan& plan_;
  std::byte* arena_;
  std::vector<std::byte*> tensors_;
  std::vector<bool> is_borrowed_;
  std::vector<Call> calls_;
};

}  // namespace braid::scheduler
