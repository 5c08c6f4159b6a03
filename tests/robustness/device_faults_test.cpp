#include <braid/cpu/device.h>
#include <braid/ir/error.h>
#include <braid/ir/functions.h>
#include <braid/scheduler/execution/plan_runner.h>
#include <braid/scheduler/planning/buffers.h>

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>

#include "robustness/faulty_device.h"
#include "support/hostile_device.h"
#include "support/make_plan.h"

namespace braid::scheduler {
namespace {

using testing::Fault;
using testing::HostileDevice;

const TensorType small_matrix{DType::Float32, {4, 4}};

/// Three branches, two weights, an input that is updated, and perhaps state and a host task.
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
  Value y = left + tanh(x) * echo + builder.constant(Array::random(small_matrix, 3));
  builder.assign(echo, x);
  if (has_state) {
    const Value total = builder.state("total", Array::random(small_matrix, 2));
    builder.call_into("add", {total, relu(x)}, {total});
    y = y + total;
  }
  builder.output("y", y);
  return builder.finish();
}

enum class Call : std::uint8_t { Plain, Asynchronous, Bound, Enqueued, OnExternalBuffers };

/// Each list ends with enough of one call to come back to the first AsyncSlot, or to have the
/// caller's buffers used in place.
const std::vector<Call> on_own_streams = {Call::Plain,        Call::Asynchronous,
                                          Call::Bound,        Call::Asynchronous,
                                          Call::Asynchronous, Call::Asynchronous};
const std::vector<Call> on_callers_streams = {
    Call::Enqueued,          Call::Enqueued,          Call::OnExternalBuffers, Call::Asynchronous,
    Call::OnExternalBuffers, Call::OnExternalBuffers, Call::OnExternalBuffers};

std::vector<Array> inputs_of(std::size_t run) {
  return {Array::random(small_matrix, 10 + run), Array::random(small_matrix, 20 + run)};
}

/// Compiles, makes an instance, and makes each of `calls`. A step that fails is tried once more.
class Session {
 public:
  Session(const Program& program, Submission submission, const std::vector<Call>& calls,
          const std::shared_ptr<Fault>& fault)
      : hostile_(HostileDevice::create(fault->call)),
        callers_{hostile_->create_stream(0), hostile_->create_stream(0)},
        ports_(inputs_and_outputs(program)) {
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      memory_.push_back(hostile_->allocate(small_matrix.bytes(), Memory::Device));
      externals_.push_back({memory_.back().get(), small_matrix.bytes()});
    }
    const auto device = with_fault(hostile_, fault);
    std::shared_ptr<const VerifiedPlan> plan;
    std::optional<PlanRunner> runner;
    step([&] { plan = testing::make_plan(program, device, 3); });
    step([&] { runner.emplace(plan, submission, 2); });
    for (std::size_t run = 0; run < calls.size(); ++run)
      step([&] { outputs.push_back(make(calls[run], *runner, run)); });
  }

  std::vector<Array> outputs;  ///< One for each run.
  std::vector<std::string> errors;
  bool has_left_work = false;  ///< In flight, after a step.

 private:
  Array make(Call call, PlanRunner& runner, std::size_t run) {
    const std::vector<Array> inputs = inputs_of(run);
    if (call == Call::Plain) return runner.run(inputs)[0];
    if (call == Call::Asynchronous) return runner.run_async(inputs).get()[0];
    if (call != Call::Bound) return make_on(*callers_[run % 2], call, runner, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) runner.write(ports_[i], inputs[i]);
    runner.run_bound();
    return runner.read(ports_[inputs.size()]);
  }

  /// Only `stream` is waited for, so a run that went elsewhere gives a wrong result.
  Array make_on(Stream& stream, Call call, PlanRunner& runner, const std::vector<Array>& inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i)
      std::ranges::copy(inputs[i].bytes(), externals_[i].memory);
    if (call == Call::OnExternalBuffers) {
      runner.run_on(externals_, &stream);
    } else {
      for (std::size_t i = 0; i < ports_.size(); ++i)
        runner.bind(ports_[i], externals_[i].memory, externals_[i].bytes);
      runner.enqueue(&stream);
    }
    stream.synchronize();
    Array output(small_matrix);
    std::copy_n(externals_[inputs.size()].memory, small_matrix.bytes(), output.bytes().begin());
    return output;
  }

  void step(const std::function<void()>& action) {
    for (bool is_done = false; !is_done && errors.size() < 2 && !has_left_work;) {
      try {
        action();
        is_done = true;
      } catch (const RunError& error) {
        errors.emplace_back(error.what());
      } catch (const std::bad_alloc&) {
        errors.emplace_back("out of memory");
      }
      has_left_work = !hostile_->is_idle();
    }
  }

  std::shared_ptr<HostileDevice> hostile_;
  std::array<std::unique_ptr<Stream>, 2> callers_;
  std::vector<TensorId> ports_;
  std::vector<Buffer> memory_;
  std::vector<ExternalBuffer> externals_;
};

