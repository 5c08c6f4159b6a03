#pragma once

#include <braid/scheduler/device/device.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

namespace braid::scheduler {

/// Where kernels report an index out of range. Instructions whose reports would read alike share a
/// slot. So the plans for hundreds of sizes have few to look at, and a report outlives its plan.
class IndexFaults {
 public:
  explicit IndexFaults(Device& device) : device_(device) {}

  /// For an instruction whose kernel checks indices. The address never changes.
  [[nodiscard]] IndexFault* slot_for(const Program& program, InstructionId id);

  /// Whether a run, finished or not, has met an index out of range.
  [[nodiscard]] bool any() const;

  /// After all runs have finished: throws RunError for the first such index, and forgets them all.
  void check();
  void clear();

 private:
  struct Wording {
    std::string instruction;
    std::string tensor;
    std::string failure;  ///< The instruction's own words, if it has any.

    // NOLINTNEXTLINE(modernize-use-nullptr): it takes the 0 of an ordering for a pointer.
    auto operator<=>(const Wording&) const = default;
  };

  using Slots = std::map<Wording, IndexFault*>;

  Device& device_;
  std::vector<Buffer> pages_;
  Slots slots_;
  std::vector<const Slots::value_type*> in_order_;
};

}  // namespace braid::scheduler
