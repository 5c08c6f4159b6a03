#include <braid/cuda/runtime/check.h>
#include <braid/cuda/tracing/launch_ledger.h>
#include <braid/cuda/work.h>
#include <braid/engine/report.h>

#include <gmock/gmock.h>

#include "support/gpu.h"

namespace braid::cuda {
namespace {

using Cause = LaunchLedger::Cause;

TEST(LaunchLedger, TracesAKernelBackThroughItsCallOrItsGraphNode) {
  LaunchLedger ledger;
  ledger.note_call(1, 0, 7);
  ledger.note_node(100, 3);
  ledger.note_node(101, 3);
  ledger.note_clone(100, 200);
  ledger.note_clone(101, 201);
  ledger.note_clone(555, 556);
  ledger.note_call(2, 4, std::nullopt);

  EXPECT_EQ(ledger.cause_of(1, 0), (Cause{0, 7}));
  EXPECT_EQ(ledger.cause_of(2, 200), (Cause{4, 3}));
  EXPECT_EQ(ledger.cause_of(2, 201), (Cause{4, 3}));
  EXPECT_EQ(ledger.cause_of(1, 556), (Cause{0, 7})) << "an instruction's own graph";
  EXPECT_EQ(ledger.cause_of(2, 556), std::nullopt);
  EXPECT_EQ(ledger.cause_of(9, 200), std::nullopt) << "another's call";
}

TEST(CudaTracing, GivesEachCallbackAllThatItLaunchedAndNoMore) {
  BRAID_NEEDS_GPU();
  constexpr std::size_t callbacks = 5;
  constexpr std::int64_t bytes = 1 << 20;
  Builder builder;
  for (std::size_t id = 0; id < callbacks; ++id) {
    const Value part = builder.state(std::to_string(id), Array({DType::UInt8, {bytes}}));
    callback(builder, {.name = "fill", .writes = {part}}, [id](const Call& call) {
      for (std::size_t i = 0; i < id; ++i)
        check(cudaMemsetAsync(call.write<void>(0), 1, bytes, call.stream()), "fill");
    });
  }
  const Program program = builder.finish();
  for (const Mode mode : {Mode::Serial, Mode::Threads, Mode::Graph}) {
    const Measurement traced = trace(compile(program, {.device = "cuda", .mode = mode}));
    std::vector<int> counts(callbacks);
    for (const KernelSpan& kernel : traced.kernels) ++counts.at(kernel.instruction);
    EXPECT_THAT(counts, ::testing::ElementsAre(0, 1, 2, 3, 4)) << to_string(mode);
  }
}

}  // namespace
}  // namespace braid::cuda
