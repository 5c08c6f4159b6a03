#include <braid/cpu/device.h>
#include <braid/engine/compile/tuning/tune.h>
#include <braid/engine/instance.h>
#include <braid/engine/report.h>
#include <braid/engine/runtime/interruptible_mutex.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/text.h>
#include <braid/scheduler/verifier/verifier.h>

#include <gmock/gmock.h>

#include <future>

#include "support/gpu_like_target.h"
#include "support/make_plan.h"

namespace braid {
namespace {

using ::testing::ElementsAre;

/// Does `work` as if Ctrl-C had come at its start.
template <class Work>
bool is_interrupted(const Work& work) {
  InterruptScope scope([] { return true; });
  while (!scope.is_stopped()) std::this_thread::sleep_for(InterruptScope::period);
  try {
    static_cast<void>(work());
  } catch (const Interrupted&) {
    return true;
  }
  return false;
}

constexpr std::string_view small_text = R"(braid 1
input x: float32[4, 4]
t = tanh(x)
output y = matmul(t, x)
)";

/// It updates its state and an input first, and then has a tenth of a second's work.
constexpr std::string_view long_text = R"(braid 1
mutable input calls: float32[1, 1]
state count: float32[1, 1] = 0
constant one: float32[1, 1] = 1
constant zeros: float32[1536, 1536] = 0
temporary rows: float32[1536, 1536]
count = add(count, one)
calls = add(calls, count)
rows = copy(calls{shape=[1536, 1536], strides=[0, 0]})
output y = matmul(rows, zeros)
output seen = copy(calls)
)";

TEST(Interrupts, StopEachStageOfCompiling) {
  const Program program = parse_program(small_text, "test");
  scheduler::LoweredPlan plan = *testing::make_plan(program, cpu::make_device(), 2);
  const std::vector<std::size_t> scratch = plan.scratch_bytes();
  const testing::GpuLikeTarget target(testing::Layouts::Any);
  EXPECT_TRUE(is_interrupted([&] { return parse_program(small_text, "test"); }));
  EXPECT_TRUE(is_interrupted([&] { validate(program); }));
  EXPECT_TRUE(is_interrupted([&] { return passes::fuse_elementwise(program, target); }));
  EXPECT_TRUE(is_interrupted([&] { return scheduler::find_dependencies(program); }));
  EXPECT_TRUE(is_interrupted([&] { schedule(plan, {2}); }));
  EXPECT_TRUE(is_interrupted([&] { return plan_memory(program, scratch, plan.schedule); }));
  EXPECT_TRUE(is_interrupted([&] { verify(program, scratch, plan.schedule, plan.memory); }));
  EXPECT_TRUE(is_interrupted([&] { return tuning::tune(plan, {}, [](std::string_view) {}); }));
}

TEST(Interrupts, StopMeasuring) {
  const Plan plan = compile(parse_program(small_text, "test"), {.device = "cpu"});
  const NamedArrays inputs = {{"x", Array({DType::Float32, {4, 4}})}};
  EXPECT_TRUE(is_interrupted([&] { return measure(plan, inputs); }));
  EXPECT_GT(measure(plan, inputs).runs, 0);
}

TEST(Interrupts, LeaveStateAndMutableInputsAsTheyWere) {
  for (const Mode mode : {Mode::Serial, Mode::Threads, Mode::Graph}) {
    Instance instance(
        compile(parse_program(long_text, "test"), {.device = "cpu", .mode = mode, .threads = 2}));
    instance.write_input("calls", Array::from_doubles({DType::Float32, {1, 1}}, {10}));
    EXPECT_TRUE(is_interrupted([&] { instance.run_bound(); }));
    EXPECT_THAT(instance.read_state("count").to_doubles(), ElementsAre(0));
    instance.run_bound();
    EXPECT_THAT(instance.read_state("count").to_doubles(), ElementsAre(1));
    EXPECT_THAT(instance.read_output("seen").to_doubles(), ElementsAre(11));
  }
}

TEST(Interrupts, LetAShortRunThatUpdatesStateFinish) {
  const Program program = parse_program(R"(braid 1
state a: float32[256, 256] = 1
a = add(a, a)
a = add(a, a)
)",
                                        "test");
  Instance instance(compile(program, {.device = "cpu"}));
  EXPECT_FALSE(is_interrupted([&] { return instance.run({}); }));
  EXPECT_EQ(instance.read_state("a").to_doubles().back(), 4);
}

TEST(Interrupts, EndTheWaitForALock) {
  InterruptibleMutex mutex;
  const std::scoped_lock held(mutex);
  const auto wait = [&] { return is_interrupted([&] { mutex.lock(); }); };
  EXPECT_TRUE(std::async(std::launch::async, wait).get());
  EXPECT_THROW(mutex.lock(), RunError);
}

}  // namespace
}  // namespace braid
