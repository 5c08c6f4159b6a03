// soak_programs COUNT [FIRST_SEED]: runs seeded random programs on the hostile device, each with a
// drawn choice of passes, policy, streams, threads and way of submitting.

#include <braid/cpu/device.h>
#include <braid/ir/require.h>
#include <braid/scheduler/planning/policies/policies.h>

#include <tbb/global_control.h>
#include <unistd.h>

#include <optional>
#include <random>

#include "robustness/heap.h"
#include "support/differential.h"
#include "support/gpu_like_target.h"
#include "support/hostile_device.h"
#include "support/random_program.h"
#include "support/rounding.h"

namespace braid::scheduler {
namespace {

void check_program(std::uint64_t seed) {
  static const std::shared_ptr<Device> host = cpu::make_device();
  std::mt19937_64 random(seed);
  const auto one_in = [&](std::uint64_t count) { return random() % count == 0; };
  const bool replays = one_in(3);
  const bool has_host_tasks = !replays && one_in(2);
  Program program = testing::random_program(seed, {.steps = static_cast<int>(4 + random() % 27),
                                                   .mutates = one_in(2),
                                                   .has_host_tasks = has_host_tasks,
                                                   .has_layers = one_in(4),
                                                   .crops_pads = seed % 2 == 0});
  std::optional<Program> original;
  if (one_in(2)) {
    passes::Settings settings = testing::all_fusions();
    std::erase_if(settings.fusions, [&](passes::Fusion /*fusion*/) { return one_in(8); });
    original = std::exchange(program, testing::optimized(program, settings));
  }
  const std::vector<Array> expected = testing::observe_serial_runs(program, host);
  if (original) {
    const std::string wrong = testing::find_wrong_result(expected, *original);
    BRAID_REQUIRE(wrong.empty(), "after the passes, {}", wrong);
  }

  const Policies& policies = built_in_policies();
  const auto policy = std::next(policies.begin(), static_cast<int>(random() % policies.size()));
  const std::size_t streams = 1 + random() % 16;
  const std::size_t units = 1 + random() % 8;
  const auto device = testing::HostileDevice::create(seed);
  LoweredPlan plan = lower(program, device);
  schedule(plan, {streams, policy->second, {replays, units}});
  // In order, a host task synchronises, which the hostile device would take for the end of a run.
  const Submission direct = !has_host_tasks && one_in(2) ? Submission::InOrder : Submission::Units;
  PlanRunner runner(verify(plan), replays ? Submission::Replay : direct, units);
  BRAID_REQUIRE(testing::observe_runs(runner, program) == expected,
                "the policy {} differs from the serial run", policy->first);
  const std::vector<std::string> reports = device->take_reports();
  BRAID_REQUIRE(reports.empty(), "with the policy {}: {}", policy->first, reports[0]);
}

bool soak_programs(std::uint64_t count, std::uint64_t first) {
  constexpr unsigned patience_s = 120;
  constexpr std::int64_t most_growth = 4 << 20;
  // Real threads, however few cores there are.
  const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, 8);
  std::uint64_t failures = 0;
  std::int64_t settled = 0;
  for (std::uint64_t done = 0; done < count; ++done) {
    alarm(patience_s);  // A hang ends the process.
    try {
      check_program(first + done);
    } catch (const Error& error) {
      ++failures;
      fmt::print(stderr, "seed {}: {}\n", first + done, error.what());
    }
    if (done == count / 10) settled = testing::heap_bytes();
    if ((done + 1) % 5000 == 0) fmt::print(stderr, "{} done\n", done + 1);
  }
  const std::int64_t growth = testing::heap_bytes() - settled;
  fmt::print("{} programs, {} failed; after the first tenth the heap grew by {} bytes\n", count,
             failures, growth);
  return failures == 0 && growth <= most_growth;
}

}  // namespace
}  // namespace braid::scheduler

int main(int argc, char** argv) {
  const std::uint64_t count = argc > 1 ? std::strtoull(argv[1], nullptr, 10) : 0;
  const std::uint64_t first = argc > 2 ? std::strtoull(argv[2], nullptr, 10) : 0;
  if (count > 0) return braid::scheduler::soak_programs(count, first) ? 0 : 1;
  std::fputs("usage: soak_programs COUNT [FIRST_SEED]\n", stderr);
  return 2;
}
