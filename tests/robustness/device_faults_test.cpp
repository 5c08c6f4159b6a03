#include <braid/cpu/device.h>
#include <braid/ir/error.h>
#include <braid/ir/functions.h>
#include <braid/scheduler/instance.h>

#include <gmock/gmock.h>

#include <optional>
#include <set>

#include "robustness/faulty_device.h"
#include "support/hostile_device.h"

namespace braid::scheduler {
namespace {

using testing::Fault;

const TensorType small_matrix{DType::Float32, {4, 4}};

/// Three branches, a weight, an input that is updated, and perhaps state and a host task.
Program branches(bool has_state, bool has_host_task) {
  Builder builder;
  const Value x = builder.input("x", small_matrix);
  const Value echo = builder.mutable_input("echo", small_matrix);
  Value left = matmul(softmax(x), builder.constant(Array::random(small_matrix, 1)));
  if (has_host_task) {
    left = builder.host_task({left}, {small_matrix}, [](auto inputs, auto outputs) {
      std::ranges::copy(inputs[0].bytes(), outputs[0].bytes().begin());
    })[0];
  }
  builder.output("y", left + tanh(x) * echo);
  builder.assign(echo, x);
  if (has_state) {
    const Value total = builder.state("total", Array::random(small_matrix, 2));
    builder.call_into("add", {total, relu(x)}, {total});
    builder.output("sum", total);
  }
  return builder.finish();
}

/// Compiles, makes an instance, and makes each kind of call. A step that fails is tried once more.
class Session {
 public:
  Session(const Program& program, const std::shared_ptr<Device>& device, Submission submission) {
    std::shared_ptr<Plan> plan;
    std::optional<Instance> instance;
    step([&] { plan = std::make_shared<Plan>(make_plan(program, device, 3)); });
    step([&] { instance.emplace(plan, submission, 2); });
    step([&] { keep(instance->run(inputs(1))); });
    step([&] { keep(instance->run_async(inputs(2)).get()); });
    step([&] {
      for (const int i : {0, 1}) instance->write(program.inputs[i], inputs(3)[i]);
      instance->run_bound();
      keep({instance->read(program.outputs[0])});
    });
    // Enough to come back to the first flight's buffers.
    for (int run = 4; run < 7; ++run) step([&] { keep(instance->run_async(inputs(run)).get()); });
  }

  std::vector<Array> results;
  std::vector<std::string> errors;

 private:
  static std::vector<Array> inputs(int run) {
    return {Array::random(small_matrix, 10 + run), Array::random(small_matrix, 20 + run)};
  }

  void keep(const std::vector<Array>& outputs) {
    results.insert(results.end(), outputs.begin(), outputs.end());
  }

  void step(const std::function<void()>& action) {
    while (errors.size() < 2) {
      try {
        return action();
      } catch (const RunError& error) {
        errors.emplace_back(error.what());
      } catch (const std::bad_alloc&) {
        errors.emplace_back("out of memory");
      }
    }
  }
};

class EveryDeviceCall : public ::testing::TestWithParam<std::tuple<Submission, Fault::Kind>> {};

TEST_P(EveryDeviceCall, FailsWithAnErrorAndLeaksNothing) {
  const auto [submission, kind] = GetParam();
  const bool replays = submission == Submission::Replay;
  std::set<std::string> struck;
  for (const bool has_state : {false, true}) {
    const Program program = branches(has_state, !replays);
    const Session clean(program, cpu::make_device(), Submission::InOrder);
    for (int call = 0;; ++call) {
      const std::shared_ptr<Fault> fault(new Fault{kind, call});
      const Session session(program, with_fault(testing::HostileDevice::create(call), fault),
                            submission);
      if (fault->struck == nullptr) break;
      const std::string name = fault->struck.load();
      SCOPED_TRACE("call " + std::to_string(call) + ": " + name);
      struck.insert(name);
      ASSERT_EQ(fault.use_count(), 1);

      // A warm-up's launches, and waiting for idle streams at the end, may fail unseen.
      const bool may_pass = name == "synchronize" || (replays && name == "launch");
      ASSERT_TRUE(may_pass || !session.errors.empty());
      if (kind != Fault::Kind::Breakdown) {
        ASSERT_LE(session.errors.size(), 1);
        if (!session.errors.empty() && (name == "lower" || name == "launch")) {
          ASSERT_THAT(session.errors[0], ::testing::StartsWith("instruction "));
        }
      }
      // A run that fails may have updated state, and a device that has broken down gives no more.
      const bool recovers = !has_state && kind != Fault::Kind::Breakdown;
      if (recovers || session.errors.empty()) {
        ASSERT_TRUE(session.results == clean.results);
      }
    }
  }
  EXPECT_EQ(struck.size(), replays ? 13 : 11) << "some kind of call was never made";
}

INSTANTIATE_TEST_SUITE_P(
    InTurn, EveryDeviceCall,
    ::testing::Combine(
        ::testing::Values(Submission::InOrder, Submission::Units, Submission::Replay),
        ::testing::Values(Fault::Kind::Refusal, Fault::Kind::OutOfMemory, Fault::Kind::Breakdown)));

}  // namespace
}  // namespace braid::scheduler
