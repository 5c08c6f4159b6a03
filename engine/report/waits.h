#pragma once

// Why an instruction starts when it does.

#include <braid/engine/report/analysis.h>

#include <cstdint>
#include <string>
#include <vector>

namespace braid::report {

enum class Hazard : std::uint8_t { ReadAfterWrite, WriteAfterRead, WriteAfterWrite };

struct Conflict {
  TensorId tensor;
  Hazard hazard;
  bool operator==(const Conflict&) const = default;
};

/// What keeps an instruction behind another.
enum class Means : std::uint8_t {
  Stream,      ///< They share a physical stream.
  Event,       ///< It waits for an event that was recorded after the other.
  OtherWaits,  ///< The events that it or its stream waits for anyway imply it.
};

/// One earlier instruction that an instruction waits for, and why.
struct Wait {
  InstructionId source;
  Means means;
  std::vector<Conflict> conflicts;
  bool is_explicit = false;

  /// Otherwise only the schedule made it wait.
  [[nodiscard]] bool is_needed() const { return is_explicit || !conflicts.empty(); }
};

[[nodiscard]] std::vector<Conflict> conflicts_between(const Instruction& earlier,
                                                      const Instruction& later);

/// Its dependencies, its events and the one before it on its stream. The last to end comes first.
[[nodiscard]] std::vector<Wait> waits_of(const Analysis& analysis, InstructionId id);

/// The instructions that a user's word means. Throws InputError if there are none, or if it is only
/// a part of several names.
[[nodiscard]] std::vector<InstructionId> find_instructions(const Program& program,
                                                           std::string_view word);

}  // namespace braid::report
