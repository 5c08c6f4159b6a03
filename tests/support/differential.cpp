#include "support/differential.h"

#include <tbb/global_control.h>

#include <random>

#include "support/make_plan.h"

namespace braid::testing {

using namespace scheduler;

std::vector<Array> observe_runs(PlanRunner& runner, const Program& program,
                                const DrawInputs& draw) {
  std::vector<Array> seen;
  for (std::uint64_t run = 0; run < 3; ++run) {
    const std::vector<Array> inputs = draw(program, run);
    for (const Array& output : runner.run(inputs)) seen.push_back(output);
    seen.insert(seen.end(), inputs.begin(), inputs.end());
  }
  return seen;
}

std::vector<Array> observe_serial_runs(const Program& program,
                                       const std::shared_ptr<Device>& device,
                                       const DrawInputs& draw) {
  PlanRunner serial(make_plan(program, device, 1), Submission::InOrder);
  return observe_runs(serial, program, draw);
}

bool random_program_matches_serial(std::uint64_t seed, const std::shared_ptr<Device>& device,
                                   const std::shared_ptr<Device>& reference) {
  // Real threads, however few cores there are.
  static const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, 8);
  std::mt19937_64 random(seed);
  const bool replays = random() % 3 == 0;
  const Program program = random_program(seed, {.has_host_tasks = !replays && random() % 2 == 0});
  const auto plan = make_plan(program, device, 1 + random() % 16);
  PlanRunner runner(plan, replays ? Submission::Replay : Submission::Units, 1 + random() % 8);
  return observe_runs(runner, program) == observe_serial_runs(program, reference);
}

}  // namespace braid::testing
