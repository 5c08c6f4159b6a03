#pragma once

// Policies decide which stream each instruction runs on, and in what order. Braid then adds the
// events, plans the memory and verifies the result, so a policy can be slow but never wrong.

#include <braid/ir/program.h>

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace braid {

/// What a policy knows of one instruction.
struct Task {
  std::vector<InstructionId> depends_on;  ///< Earlier instructions, in rising order.
  double cost_us = 0;                     ///< With the device to itself.
  double share = 0;                       ///< The part of the device that it fills, up to 1.
};

/// A policy's choice of a stream for one instruction.
struct Assignment {
  InstructionId instruction = 0;
  std::size_t stream = 0;
};

/// Each instruction once, after all that it depends on, in the order in which to issue them.
using Assignments = std::vector<Assignment>;

/// All that a policy is given.
struct Workload {
  const Program& program;
  std::vector<Task> tasks;  ///< One for each instruction.
  std::size_t streams = 1;  ///< The limit. Stream 0 starts and ends a run, and is the most urgent.
  double wait_us = 0;       ///< The delay when work passes from one stream to another.

  /// How long the simulator expects a run to take.
  std::function<double(const Assignments&)> predict_us;
};

using Policy = std::function<Assignments(const Workload&)>;
using Policies = std::map<std::string, Policy, std::less<>>;

}  // namespace braid
