#include <braid/engine/instance.h>
#include <braid/ir/functions.h>
#include <braid/ir/layers.h>

#include <gmock/gmock.h>

#include <array>
#include <chrono>
#include <ctime>
#include <stdexcept>
#include <thread>

#include "support/allocations.h"
#include "support/errors.h"
#include "support/gpu.h"

namespace braid {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;

const TensorType pair{DType::Float32, {2}};

Array pair_of(double a, double b) { return Array::from_doubles(pair, {a, b}); }

/// total += x; y = total; z = x / 2.
Program accumulator() {
  Builder builder;
  const Value x = builder.input("x", pair);
  const Value total = builder.state("total", pair_of(100, 200));
  builder.call_into("add", {total, x}, {total});
  builder.output("y", total);
  builder.output("z", x * 0.5);
  return builder.finish();
}

class EveryMode : public ::testing::TestWithParam<std::tuple<std::string, Mode>> {
 protected:
  void SetUp() override {
    if (options.device == "cuda") BRAID_NEEDS_GPU();
  }

  const Options options{.device = std::get<0>(GetParam()), .mode = std::get<1>(GetParam())};
};

TEST_P(EveryMode, SeesNewInputsKeepsOldOutputsAndStartsFromUntouchedState) {
  const Plan plan = compile(accumulator(), options);
  Instance instance(plan);
  EXPECT_EQ(instance.read_state("total"), pair_of(100, 200));
  const std::vector<Array> first = instance.run({{"x", pair_of(2, 4)}});
  const std::vector<Array> second = instance.run({{"x", pair_of(10, 20)}});
  EXPECT_THAT(first, ElementsAre(pair_of(102, 204), pair_of(1, 2)));
  EXPECT_THAT(second, ElementsAre(pair_of(112, 224), pair_of(5, 10)));

  instance.write_input("x", pair_of(1, 1));
  instance.run_bound();
  EXPECT_EQ(instance.read_output("y"), pair_of(113, 225));
  EXPECT_EQ(Instance(plan).read_state("total"), pair_of(100, 200));
}

TEST(RunOn, SeesEachCallsMemoryWhetherItRecursMovesOrIsUnaligned) {
  struct alignas(256) Block {
    std::array<float, 3> x;
    alignas(256) std::array<float, 3> y;
    alignas(256) std::array<float, 3> z;
  };
  for (const Mode mode : {Mode::Serial, Mode::Threads, Mode::Graph}) {
    Instance instance(compile(accumulator(), {.device = "cpu", .mode = mode}));
    std::vector<Block> blocks(150);
    float total = 100;
    for (std::size_t run = 0; run < 1500; ++run) {
      // Each block comes ten times, and there are more of them than an instance remembers.
      Block& block = blocks[run / 10];
      const std::size_t shift = run / 10 % 3 == 0 ? 1 : 0;
      total += block.x[shift] = static_cast<float>(run);
      const CallerBuffer x{&block.x[shift], 8, run >= 100};
      instance.run_on({&x, 1}, {{{&block.y[shift], 8}, {block.z.data(), 8}}});
      ASSERT_EQ(block.y[shift], total);
      ASSERT_EQ(block.z[0], run / 2.0);
    }
  }
}

TEST(RunOn, RefusesBuffersThatAreMissingSmallOrOverlapping) {
  Instance instance(compile(accumulator(), {.device = "cpu"}));
  std::array<float, 6> memory{};
  const CallerBuffer x{&memory[0], 8};
  const CallerBuffer y{&memory[2], 8};
  const auto running = [&](const std::vector<CallerBuffer>& outputs) {
    return [&instance, &x, outputs] { instance.run_on({&x, 1}, outputs); };
  };
  EXPECT_THAT(running({y}), fails_with<InputError>("2 output buffers"));
  EXPECT_THAT(running({y, {&memory[4], 4}}), fails_with<InputError>("'z'", "needs 8 bytes"));
  EXPECT_THAT(running({y, {&memory[3], 8}}), fails_with<InputError>("overlaps"));
  EXPECT_THAT(running({y, {nullptr, 8}}), fails_with<InputError>("'z'", "not memory"));
  EXPECT_EQ(instance.read_state("total"), pair_of(100, 200));
}

TEST_P(EveryMode, KeepsSeveralRunsInFlightInOrder) {
  Instance instance(compile(accumulator(), options));
  std::vector<std::future<std::vector<Array>>> futures;
  for (int run = 1; run <= 10; ++run)
    futures.push_back(instance.run_async({{"x", pair_of(run, 1)}}));
  for (int run = 1; run <= 10; ++run) {
    EXPECT_THAT(futures[run - 1].get(), ElementsAre(pair_of(100 + run * (run + 1) / 2.0, 200 + run),
                                                    pair_of(run / 2.0, 0.5)));
  }
}

TEST_P(EveryMode, GivesEachOfEightThreadsItsOwnAnswerAThousandTimes) {
  const TensorType tokens{DType::Float32, {1, 4, 32}};
  Builder builder;
  builder.output("y", nn::MultiHeadAttention(32, 2)(builder.input("x", tokens)));
  const Plan plan = compile(builder.finish(), options);
  Instance alone(plan);
  std::vector<std::jthread> callers;
  for (int seed = 0; seed < 8; ++seed) {
    const NamedArrays inputs = {{"x", Array::random(tokens, seed)}};
    callers.emplace_back([&plan, inputs, expected = alone.run(inputs)] {
      Instance own(plan);
      for (int run = 0; run < 1000; ++run) ASSERT_TRUE(own.run(inputs) == expected);
    });
  }
}

TEST_P(EveryMode, WarmsUpWithoutTakingAStep) {
  Builder builder;
  const Value count = builder.state("count", pair_of(0, 0));
  builder.assign(count, count + 1);
  Instance instance(compile(builder.finish(), options));
  instance.run_bound();
  EXPECT_EQ(instance.read_state("count"), pair_of(1, 1));
}

TEST_P(EveryMode, FailsOnAnIndexOutOfRangeAndRunsAgain) {
  const TensorType index{DType::Int64, {1}};
  Builder builder;
  const Builder::Scope scope(builder, "lookup");
  builder.output("y", take(builder.constant(pair_of(7, 8), "table"), builder.input("i", index)));
  Instance instance(compile(builder.finish(), options));
  const auto look_up = [&](std::int64_t i) {
    return instance.run({{"i", Array::from_integers(index, {i})}})[0].to_doubles();
  };
  EXPECT_THAT([&] { look_up(2); }, fails_with<RunError>("gather 'lookup'", "index 2", "'table'"));
  EXPECT_THAT(look_up(-1), ElementsAre(8));
}

TEST_P(EveryMode, RunsAHostTaskOnCompletedDataOrSaysWhyNot) {
  Builder builder;
  const HostTask swap = [](std::span<const Array> inputs, std::span<const Array> outputs) {
    const std::span<float> values = inputs[0].elements<float>();
    if (values[0] < 0) throw std::runtime_error("negative");
    std::ranges::reverse_copy(values, outputs[0].elements<float>().begin());
  };
  builder.output("y", builder.host_task({builder.input("x", pair) * 2}, {pair}, swap)[0] + 1);
  const Program program = builder.finish();
  if (options.mode == Mode::Graph) {
    EXPECT_THAT([&] { return compile(program, options); },
                fails_with("(host_task) cannot be captured"));
    return;
  }
  Instance instance(compile(program, options));
  EXPECT_THAT(
      [&] {
        instance.run({{"x", pair_of(-1, 0)}});
      },
      fails_with<RunError>("host_task", "negative"));
  EXPECT_THAT(instance.run({{"x", pair_of(1, 2)}}), ElementsAre(pair_of(5, 3)));
}

TEST_P(EveryMode, AllocatesNothingInASteadyRunAndUsesNoCpuWhenIdle) {
  Builder builder;
  builder.output("y",
                 nn::MultiHeadAttention(64, 4)(builder.input("x", {DType::Float32, {1, 64, 64}})));
  Options unfused = options;
  unfused.fuse = false;
  Instance instance(compile(builder.finish(), unfused));
  for (int run = 0; run < 20; ++run) instance.run_bound();
  const std::size_t before = testing::allocations();
  for (int run = 0; run < 20; ++run) instance.run_bound();
  EXPECT_EQ(testing::allocations(), before);

  // Workers spin for a moment before they sleep.
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 50);
}

