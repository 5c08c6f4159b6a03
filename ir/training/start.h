#pragma once

// The snapshot that a step starts from, and the step's state.

#include <braid/ir/training/step.h>

#include <string>
#include <vector>

namespace braid::training {

/// Where one entry of a snapshot lies in the step's state.
struct Slot {
  std::string key;
  std::string state;
  View view;
};

/// Whether it has more than parameters, so that a run goes on from it.
[[nodiscard]] bool is_whole(const Snapshot& snapshot);

/// Throws InputError unless `start`, which has been fitted to `forward`, suits the slots.
void check_start(const Snapshot& start, const std::vector<Slot>& slots, const Program& forward,
                 const Settings& settings);

/// Gives the program's state its first values.
void load(Program& program, const std::vector<Slot>& slots, const Snapshot& values);

}  // namespace braid::training
