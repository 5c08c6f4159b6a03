#pragma once

#include <braid/engine/compile/tuning/timed_schedule.h>

#include <optional>
#include <string>
#include <vector>

namespace braid::tuning {

/// What tuning found: all that is needed to make the tuned plan again without timing anything.
struct Findings {
  bool merges = true;   ///< Otherwise siblings are left to overlap.
  std::string program;  ///< A digest of what the passes gave, and of the kind of device.
  TimedSchedule schedule;
  std::vector<std::string> choices;  ///< These two are for each instruction.
  std::vector<scheduler::Cost> costs;
};

[[nodiscard]] std::string to_text(const Findings& findings);

/// Nothing if it is damaged. Whether it suits a program is left to the caller.
[[nodiscard]] std::optional<Findings> parse_findings(const std::string& text);

}  // namespace braid::tuning
