#pragma once

#include <braid/engine/instance.h>
#include <braid/engine/sizes.h>
#include <braid/scheduler/policy.h>

#include <set>
#include <string>
#include <vector>

namespace braid {

/// What was found out on the way to a plan's kernels. With it and the costs, the same plan can be
/// made again without the device that it is for.
struct Provenance {
  std::string source;  ///< A digest of the program and settings that went in.
  std::set<std::string>
      accepted;                   ///< Digests of the passes' questions that the device said yes to.
  bool merges = true;             ///< Otherwise siblings are left to overlap.
  std::size_t tuned_streams = 0;  ///< The limit that tuning found best in a graph; 0 if none.
  Assignments tuned_assignments;  ///< The best under that limit; not in a costs file.
  std::vector<std::string> choices;  ///< Of each instruction's kernel.
  std::string findings;              ///< All that tuning found, as text.
  bool costs_measured = false;
  std::size_t costs_lacking = 0;  ///< See PlanSummary.
};

/// The inputs of a model that a plan is for, besides their types.
struct Specialisation {
  Dims dims;
  NamedArrays pinned;  ///< Those that decide a shape, and so are compiled in.
};

}  // namespace braid
