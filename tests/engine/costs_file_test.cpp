#include <braid/engine/model.h>
#include <braid/engine/plan_file.h>
#include <braid/ir/text.h>

#include <fmt/format.h>

#include "support/errors.h"
#include "support/folder.h"

namespace braid::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::vector<double> costs_of(const Plan& plan) {
  std::vector<double> costs;
  for (const Placement& placement : plan.summary().placements) costs.push_back(placement.cost_us);
  return costs;
}

std::string kernel(std::string_view opcode, double us, std::string_view attributes = "") {
  return fmt::format(
      R"({{"instruction": "{} float32[64][1]+0 float32[64][1]+0{}", "us": {}, "share": 0.5}})",
      opcode, attributes, us);
}

/// Its key is no program's digest, as after a release that has changed the program.
std::string entry(std::string_view key, const std::vector<std::string>& kernels,
                  std::string_view more = "") {
  return fmt::format(R"("{}": {{"accepted": [], "merges": true, "measured": true, {}
                                "tuned_streams": 0, "kernels": [{}]}})",
                     key, more, fmt::join(kernels, ","));
}

class CostsFile : public ::testing::Test {
 protected:
  CostsFile() {
    options.costs = folder / "costs.json";
    options.on_warning = [this](std::string_view message) { warnings.emplace_back(message); };
  }

  void write(const std::vector<std::string>& entries) {
    folder.write("costs.json", fmt::format(R"({{"format": "braid costs", "version": 1,
      "device": {{"description": "A card", "kind": "gpu", "streams": 4, "threads": 1,
                  "wait_us": 1, "run_us": 7, "launch_us": 3, "event_us": 1, "node_us": 0.25}},
      "programs": {{{}}}}})",
                                           fmt::join(entries, ",")));
  }

  const Program program = parse_program(R"(braid 1
    input x: float32[64]
    output y: float32[64]
    a = sin(x)
    b = cos(a)
    y = sin(b))",
                                        "chain");
  Folder folder;
  Options options{.device = "cpu", .fuse = false};
  std::vector<std::string> warnings;
};

TEST_F(CostsFile, EachOccurrenceKeepsItsFigureInTheClosestProgram) {
  write({entry("a", {kernel("sin", 50), kernel("cos", 60)}),
         entry("b", {kernel("cos", 2), kernel("sin", 1), kernel("exp", 9), kernel("sin", 3)}),
         entry("c", {kernel("sin", 70), kernel("sin", 80)})});
  const Plan plan = compile(program, options);
  EXPECT_THAT(costs_of(plan), ElementsAre(1, 2, 3));
  EXPECT_TRUE(plan.summary().costs_measured);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(CostsFile, WhatItLacksIsEstimatedForItsDeviceAndCounted) {
  write({entry("a", {kernel("sin", 400)})});
  const Plan plan = compile(program, options);
  EXPECT_THAT(costs_of(plan), ElementsAre(400, 400, 400));
  EXPECT_EQ(plan.summary().costs_description, "A card");
  EXPECT_EQ(plan.summary().costs_lacking, 2);
  EXPECT_FALSE(plan.summary().costs_measured);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("costs.json lacks 2 of the 3 kernels")));

  save_costs(options.costs, plan);
  EXPECT_FALSE(compile(program, options).summary().costs_measured);
}

TEST_F(CostsFile, AKernelWithOtherAttributesServesAsAnEstimate) {
  write({entry("a", {kernel("sin", 5, " old=1"), kernel("cos", 8, " old=1")})});
  const Plan plan = compile(program, options);
  EXPECT_THAT(costs_of(plan), ElementsAre(5, 8, 5));
  EXPECT_EQ(plan.summary().costs_lacking, 3);
}

TEST_F(CostsFile, OneWithNothingForTheModelIsRefused) {
  const auto compiling = [&] { return compile(program, options); };
  const auto is_refused = fails_with("costs.json", "no costs for this model");
  write({entry("a", {kernel("exp", 1)})});
  EXPECT_THAT(compiling, is_refused);
  write({entry("a", {kernel("sin", 1)}, R"("precision": "tf32",)")});
  EXPECT_THAT(compiling, is_refused);
  write({});
  EXPECT_THAT(compiling, is_refused);
}

TEST_F(CostsFile, Float32AndTf32AreToldApartWithoutARecord) {
  write({entry("a", {kernel("sin", 1)}), entry("b", {kernel("sin", 2)})});
  EXPECT_EQ(costs_of(compile(program, options))[0], 2);
  options.precision = Precision::Tf32;
  EXPECT_EQ(costs_of(compile(program, options))[0], 1);
}

// Every later release must pass this with the stored files as they are.
TEST_F(CostsFile, Version1Opens) {
  const std::filesystem::path stored = BRAID_SOURCE_DIR "/tests/engine/stored/costs";
  options.fuse = true;
  options.costs = stored / "version_1.json";
  Model informed(stored / "program.braid", options);
  Model plain(stored / "program.braid", {.device = "cpu"});
  EXPECT_EQ(to_text(informed.plan().program()), to_text(plain.plan().program()));
  EXPECT_EQ(informed.run(plain.random_inputs()), plain.run(plain.random_inputs()));
  EXPECT_THAT(informed.plan().summary().costs_description, HasSubstr("AMD EPYC"));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("lacks")));

  options.precision = Precision::Tf32;
  EXPECT_THAT([&] { return Model(stored / "program.braid", options).plan(); },
              fails_with("no costs for this model"));
}

}  // namespace
}  // namespace braid::testing