INSTANTIATE_TEST_SUITE_P(, EveryMode,
                         ::testing::Combine(::testing::Values("cpu", "cuda"),
                                            ::testing::Values(Mode::Serial, Mode::Threads,
                                                              Mode::Graph, Mode::Auto)),
                         [](const auto& info) {
                           return std::get<0>(info.param) + "_" +
                                  std::string(to_string(std::get<1>(info.param)));
                         });

struct alignas(256) Slot {
  std::array<float, 64> values{};
};

TEST(Binding, UsesTheCallersMemoryWhichThePlainCallLeavesAlone) {
  Instance instance(compile(accumulator(), {.device = "cpu", .mode = Mode::Graph}));
  Slot x{{2, 4}};
  Slot z;
  instance.bind_input("x", &x, sizeof x);
  instance.bind_output("z", &z, sizeof z);
  instance.run_bound();
  instance.run({{"x", pair_of(50, 50)}});
  EXPECT_EQ(x.values[1], 4);
  EXPECT_EQ(z.values[1], 2);

  instance.bind_input("x", &z, sizeof z);
  EXPECT_THAT([&] { instance.run_bound(); },
              fails_with("'z', which the program writes, overlaps", "'x'"));
  instance.bind_output("z", &x, sizeof x);
  instance.run_bound();
  EXPECT_EQ(x.values[1], 1);
}

