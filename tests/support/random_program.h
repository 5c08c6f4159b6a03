#pragma once

#include <braid/ir/program.h>

#include <cstdint>
#include <vector>

namespace braid::testing {

struct RandomProgramOptions {
  int steps = 30;
  bool mutates = true;          ///< Partial and in-place writes, state, and explicit edges.
  bool stores_results = false;  ///< Any result may be stored, over all of a tensor or by a scatter.
  bool has_host_tasks = false;
  bool has_control = false;  ///< Branches and loops, which may be nested.
  bool has_layers = false;   ///< Convolutions, pads, pools and attention, which bring many shapes.
  bool crops_pads = false;   ///< Some of those pads have rows to spare, which nothing reads.
};

/// A valid program over small float32 matrices, read through slices, transposes, flips and
/// broadcasts. Values stay finite, all work reaches an output, and instruction names are distinct.
Program random_program(std::uint64_t seed, const RandomProgramOptions& options = {});

/// In the order of `program.inputs`. They are drawn in float32, so a wider type gets the same
/// values.
std::vector<Array> random_inputs(const Program& program, std::uint64_t seed);

}  // namespace braid::testing
