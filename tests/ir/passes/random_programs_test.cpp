#include <braid/cpu/device.h>
#include <braid/ir/functions.h>
#include <braid/ir/passes/pipeline.h>
#include <braid/ir/weights.h>

#include <gtest/gtest.h>

#include "ir/passes/errors.h"
#include "support/differential.h"
#include "support/gpu_like_target.h"
#include "support/random_program.h"
#include "support/rounding.h"

namespace braid::passes {
namespace {

using testing::all_fusions;
using testing::optimized;

std::string find_change(const Program& changed, const Program& original) {
  return testing::find_wrong_result(testing::observe_serial_runs(changed, cpu::make_device()),
                                    original);
}

TEST(Passes, KeepTheResultsOfRandomPrograms) {
  for (std::uint64_t seed = 0; seed < 1100; ++seed) {
    const Program program = testing::random_program(seed, {.mutates = seed % 3 == 0,
                                                           .has_host_tasks = seed % 5 == 0,
                                                           .has_layers = seed >= 600,
                                                           .crops_pads = seed >= 900});
    Settings settings = all_fusions();
    if (seed % 2 == 0) settings.fusions.erase(static_cast<Fusion>(seed / 2 % fusion_names.size()));
    ASSERT_EQ(find_change(optimized(program, settings), program), "") << "seed " << seed;
  }
}

TEST(Passes, KeepTheResultsWithOpenSizesAndWithWeightsThatRemember) {
  for (std::uint64_t seed = 2000; seed < 2050; ++seed) {
    const Program plain = testing::random_program(seed, {.has_layers = seed % 2 == 0});
    Program program = plain;
    for (Tensor& tensor : program.tensors) {
      if (tensor.role == Role::Constant) tensor.value = as_weight(tensor.value);
    }
    Settings settings = all_fusions();
    settings.has_open_sizes = true;
    // What this leaves in the weights is partly right for the next, and partly not.
    static_cast<void>(optimized(program, {.narrow_to = DType::Float16}));
    static_cast<void>(optimized(program, settings));
    ASSERT_EQ(find_change(optimized(program, settings), plain), "") << "seed " << seed;
  }
}

TEST(Comparison, ExcusesRoundingButNoWrongResult) {
  // x / parts * parts - share * x, which for a share of 1 is nothing but rounding.
  const auto program = [](double parts, double share) {
    Builder builder;
    const Value x = builder.input("x", {DType::Float32, {256}});
    builder.output("y", x / builder.scalar(parts, DType::Float32) * parts - x * share);
    return builder.finish();
  };
  ASSERT_GT(error_on_cpu(program(41, 1), program(47, 1)), 0.1);
  EXPECT_EQ(find_change(program(41, 1), program(47, 1)), "");
  EXPECT_NE(find_change(program(41, 1 + 1e-6), program(47, 1)), "");
  EXPECT_NE(find_change(program(0, 1), program(47, 1)), "");

  EXPECT_EQ(find_change(program(41, 0.5), program(47, 0.5)), "");
  EXPECT_NE(find_change(program(41, 0.5 + 1.5e-5), program(47, 0.5)), "");
}

TEST(Narrowing, KeepsTheResultsOfRandomPrograms) {
  Settings settings = all_fusions();
  settings.narrow_to = DType::Float16;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const Program program = testing::random_program(seed, {.mutates = seed % 3 == 0,
                                                           .stores_results = seed % 6 == 0,
                                                           .has_host_tasks = seed % 5 == 0,
                                                           .has_layers = true});
    ASSERT_LT(error_on_cpu(optimized(program, settings), program), 1e-2) << "seed " << seed;
  }
}

}  // namespace
}  // namespace braid::passes