TEST(Binding, AndThePlainCallSayWhatIsWrong) {
  Instance instance(compile(accumulator(), {.device = "cpu"}));
  Slot slot;
  EXPECT_THAT([&] { instance.bind_input("x", &slot, 4); }, fails_with("needs 8 bytes"));
  EXPECT_THAT([&] { instance.bind_input("x", &slot.values[1], 8); }, fails_with("aligned to 256"));
  EXPECT_THAT([&] { instance.bind_output("x", &slot, 8); },
              fails_with("no output named 'x', only 'y', 'z'"));
  EXPECT_THAT([&] { instance.run({}); }, fails_with("'x' (float32[2]) is missing"));
  EXPECT_THAT(
      [&] {
        instance.run({{"x", Array({DType::Int32, {3}})}});
      },
      fails_with("must be float32[2], not int32[3]"));
}

TEST(Compile, GivesUpOverlapToFitAMemoryBudget) {
  Builder builder;
  const TensorType block{DType::Float32, {256, 256}};
  const Value x = builder.input("x", block);
  for (int branch = 0; branch < 8; ++branch)
    builder.output(std::to_string(branch), tanh(x * branch));
  const Program program = builder.finish();
  const auto within = [&](std::size_t bytes) {
    return compile(program, {.device = "cpu", .streams = 8, .fuse = false, .memory_budget = bytes})
        .summary();
  };
  const PlanSummary roomy = within(SIZE_MAX);
  const std::size_t per_stream = roomy.arena_bytes / 8;
  EXPECT_EQ(roomy.physical_streams, 8);
  EXPECT_EQ(within(3 * per_stream).physical_streams, 3);
  EXPECT_EQ(within(3 * per_stream).arena_bytes, 3 * per_stream);
  EXPECT_THAT([&] { within(1000); },
              fails_with("1000 bytes, but even one stream needs " + std::to_string(per_stream)));
}

TEST(Reschedule, GivesTheNewPlanASummaryOfItsOwn) {
  const Plan wide =
      compile(accumulator(), {.device = "cpu", .streams = 2, .fuse = false, .policy = "greedy"});
  EXPECT_EQ(wide.summary().physical_streams, 2);
  EXPECT_EQ(reschedule(wide, {.streams = 1}).summary().physical_streams, 1);
  EXPECT_EQ(wide.summary().physical_streams, 2);
  EXPECT_THAT([&] { return reschedule(wide, {.threads = -1}); }, fails_with("threads must be"));
}

TEST(Compile, WithTuningOnCudaGivesEveryModeTheSameBits) {
  BRAID_NEEDS_GPU();
  const TensorType tokens{DType::Float32, {1, 32, 128}};
  Builder builder;
  builder.output("y", nn::MultiHeadAttention(128, 4)(builder.input("x", tokens)));
  const Program program = builder.finish();
  int steps = 0;
  const auto run_in = [&](Mode mode) {
    const Options options{.device = "cuda",
                          .mode = mode,
                          .precision = Precision::Float16,
                          .tune = true,
                          .on_progress = [&](std::string_view) { ++steps; }};
    return Instance(compile(program, options)).run({{"x", Array::random(tokens, 1)}});
  };
  const std::vector<Array> serial = run_in(Mode::Serial);
  EXPECT_TRUE(run_in(Mode::Threads) == serial);
  EXPECT_TRUE(run_in(Mode::Graph) == serial);
  EXPECT_GT(steps, 0);
}

TEST(Compile, SaysWhatIsWrongWithTheOptions) {
  const auto compiling = [](const Options& options) {
    return [=] { return compile(accumulator(), options); };
  };
  EXPECT_THAT(compiling({.device = "tpu"}), fails_with("auto, cpu, cuda or cuda:N, not 'tpu'"));
  EXPECT_THAT(compiling({.device = "cuda:99"}), fails_with("cuda:99"));
  EXPECT_THAT(compiling({.streams = 129}), fails_with("streams must be"));
  EXPECT_THAT(compiling({.device = "cpu", .skip_passes = {"all"}}),
              fails_with("no pass 'all'", "siblings"));
}

}  // namespace
}  // namespace braid