std::vector<Array> serial_outputs(const Program& program, std::size_t runs) {
  PlanRunner serial(testing::make_plan(program, cpu::make_device(), 1), Submission::InOrder);
  std::vector<Array> outputs;
  while (outputs.size() < runs) outputs.push_back(serial.run(inputs_of(outputs.size()))[0]);
  return outputs;
}

/// How an error starts, for the calls that serve one instruction or tensor.
const std::map<std::string, std::string> culprits = {
    {"lower", "^instruction [0-9]"},
    {"launch", "^instruction [0-9]"},
    {"copy", "^copying tensor [0-9]"},
    {"clear", "^clearing tensor [0-9]"},
    {"allocate", "^memory for .*tensor [0-9]|^the arena, of which instruction [0-9]"}};

class EveryDeviceCall : public ::testing::TestWithParam<std::tuple<Submission, Fault::Kind>> {
 protected:
  /// Fails each call of a session in turn, and adds its name to `struck`.
  void strike_each_call(const std::vector<Call>& calls, bool has_state) {
    const Program program = branches(has_state, !replays);
    const std::vector<Array> expected = serial_outputs(program, calls.size());
    for (int call = 0;; ++call) {
      const std::shared_ptr<Fault> fault(new Fault{kind, call});
      const Session session(program, submission, calls, fault);
      const std::string name = fault->struck != nullptr ? fault->struck.load() : "none";
      SCOPED_TRACE("call " + std::to_string(call) + ": " + name);
      ASSERT_EQ(fault.use_count(), 1);
      ASSERT_FALSE(session.has_left_work);
      // A run that fails may have updated state, and a device that has broken down gives no more.
      const bool recovers = !has_state && kind != Fault::Kind::Breakdown;
      if (recovers || session.errors.empty()) {
        ASSERT_TRUE(session.outputs == expected);
      }
      if (fault->struck == nullptr) return;
      struck.insert(name);

      // A warm-up's launches, and waiting for idle streams at the end, may fail unseen.
      const bool may_pass = name == "synchronize" || (replays && name == "launch");
      ASSERT_TRUE(may_pass || !session.errors.empty());
      if (kind == Fault::Kind::Breakdown) continue;
      ASSERT_LE(session.errors.size(), 1);
      if (!session.errors.empty() && culprits.contains(name)) {
        ASSERT_THAT(session.errors[0], ::testing::ContainsRegex(culprits.at(name)));
      }
      if (name == "record" || name == "wait") event_errors.push_back(session.errors.at(0));
    }
  }

  const Submission submission = std::get<0>(GetParam());
  const Fault::Kind kind = std::get<1>(GetParam());
  const bool replays = submission == Submission::Replay;
  std::set<std::string> struck;
  std::vector<std::string> event_errors;
};

TEST_P(EveryDeviceCall, FailsWithAnErrorAndLeaksNothing) {
  for (const bool has_state : {false, true}) strike_each_call(on_own_streams, has_state);
  EXPECT_EQ(struck.size(), replays ? 13 : 11) << "some kind of call was never made";
  if (kind != Fault::Kind::Refusal) return;
  for (const char* place : {"after instruction ", "before instruction "})
    EXPECT_THAT(event_errors, ::testing::Contains(::testing::StartsWith(place)));
}

TEST_P(EveryDeviceCall, OnTheCallersStreamsFailsInTheSameWay) {
  strike_each_call(on_callers_streams, false);
  EXPECT_EQ(struck.size(), replays ? 14 : 12) << "some kind of call was never made";
}

INSTANTIATE_TEST_SUITE_P(
    InTurn, EveryDeviceCall,
    ::testing::Combine(
        ::testing::Values(Submission::InOrder, Submission::Units, Submission::Replay),
        ::testing::Values(Fault::Kind::Refusal, Fault::Kind::OutOfMemory, Fault::Kind::Breakdown)));

}  // namespace
}  // namespace braid::scheduler
