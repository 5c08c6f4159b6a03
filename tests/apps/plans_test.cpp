// compile, verify, and what bench does with policies and costs, as a user starts them.

#include <braid/engine/model.h>
#include <braid/engine/plan_file.h>
#include <braid/ir/text.h>

#include "apps/programs.h"

namespace braid::testing {
namespace {

using nlohmann::json;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class Plans : public Programs {
 protected:
  void SetUp() override {
    folder.write("heads.yaml", "model: {multi_head_attention: {heads: 4, width: 256, length: 32}}");
  }

  static std::string least_loaded() {
    return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "libleast_loaded.so";
  }

  static std::vector<json> column(const Outcome& bench, const char* key) {
    std::vector<json> values;
    for (const json results = bench.json()["results"]; const json& result : results)
      values.push_back(result.value(key, json()));
    return values;
  }
};

TEST_F(Plans, CompileVerifyAndRun) {
  ASSERT_EQ(braid({"compile", "heads.yaml", "-o", "heads.plan", "--streams", "3"}).status, 0);
  EXPECT_EQ(braid({"verify", "heads.plan", "--json"}).json()["plans"], 1);
  EXPECT_EQ(braid({"run", "heads.plan", "--json"}).json()["physical_streams"], 3);
  ASSERT_EQ(braid({"run", "heads.yaml", "--output-dir", "direct"}).status, 0);
  EXPECT_EQ(folder.read("out/y.npy"), folder.read("direct/y.npy"));
  EXPECT_THAT(column(braid({"bench", "heads.plan", "--runs", "1", "--streams", "auto,2", "--json"}),
                     "physical_streams"),
              ElementsAre(3, 2));

  std::string text = folder.read("heads.plan");
  text.insert(text.find("stream 0: wait"), "# ");
  folder.write("edited", text);
  for (const char* command : {"verify", "run"}) {
    const Outcome racy = braid({command, "edited"});
    EXPECT_EQ(racy.status, 1);
    EXPECT_THAT(racy.err, AllOf(HasSubstr("race on"), HasSubstr("head")));
  }
  EXPECT_EQ(braid({"verify", "heads.yaml"}).status, 2);
  EXPECT_EQ(braid({"compile", "heads.yaml", "-o", "heads.yaml"}).status, 2);
  EXPECT_EQ(braid({"compile", "heads.yaml", "-o", "no folder/heads.plan"}).status, 1);
}

TEST_F(Plans, ASweepGivesATableJsonAndAChart) {
  folder.write("sweep.yaml", R"(
sweep:
  models:
    <b>&: {multi_head_attention: {heads: 2, width: 64, length: 8}}
    lost: absent.onnx
  policies: [default, Greedy]
  streams: [1, 2]
  modes: threads
output_dir: results)");
  const Outcome sweep = braid({"bench", "sweep.yaml", "--runs", "1", "--rounds", "2"});
  EXPECT_EQ(sweep.status, 2);
  EXPECT_THAT(sweep.out, AllOf(HasSubstr("predicted us"), HasSubstr("noise us")));
  const Outcome saved{0, folder.read("results/bench.json"), ""};
  EXPECT_THAT(column(saved, "policy"),
              ElementsAre("default", "greedy", "default", "greedy", nullptr));
  EXPECT_THAT(column(saved, "physical_streams")[3], 2);
  EXPECT_THAT(column(saved, "passed"), ElementsAre(true, true, true, true, false));
  EXPECT_THAT(
      folder.read("results/bench.svg"),
      AllOf(HasSubstr("&#60;b&#62;&#38;"), Not(HasSubstr("<b>")), HasSubstr("greedy, threads")));
}

TEST_F(Plans, APolicyComesFromALibrary) {
  const Outcome bench =
      braid({"bench", "heads.yaml", "--runs", "1", "--streams", "2", "--json", "--policy-library",
             least_loaded(), "--policy", "least_loaded,nimble"});
  EXPECT_THAT(column(bench, "matches_serial"), ElementsAre(true, nullptr));
  EXPECT_THAT(bench.err, AllOf(HasSubstr("'nimble'"), HasSubstr("least_loaded, matching")));
  EXPECT_EQ(braid({"run", "heads.yaml", "--policy-library", "heads.yaml"}).status, 2);
}

TEST_F(Plans, CostsFromAGpuCompareThePoliciesWithoutOne) {
  const Outcome bench =
      braid({"bench", in_repository("configs/policies.yaml"), "--output-dir", "out", "--json"});
  ASSERT_EQ(bench.status, 0) << bench.err;
  const json results = bench.json()["results"];
  for (const json& result : results) {
    EXPECT_THAT(result["costs_description"].get<std::string>(), HasSubstr("H100"));
    EXPECT_FALSE(result.contains("median_us"));
    if (result["policy"] != "serial") continue;
    EXPECT_GT(result["predicted_us"], 1.5 * results[0]["predicted_us"].get<double>());
  }
  EXPECT_GT(results.size(), 4);
}

TEST_F(Plans, AChainThatIsUnderHalfTheTimeDoesNotTakeAllTheBlame) {
  const Outcome explain =
      braid({"explain", in_repository("configs/attention.yaml"), "--precision", "float16",
             "--costs", in_repository("tests/apps/crowded-costs.json")});
  EXPECT_THAT(explain.out, AllOf(HasSubstr("a chain"), HasSubstr("also slow each other")));
}

TEST_F(Plans, CompilingAPlanFileAgainKeepsEveryPlan) {
  const auto plan_for = [](std::int64_t size) {
    const std::string input = "input x: float32[" + std::to_string(size) + "]";
    return compile(parse_program("braid 1\n" + input + "\noutput y = neg(x)\n", "p"),
                   {.device = "cpu"});
  };
  save_plans(folder / "all.plan", {plan_for(1), plan_for(2), plan_for(8)});
  ASSERT_EQ(braid({"compile", "all.plan", "-o", "again.plan", "--streams", "1"}).status, 0);
  EXPECT_EQ(verify_plans(folder / "again.plan"), 3);
}

TEST_F(Plans, NoReportOrPlanReplacesItsSource) {
  ASSERT_EQ(braid({"compile", "heads.yaml", "-o", "heads.plan"}).status, 0);
  folder.write("plan.yaml", "model: heads.plan");
  const std::string before = folder.read("heads.plan");
  for (const char* source : {"heads.plan", "plan.yaml"}) {
    for (const char* flag : {"--html", "--dot", "--trace"})
      EXPECT_EQ(braid({"explain", source, flag, "./heads.plan"}).status, 2) << flag;
    EXPECT_EQ(braid({"run", source, "--trace", "heads.plan"}).status, 2);
    EXPECT_EQ(braid({"compile", source, "-o", "heads.plan"}).status, 2);
  }
  EXPECT_EQ(folder.read("heads.plan"), before);
}

TEST_F(Plans, NoReportOrPlanReplacesTheWeightsOrAPolicy) {
  ASSERT_EQ(braid({"compile", "heads.yaml", "-o", "heads.plan"}).status, 0);
  std::filesystem::copy(folder / "heads.plan", folder / "copy.plan");
  const std::string weights = Model(folder / "copy.plan").files().at(1).filename();
  ASSERT_THAT(weights, AllOf(HasSubstr("heads.plan."), HasSubstr(".safetensors")));
  for (const char* source : {"heads.plan", "copy.plan"}) {
    EXPECT_THAT(braid({"explain", source, "--html", weights}).err, HasSubstr("would replace"));
    EXPECT_THAT(braid({"compile", source, "-o", weights}).err, HasSubstr("would replace"));
  }
  EXPECT_EQ(braid({"verify", "heads.plan"}).status, 0);

  std::filesystem::copy(least_loaded(), folder / "mine.so");
  EXPECT_THAT(
      braid({"explain", "heads.yaml", "--policy-library", "mine.so", "--dot", "mine.so"}).err,
      HasSubstr("would replace"));
}

TEST_F(Plans, ASavedPlanThatABudgetNarrowedDoesNotBlameItsKernels) {
  folder.write("two.braid", R"(braid 1
input x: float32[256, 256]
a = matmul(x, x)
output y = tanh(a)
b = matmul(x, x{strides=[1, 256]})
output z = tanh(b))");
  ASSERT_EQ(braid({"compile", "two.braid", "--no-fuse", "--threads", "2", "--memory-budget",
                   "500000", "-o", "two.plan"})
                .status,
            0);
  // On a single core the device is full, and that is the limit.
  const std::string verdict = braid({"explain", "two.plan"}).out;
  EXPECT_THAT(verdict, ::testing::AnyOf(HasSubstr("the saved schedule"), HasSubstr("100% full")));
}

TEST_F(Plans, BenchCostsNeitherEarlierResultsNorACostsFile) {
  const auto bench = [&](std::vector<std::string> flags) {
    flags.insert(flags.begin(), {"bench", "heads.yaml", "--runs", "1", "--output-dir", "new"});
    return braid(flags);
  };
  ASSERT_EQ(bench({"--save-costs", "new/costs.json"}).status, 0);
  const std::string results = folder.read("new/bench.json");
  EXPECT_EQ(bench({"--costs", "missing.json"}).status, 2);
  EXPECT_EQ(folder.read("new/bench.json"), results);

  rename(folder / "new/costs.json", folder / "new/bench.json");
  const std::string costs = folder.read("new/bench.json");
  EXPECT_THAT(bench({"--costs", "new/bench.json"}).err, HasSubstr("would replace"));
  EXPECT_EQ(folder.read("new/bench.json"), costs);
}

TEST_F(Plans, TwoReportsCannotShareAFile) {
  const Outcome refused = braid({"explain", "heads.yaml", "--html", "x", "--dot", "./x"});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("two reports"));
  EXPECT_FALSE(exists(folder / "x"));
}

TEST_F(Plans, AnUnnamedInstructionGoesByItsOutput) {
  folder.write("p.braid", "braid 1\ninput x: float32[4]\nleft = neg(x)\noutput y = exp(left)\n");
  const Outcome explained =
      braid({"explain", "p.braid", "--no-fuse", "--instruction", "left", "--json"});
  ASSERT_EQ(explained.status, 0) << explained.err;
  EXPECT_EQ(explained.json()["schedule"][0]["name"], "left");
  EXPECT_THAT(braid({"explain", "p.braid", "--no-fuse", "--instruction", "y"}).out,
              HasSubstr("neg 'left'"));
}

}  // namespace
}  // namespace braid::testing
