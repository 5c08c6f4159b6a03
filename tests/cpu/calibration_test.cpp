// How near the factor is to the truth is for the CPU's benchmark to say.

#include <braid/cpu/calibration.h>
#include <braid/ir/builder.h>
#include <braid/ir/functions.h>

#include <gtest/gtest.h>

#include <cmath>

#include "operators/cases.h"

namespace braid::testing {
namespace {

TEST(CpuCalibration, RunsAnyKernelOnMadeUpOperands) {
  int count = 0;
  int timed = 0;
  for (const CaseGroup& group : case_groups()) {
    const std::vector<Case> cases = group.make();
    for (std::size_t i = 0; i < cases.size(); i += 5, ++count) {
      const double factor = cpu::calibrate(cases[i].program, 1);
      EXPECT_TRUE(std::isfinite(factor) && factor > 0) << cases[i].name;
      timed += factor != 1 ? 1 : 0;
    }
  }
  EXPECT_GT(timed, count / 2);
}

TEST(CpuCalibration, SlicesALongKernelAndKeepsItsAnswer) {
  Builder builder;
  const Value x = builder.input("x", {DType::Float32, {4096, 512}});
  builder.output("y", matmul(x, builder.constant(Array::random({DType::Float32, {512, 512}}, 1))));
  const Program program = builder.finish();
  const double factor = cpu::calibrate(program, 3);
  EXPECT_GT(factor, 0);
  EXPECT_EQ(cpu::calibrate(program, 3), factor);
  EXPECT_EQ(cpu::calibrate({}, 3), 1);
}

}  // namespace
}  // namespace braid::testing
