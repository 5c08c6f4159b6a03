#include <braid/engine/printable.h>
#include <braid/engine/report.h>
#include <braid/engine/report/analysis.h>
#include <braid/engine/report/wording.h>
#include <braid/ir/functions.h>
#include <braid/ir/layers.h>
#include <braid/ir/text.h>

#include <gmock/gmock.h>

#include <set>
#include <thread>

#include "support/errors.h"
#include "support/gpu.h"

namespace braid {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using testing::fails_with;
using ::testing::HasSubstr;
using ::testing::Not;

Plan unfused(const std::string& text, Mode mode = Mode::Threads) {
  return compile(parse_program("braid 1\n" + text, "test"),
                 {.device = "cpu", .mode = mode, .streams = 2, .threads = 2, .fuse = false});
}

const std::string diamond = R"(
input x: float32[256, 256]
a = matmul(x, x) name "left"
b = matmul(x, x, activation="relu") name "right/product"
c = tanh(b) name "right/tanh"
output y = add(a, c) name "join"
)";

TEST(Report, NamesTheTensorAndTheEventBehindEachWait) {
  const std::string text = Report(unfused(diamond)).text("join");
  EXPECT_THAT(text, HasSubstr("reads 'a' (float32[256, 256]), which #0 writes"));
  EXPECT_THAT(text, HasSubstr("reads 'c' (float32[256, 256]), which #2 writes"));
  EXPECT_THAT(text, AllOf(HasSubstr("through an event"), HasSubstr("on the same stream")));
}

TEST(Report, TellsOverwritesExplicitEdgesAndMereQueueingApart) {
  const Report report(unfused(R"(
input x: float32[8]
state s: float32[8] = 1
output old = copy(s) name "reader"
@w s = relu(x) name "writer"
output late = tanh(x) name "ordered" after @w
output free = exp(x) name "queued"
)",
                              Mode::Serial));
  EXPECT_THAT(report.text("reader"), HasSubstr("waits for      nothing"));
  EXPECT_THAT(report.text("writer"), HasSubstr("overwrites 's' (float32[8]), which #0 reads"));
  EXPECT_THAT(report.json("writer"), HasSubstr(R"("name":"s","hazard":"write_after_read")"));
  EXPECT_THAT(report.text("ordered"), HasSubstr("orders them explicitly"));
  EXPECT_THAT(report.text("queued"), HasSubstr("only came first on the stream"));
}

TEST(Report, FindsInstructionsByNamePartOrNumber) {
  const Report report(unfused(diamond));
  for (const char* word : {"right/tanh", "tanh", "#2", "2"})
    EXPECT_EQ(report.text(word).find("#2 tanh 'right/tanh'\n"), 0) << word;
  EXPECT_THAT([&] { (void)report.text("right"); }, fails_with("#1 matmul"));
  EXPECT_THAT([&] { (void)report.text("#4"); }, fails_with("4 instructions"));
  EXPECT_THAT([&] { (void)report.text(""); }, fails_with("give an instruction"));
}

TEST(Report, BlamesTheHighestFloor) {
  using report::Limit;
  const auto limit = [](double chain, double capacity, double launch, std::size_t streams) {
    return report::limit_of({.physical_streams = streams,
                             .total_work_us = 100,
                             .critical_path_us = chain,
                             .capacity_us = capacity,
                             .launch_us = launch},
                            {});
  };
  EXPECT_EQ(limit(60, 30, 5, 4), Limit::Chain);
  EXPECT_EQ(limit(100, 100, 5, 1), Limit::Chain);
  EXPECT_EQ(limit(30, 90, 5, 4), Limit::Capacity);
  EXPECT_EQ(limit(30, 50, 5, 2), Limit::Capacity);
  EXPECT_EQ(limit(30, 30, 80, 4), Limit::Launch);
  EXPECT_EQ(limit(10, 10, 5, 2), Limit::Streams);
}

TEST(Report, AsksForStreamsOnlyIfTheyWouldBeUsed) {
  using report::Limit;
  PlanSummary summary{
      .physical_streams = 2, .total_work_us = 100, .critical_path_us = 10, .capacity_us = 40};
  summary.predicted_us = 50;
  const Options roomy{.streams = 8, .policy = "default"};
  EXPECT_EQ(report::limit_of(summary, {.streams = 2, .policy = "default"}), Limit::Streams);
  EXPECT_EQ(report::limit_of(summary, {.streams = 8, .policy = "greedy"}), Limit::Streams);
  EXPECT_EQ(report::limit_of(summary, roomy), Limit::Waits);
  summary.costs_measured = true;
  EXPECT_EQ(report::limit_of(summary, roomy), Limit::Capacity);
  summary.budget_us = 1;
  EXPECT_EQ(report::limit_of(summary, roomy), Limit::Memory);
}

