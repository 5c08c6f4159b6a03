// Threads that share a model. These tests matter most under ThreadSanitizer.

#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <latch>
#include <thread>

#include "engine/families.h"

namespace braid {
namespace {

using namespace std::chrono_literals;
using testing::expected_for;
using ::testing::HasSubstr;
using testing::rows;
using testing::rows_family;
using ::testing::ThrowsMessage;

void on_threads(int count, const std::function<void(int thread)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
}

/// Calls `meanwhile` in the middle of each run.
ProgramFamily calling(const std::function<void()>& meanwhile) {
  return rows_family([=](const Value& y, const Dims&) {
    return y.builder().host_task({y}, {y.view().type()}, [=](auto inputs, auto outputs) {
      meanwhile();
      std::ranges::copy(inputs[0].bytes(), outputs[0].bytes().begin());
    })[0];
  });
}

TEST(Callers, RunAtOnceUpToTheLimit) {
  std::atomic<int> entered = 0;
  std::atomic<int> inside = 0;
  std::atomic<int> most_inside = 0;
  const auto meet = [&] {
    const int now = ++inside;
    for (int most = most_inside; most < now && !most_inside.compare_exchange_weak(most, now);) {
    }
    ++entered;
    for (int wait = 0; entered < 3 && wait < 20'000; ++wait) std::this_thread::sleep_for(1ms);
    std::this_thread::sleep_for(5ms);  // Gives a fourth time to show itself.
    --inside;
  };
  Model model(calling(meet), {.device = "cpu", .mode = Mode::Serial, .instances = 3});
  const std::vector<Array> expected = expected_for(2);
  on_threads(6, [&](int) { EXPECT_TRUE(model.run(rows(2)) == expected); });
  EXPECT_EQ(most_inside, 3);
  EXPECT_EQ(model.cache_usage().compiled, 1);
}

TEST(Callers, GoOnWhileAnotherCompiles) {
  std::latch has_begun(1);
  std::latch may_finish(1);
  Options options{.device = "cpu", .instances = 1, .policy = "slow"};
  options.custom_policies["slow"] = [&](const Workload& workload) {
    const Program& program = workload.program;
    if (program.tensors[program.inputs[0]].type.shape[0] == 9) {
      has_begun.count_down();
      may_finish.wait();
    }
    Assignments in_order;
    for (InstructionId id = 0; id < workload.tasks.size(); ++id) in_order.push_back({id, 0});
    return in_order;
  };
  Model model(rows_family(), options);
  model.run(rows(1));
  auto slow = std::async(std::launch::async, [&] { return model.run(rows(9)); });
  has_begun.wait();
  for (const int count : {1, 2}) EXPECT_TRUE(model.run(rows(count)) == expected_for(count));
  may_finish.count_down();
  EXPECT_TRUE(slow.get() == expected_for(9));
}

TEST(Callers, GetTheirOwnResultsWhileTheCacheDropsPlans) {
  std::vector<std::vector<Array>> expected;
  expected.reserve(7);
  for (int count = 0; count < 7; ++count) expected.push_back(expected_for(count));
  for (const Mode mode : {Mode::Threads, Mode::Graph}) {
    Model model(rows_family(),
                {.device = "cpu", .mode = mode, .plan_cache = 50'000, .instances = 3});
    on_threads(4, [&](int thread) {
      for (int call = 0; call < 20; ++call) {
        const int count = call * (thread + 1) % 7;
        EXPECT_TRUE(model.run(rows(count)) == expected[count]);
        if (call % 8 == thread) model.synchronize();
      }
    });
    EXPECT_GT(model.cache_usage().compiled, 7);
    EXPECT_LE(model.cache_usage().bytes, 50'000);
  }
}

TEST(Callers, ShareOneStateAcrossSizesAndDroppedPlans) {
  const auto count_calls = [](const Value& y, const Dims&) {
    Builder& builder = y.builder();
    Value calls = builder.state("calls", Array({DType::Float32, {}}));
    builder.assign(calls, calls + builder.scalar(1, DType::Float32));
    return calls;
  };
  Model model(rows_family(count_calls), {.device = "cpu", .plan_cache = 0});
  on_threads(4, [&](int thread) {
    for (int call = 0; call < 5; ++call) model.run(rows(1 + thread + call));
  });
  EXPECT_EQ(model.run(rows(1))["y"].to_doubles()[0], 21);
}

TEST(Callers, MustResetAFamilysStateAfterAFailedRunThatHadIt) {
  bool fails = false;
  const auto count_calls = [&](const Value& y, const Dims&) {
    Builder& builder = y.builder();
    Value calls = builder.state("calls", Array({DType::Float32, {}}));
    builder.assign(calls, calls + builder.scalar(1, DType::Float32));
    builder.host_task({calls}, {}, [&](auto, auto) {
      if (fails) throw std::runtime_error("no answer");
    });
    return calls;
  };
  const Options options{.device = "cpu"};
  Model model(rows_family(count_calls), options);
  Model beside(rows_family(count_calls), options, &model);
  Model stateless(calling([] { throw std::runtime_error("no answer"); }), options, &model);
  const auto must_reset = ThrowsMessage<RunError>(HasSubstr("reset the model"));

  model.run(rows(1));
  EXPECT_THROW(stateless.run(rows(1)), RunError);
  EXPECT_THROW(static_cast<void>(model.sized({{"rows", 1}}).run(rows(2))), InputError);
  EXPECT_EQ(beside.run(rows(2))["y"].to_doubles()[0], 2);

  fails = true;
  EXPECT_THROW(model.run(rows(1)), RunError);
  fails = false;
  EXPECT_THAT([&] { model.run(rows(1)); }, must_reset);
  EXPECT_THAT([&] { beside.run(rows(3)); }, must_reset);
  EXPECT_THAT([&] { return model.fork(); }, must_reset);
  model.reset();
  EXPECT_EQ(beside.run(rows(3))["y"].to_doubles()[0], 1);
}

TEST(Callers, ThatOnlyWriteStateTakeTurnsToo) {
  std::latch is_inside(1);
  std::latch may_leave(1);
  // One row has no state and holds the first instance, two rows write, and three read.
  const auto by_size = [&](const Value& y, const Dims& sizes) {
    Builder& builder = y.builder();
    if (sizes.at("rows") == 1) {
      return builder.host_task({y}, {y.view().type()}, [&](auto, auto) {
        is_inside.count_down();
        may_leave.wait();
      })[0];
    }
    Value kept = builder.state("kept", Array({DType::Float32, {}}));
    if (sizes.at("rows") == 3) return kept;
    builder.assign(kept, builder.scalar(7, DType::Float32));
    return y;
  };
  Model model(rows_family(by_size), {.device = "cpu", .mode = Mode::Serial});
  const SizedModel writer = model.sized({{"rows", 2}});
  {
    const std::jthread holding([&] { model.run(rows(1)); });
    is_inside.wait();
    auto written = std::async(std::launch::async, [&] { return writer.run(rows(2)); });
    EXPECT_EQ(written.wait_for(100ms), std::future_status::timeout);
    may_leave.count_down();
  }
  EXPECT_EQ(model.run(rows(3))["y"].to_doubles()[0], 7);
}

}  // namespace
}  // namespace braid
