#include <braid/cuda/compiler.h>
#include <braid/cuda/device.h>

#include <gmock/gmock.h>

#include <cstdint>
#include <vector>

#include "support/differential.h"
#include "support/gpu.h"
#include "support/make_plan.h"

namespace braid::scheduler {
namespace {

TEST(Conditionals, TheirKernelCompiles) {
  const cuda::Compiler compiler(90, cuda::DiskCache::for_user());
  EXPECT_THAT(compiler.compile("#include <braid/cuda/kernels/common/decide.cuh>\n"),
              ::testing::HasSubstr("cudaGraphSetConditional"));
}

TEST(Conditionals, RandomProgramsEqualTheSerialRun) {
  BRAID_NEEDS_GPU();
  const auto device = cuda::open_gpu(0);
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    const bool has_host_tasks = seed % 3 == 2;
    const Program program = testing::random_program(
        seed, {.steps = 10, .has_host_tasks = has_host_tasks, .has_control = true});
    const std::vector<Array> expected = testing::observe_serial_runs(program, device);
    const auto plan = testing::make_plan(program, device, 4);
    for (const Submission way :
         {has_host_tasks ? Submission::Stretches : Submission::Replay, Submission::Units}) {
      PlanRunner runner(plan, way, 2);
      EXPECT_EQ(testing::observe_runs(runner, program), expected) << "seed " << seed;
      EXPECT_EQ(runner.why_not_captured(), "") << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace braid::scheduler