TEST(Report, BlamesAMemoryBudgetOnlyIfItCostsTime) {
  const Plan roomy = unfused(R"(
input x: float32[256, 256]
a = tanh(x)
output y = exp(a)
b = relu(x)
output z = tanh(b)
)");
  const auto within = [&](std::size_t bytes) {
    return reschedule(roomy, {.streams = 2, .threads = 2, .memory_budget = bytes});
  };
  const std::size_t bytes = roomy.summary().arena_bytes;
  const Plan tight = within(bytes / 2);
  EXPECT_NEAR(tight.summary().budget_us / tight.summary().predicted_us,
              1 - roomy.summary().predicted_us / tight.summary().predicted_us, 1e-15);
  EXPECT_THAT(Report(tight).text(), HasSubstr("limited by     the memory budget"));
  EXPECT_EQ(within(bytes).summary().budget_us, 0);
  EXPECT_EQ(reschedule(tight, {}).summary().budget_us, 0);
}

TEST(Report, BlamesThreadsOnlyOnACpuWithCoresToSpare) {
  using report::Limit;
  PlanSummary summary{
      .physical_streams = 1, .total_work_us = 100, .critical_path_us = 10, .capacity_us = 25};
  const auto limit = [&](Mode mode, int streams, int threads, bool is_for_cpu = true) {
    return report::limit_of(summary, {.mode = mode, .streams = streams, .threads = threads},
                            {.is_for_cpu = is_for_cpu});
  };
  EXPECT_EQ(limit(Mode::Threads, 8, 1), Limit::Threads);
  EXPECT_EQ(limit(Mode::Threads, 8, 1, false), Limit::Streams);
  EXPECT_EQ(limit(Mode::Threads, 1, 1), Limit::Streams);
  EXPECT_EQ(limit(Mode::Serial, 8, 1), Limit::Streams);
  summary.physical_streams = 8;
  EXPECT_EQ(limit(Mode::Threads, 8, 2), Limit::Threads);
  EXPECT_EQ(limit(Mode::Threads, 8, 4), Limit::Capacity);
}

TEST(Report, RoundsSizesAsThePageDoes) {
  EXPECT_EQ(report::in_binary_units(1280), "1.3 KiB");
  EXPECT_EQ(report::in_binary_units(41 << 18), "10.3 MiB");
}

TEST(Report, FollowsTheTraceWhereThereIsOne) {
  const Plan plan = unfused(diamond);
  EXPECT_THAT(report::Analysis(plan, {}).critical_path, ElementsAre(1, 2, 3));

  // The left branch turns out slow and has two kernels; the tanh launches none.
  const Measurement traced{
      .kernels = {{0, "k", 10, 20}, {1, "k", 11, 15}, {0, "k", 21, 50}, {3, "k", 52, 55}}};
  const report::Analysis analysis(plan, traced);
  EXPECT_THAT(analysis.critical_path, ElementsAre(0, 3));
  EXPECT_EQ(analysis.critical_us, 43);
  EXPECT_EQ(analysis.span_us, 45);
  EXPECT_EQ(analysis.times[2].start_us, 5);
  EXPECT_THAT(Report(plan, traced).text("join"), HasSubstr("waits for      #0 matmul"));
}

TEST(Report, RefusesWhatItCannotShow) {
  const Plan plan = unfused(diamond);
  EXPECT_THAT([&] { (void)Report(plan).chrome_trace(); }, fails_with("no trace"));
  EXPECT_THAT([&] { (void)Report(plan, {.kernels = {{4}}}); }, fails_with("another plan"));
}

TEST(Report, TakesAnEmptyPlan) {
  const Plan plan = compile({}, {.device = "cpu"});
  const Report report(plan, trace(plan));
  for (const std::string& form : {report.text(), report.json(), report.dot()})
    EXPECT_THAT(form, AllOf(Not(HasSubstr("nan")), Not(HasSubstr("null"))));
  EXPECT_THAT(report.html(), HasSubstr(R"("instructions":[])"));
  EXPECT_THAT(report.chrome_trace(), HasSubstr("traceEvents"));
}

TEST(Report, SpellsOutWhatCouldDriveATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\n\x7f"), R"(a\x1b[2J\x0a\x7f)");
  EXPECT_EQ(printable("\xc2\x9b\xe2\x80\xa8"), R"(\u009b\u2028)");
  EXPECT_EQ(printable("\xff\xc0\x80\xed\xa0\x80\xe2\x80"), R"(\xff\xc0\x80\xed\xa0\x80\xe2\x80)");
  EXPECT_EQ(printable("größe 頭 🙂"), "größe 頭 🙂");
  EXPECT_EQ(printable("頭頭頭頭頭頭頭頭尾", 6), "頭頭頭...頭尾");
  EXPECT_EQ(printable("name", 0), "...");
}

TEST(Trace, MovesAnEarlyStartOutOfTheSpan) {
  const PlanSummary summary{.physical_streams = 2,
                            .placements = {{.physical_stream = 0},
                                           {.physical_stream = 0},
                                           {.physical_stream = 1, .depends_on = {0}},
                                           {.physical_stream = 1}}};
  std::vector<KernelSpan> kernels = {{1, "", 2, 12}, {0, "", 0, 10}, {2, "", 7, 13}, {3, "", 1, 4}};
  report::settle_early_starts(kernels, summary);
  const auto span = [](InstructionId id, double start, double end, double early) {
    return ::testing::FieldsAre(id, "", start, end, early);
  };
  EXPECT_THAT(kernels, ElementsAre(span(0, 0, 10, 0), span(3, 1, 4, 0), span(1, 10, 12, 8),
                                   span(2, 10, 13, 3)));
}

class Tracing : public ::testing::TestWithParam<std::tuple<std::string, Mode>> {
 protected:
  void SetUp() override {
    if (options.device == "cuda") BRAID_NEEDS_GPU();
  }

  const Options options{.device = std::get<0>(GetParam()),
                        .mode = std::get<1>(GetParam()),
                        .streams = 4,
                        .fuse = false};
};

TEST_P(Tracing, GivesEachInstructionItsOwnKernelsInTheOrderOfThePlan) {
  const TensorType tokens{DType::Float32, {1, 64, 256}};
  Builder builder;
  builder.output("y", nn::MultiHeadAttention(256, 4)(builder.input("x", tokens)));
  const Plan plan = compile(builder.finish(), options);
  const std::vector<Placement> placements = plan.summary().placements;

  // Twice, since the profiler has to start again.
  for (int round = 0; round < 2; ++round) {
    const Measurement traced = trace(plan, {{"x", Array::random(tokens, 1)}});
    EXPECT_GT(traced.median_us, 0);
    std::vector<std::set<std::string>> names(placements.size());
    std::vector<double> ends_us(placements.size());
    for (const KernelSpan& kernel : traced.kernels) {
      EXPECT_LE(kernel.start_us, kernel.end_us);
      if (options.device == "cpu") {
        EXPECT_EQ(kernel.early_us, 0);
      }
      names[kernel.instruction].insert(kernel.name);
      ends_us[kernel.instruction] = kernel.end_us;
    }
    for (InstructionId id = 0; id < placements.size(); ++id) {
      const Placement& placement = placements[id];
      EXPECT_FALSE(names[id].empty()) << id;
      // The plan knows the symbols of plain kernels: not of libraries, sequences or tilings.
      if (!placement.kernel.starts_with("cu") &&
          placement.kernel.find_first_of("+:") == std::string::npos) {
        EXPECT_THAT(names[id], ElementsAre(placement.kernel)) << id;
      }
      for (const InstructionId source : placement.depends_on)
        EXPECT_LE(ends_us[source], ends_us[id]) << source << " before " << id;
    }
    const bool is_one_launch = options.mode == Mode::Graph && options.device == "cuda";
    EXPECT_EQ(traced.launches.size(), is_one_launch ? 1 : placements.size());
  }
}

TEST_P(Tracing, TimesAHostTaskAndLeavesTheCallersInputsAlone) {
  if (options.mode == Mode::Graph) GTEST_SKIP() << "a host task cannot be captured";
  const TensorType one{DType::Float32, {1}};
  Builder builder;
  const Value x = builder.mutable_input("x", one);
  builder.call_into("add", {x, x}, {x});
  const auto nap = [](auto from, auto to) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    to[0].template elements<float>()[0] = from[0].template elements<float>()[0];
  };
  builder.output("y", builder.host_task({x}, {one}, nap)[0]);
  const NamedArrays inputs = {{"x", Array::from_doubles(one, {3})}};

  const Measurement traced = trace(compile(builder.finish(), options), inputs);
  const auto task = std::ranges::find(traced.kernels, "host", &KernelSpan::name);
  ASSERT_NE(task, traced.kernels.end());
  EXPECT_GE(task->end_us - task->start_us, 1900);
  EXPECT_THAT(inputs.at("x").to_doubles(), ElementsAre(3));
}

INSTANTIATE_TEST_SUITE_P(Devices, Tracing,
                         ::testing::Combine(::testing::Values("cpu", "cuda"),
                                            ::testing::Values(Mode::Serial, Mode::Threads,
                                                              Mode::Graph)),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" +
                                  std::string(to_string(std::get<1>(test.param)));
                         });

}  // namespace
}  // namespace braid
