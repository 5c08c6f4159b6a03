#include <braid/cpu/device.h>
#include <braid/engine/compile/physical_floor.h>
#include <braid/ir/functions.h>

#include <gtest/gtest.h>

namespace braid {
namespace {

TEST(PhysicalFloor, ComesFromThePeaksAndNotFromTheKernels) {
  Builder builder;
  const Value table = builder.constant(Array({DType::Float32, {1000, 8}}));
  const Value weights = builder.constant(Array({DType::Float32, {8, 8}}));
  const Value rows = take(table, builder.input("rows", {DType::Int32, {4}}));
  builder.output("deep", matmul(matmul(rows, weights), weights));
  builder.output("beside", relu(rows));
  scheduler::LoweredPlan plan = scheduler::lower(builder.finish(), cpu::make_device());
  plan.target.peaks = {.bytes_per_us = 4,
                       .cache_bytes = 128,
                       .tf32_operations_per_us = 64,
                       .float32_operations_per_us = 16,
                       .empty_kernel_us = 2};
  for (scheduler::Cost& cost : plan.costs) cost.us = 1e6;

  PlanSummary summary;
  add_physical_floor(plan, false, summary);
  // The weights count once, and the table not at all.
  EXPECT_EQ(summary.floor_of_bytes_us, (256 + 16 + 2 * 128 - 128) / 4.0);
  EXPECT_EQ(summary.floor_of_arithmetic_us, 2 * (2 * 4 * 8 * 8) / 16.0);
  EXPECT_EQ(summary.floor_of_launches_us, 3 * 2);

  PlanSummary in_tf32;
  add_physical_floor(plan, true, in_tf32);
  EXPECT_EQ(in_tf32.floor_of_arithmetic_us, summary.floor_of_arithmetic_us / 4);
}

}  // namespace
}  // namespace braid
