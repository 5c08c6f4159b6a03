#pragma once

#include <braid/scheduler/execution/plan_runner.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "support/random_program.h"

namespace braid::testing {

/// Given a program and the number of a run.
using DrawInputs = std::function<std::vector<Array>(const Program&, std::uint64_t)>;

/// Everything that a caller can see of three runs with different inputs: outputs, then inputs.
std::vector<Array> observe_runs(scheduler::PlanRunner& runner, const Program& program,
                                const DrawInputs& draw = random_inputs);

/// The same, on one stream and in program order.
std::vector<Array> observe_serial_runs(const Program& program,
                                       const std::shared_ptr<scheduler::Device>& device,
                                       const DrawInputs& draw = random_inputs);

/// Runs the random program of `seed` on `device`, with a seeded choice of 1 to 16 streams, 1 to 8
/// threads and way of submitting, and compares it bit for bit with the serial run on `reference`.
bool random_program_matches_serial(std::uint64_t seed,
                                   const std::shared_ptr<scheduler::Device>& device,
                                   const std::shared_ptr<scheduler::Device>& reference);

}  // namespace braid::testing
