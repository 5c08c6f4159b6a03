#include <braid/engine/instance.h>
#include <braid/ir/layers.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/text.h>
#include <braid/ir/training/dropout.h>
#include <braid/ir/training/losses.h>
#include <braid/ir/training/step.h>
#include <braid/scheduler/execution/plan_runner.h>

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <set>

#include "support/errors.h"
#include "support/gpu.h"
#include "support/gpu_like_target.h"
#include "support/hostile_device.h"
#include "support/make_plan.h"

namespace braid::testing {
namespace {

using ::testing::Contains;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Not;
using ::testing::Pointwise;
using training::Optimiser;
using training::Settings;
using training::Snapshot;
using training::Step;

constexpr DType f32 = DType::Float32;
constexpr std::int64_t classes = 11;

Program transformer(std::int64_t heads = 4, std::int64_t batch = 6, double dropout = 0.1) {
  nn::TransformerBlock block(16 * heads, heads, nn::Mask::Causal, 3);
  block.dropout.rate = dropout;
  const nn::Sequential model{{nn::Embedding(classes, 16 * heads, 1),
                              nn::PositionEmbedding(20, 16 * heads, 2), block,
                              nn::LayerNorm(16 * heads), nn::Linear(16 * heads, classes, 4)}};
  Builder builder;
  const Value logits = model(builder.input("x", {DType::Int64, {batch, 16}}));
  builder.output("logits", logits);
  builder.output("loss",
                 training::cross_entropy(logits, builder.input("y", {DType::Int64, {batch, 16}})));
  return builder.finish();
}

Program convolutional() {
  nn::Conv2d strided(8, 8, 3, 2, 2);
  strided.stride = 2;
  strided.padding = 1;
  const nn::Sequential model{{nn::Conv2d(3, 8, 3, 1), nn::ReLU(), nn::MaxPool2d(), strided,
                              nn::GELU(), nn::AvgPool2d(), nn::Flatten(), nn::Dropout{0.2},
                              nn::Linear(32, classes, 3)}};
  Builder builder;
  const Value logits = model(builder.input("x", {f32, {4, 3, 18, 18}}));
  builder.output("loss", training::cross_entropy(logits, builder.input("y", {DType::Int64, {4}})));
  return builder.finish();
}

/// The loss is dot(w, x), so the gradient is x.
Program dot_product(DType dtype = DType::Float64, std::int64_t size = 2, double dropout = 0) {
  Builder builder;
  const Value w = builder.constant(Array::random({dtype, {size}}, 1), "w");
  builder.output(
      "loss",
      reduce("reduce_sum", nn::Dropout{dropout}(w * builder.input("x", {dtype, {size}})), {0}));
  return builder.finish();
}

Array rate_of(double rate) { return Array::from_doubles({f32, {}}, {rate}); }

NamedArrays batch_for(const Program& program, std::uint64_t seed) {
  NamedArrays inputs;
  for (const TensorId id : program.inputs) {
    const Tensor& tensor = program.tensors[id];
    inputs[tensor.name] = tensor.name == training::learning_rate_input
                              ? rate_of(0.01)
                              : Array::random(tensor.type, seed + 100 * inputs.size(), 0,
                                              is_floating(tensor.type.dtype) ? 1 : classes);
  }
  return inputs;
}

struct Session {
  explicit Session(Step made, const Options& options = {.device = "cpu"})
      : step(std::move(made)), instance(compile(step.program(), options)) {}

  /// Gives the last loss.
  double train(std::uint64_t first, std::uint64_t end) {
    double loss = 0;
    for (; first < end; ++first)
      loss = instance.run(batch_for(step.program(), first))[0].to_doubles()[0];
    return loss;
  }

  Snapshot snapshot() {
    return step.snapshot([&](std::string_view name) { return instance.read_state(name); });
  }

  Step step;
  Instance instance;
};

const Settings everything = {.weight_decay = 0.1,
                             .max_gradient_norm = 0.5,
                             .accumulation = 2,
                             .compute = DType::BFloat16,
                             .seed = 7};

class OnDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda") {
      BRAID_NEEDS_GPU();
    }
  }

  [[nodiscard]] static Options options(Mode mode = Mode::Auto) {
    return {.device = GetParam(), .mode = mode};
  }
};

INSTANTIATE_TEST_SUITE_P(Training, OnDevice, ::testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

TEST_P(OnDevice, AllModesGiveTheSameBits) {
  for (const Step& step : {Step(transformer(), {}), Step(transformer(), everything),
                           Step(convolutional(), {.optimiser = Optimiser::Sgd, .momentum = 0.9})}) {
    Session serial(step, options(Mode::Serial));
    const Snapshot before = serial.snapshot();
    serial.train(0, 4);
    for (const auto& [key, value] : serial.snapshot()) {
      EXPECT_TRUE(!key.starts_with("parameters/") || !key.ends_with("weight") ||
                  value != before.at(key))
          << key;
    }
    for (const Mode mode : {Mode::Threads, Mode::Graph}) {
      Session other(step, {.device = GetParam(), .mode = mode, .streams = 7, .threads = 3});
      other.train(0, 4);
      EXPECT_TRUE(other.snapshot() == serial.snapshot()) << to_string(mode);
    }
  }
}

TEST_P(OnDevice, WarmUpAndTuningTakeNoStep) {
  const Step step(transformer(2, 1), {});
  const auto first_value = [&](std::string_view name) {
    return std::ranges::find(step.program().tensors, name, &Tensor::name)
        ->value.converted(name == "training/runs" ? DType::Int64 : f32);
  };
  const Snapshot start = step.snapshot(first_value);
  Session tuned(step, {.device = GetParam(), .mode = Mode::Graph, .tune = true});
  EXPECT_TRUE(tuned.snapshot() == start);
  const double loss = tuned.train(0, 1);
  EXPECT_THAT(tuned.snapshot().at("runs").to_integers(), ElementsAre(1));
  EXPECT_NEAR(loss, Session(step, options(Mode::Serial)).train(0, 1), 1e-5);
}

TEST_P(OnDevice, AResumedRunEqualsOneThatWasNeverStopped) {
  Session whole(Step(transformer(), everything), options());
  whole.train(0, 3);
  Session resumed(Step(transformer(), everything, whole.snapshot()), options());
  whole.train(3, 6);
  resumed.train(3, 6);
  EXPECT_TRUE(resumed.snapshot() == whole.snapshot());
}

TEST_P(OnDevice, LowerPrecisionsFollowFloat32) {
  for (const Program& forward : {transformer(6), convolutional()}) {
    const Settings exact = {.until = Category::Gradient};
    const NamedArrays inputs = batch_for(forward, 0);
    const auto all_gradients = [&](const Settings& settings, const Options& chosen) {
      std::vector<double> all;
      for (const Array& output : Session(Step(forward, settings), chosen).instance.run(inputs)) {
        EXPECT_EQ(output.dtype(), f32);
        if (!output.shape().empty())
          std::ranges::copy(output.to_doubles(), std::back_inserter(all));
      }
      return Array::from_doubles({f32, {std::ssize(all)}}, all);
    };
    const Array expected = all_gradients(exact, {.device = "cpu"});
    EXPECT_LT(relative_error(all_gradients(exact, options()), expected), 1e-4);
    EXPECT_LT(
        relative_error(all_gradients(exact, {.device = GetParam(), .precision = Precision::Tf32}),
                       expected),
        3e-2);
    const double error = relative_error(
        all_gradients({.compute = DType::BFloat16, .until = Category::Gradient}, options()),
        expected);
    EXPECT_LT(error, 0.1);
    EXPECT_GT(error, 1e-4);
  }
}

TEST_P(OnDevice, OptimisersFollowTheirFormulas) {
  for (const Optimiser optimiser : {Optimiser::Sgd, Optimiser::Adam, Optimiser::AdamW}) {
    const Settings settings = {.optimiser = optimiser,
                               .momentum = 0.8,
                               .beta1 = 0.7,
                               .beta2 = 0.9,
                               .epsilon = 0.01,
                               .weight_decay = 0.2,
                               .max_gradient_norm = 0.8,
                               .accumulation = 2};
    Session session(Step(dot_product(), settings), options());
    std::vector<double> w = session.snapshot().at("parameters/w").to_doubles();
    std::array<double, 2> first{};
    std::array<double, 2> second{};
    for (int step = 1; step <= 6; ++step) {
      const double rate = 0.125 * step;
      std::array<double, 2> mean{};
      double reported_norm = 0;
      for (int part = 0; part < 2; ++part) {
        const Array x =
            Array::random({DType::Float64, {2}}, 2 * step + part, -0.4 * step, 0.4 * step);
        reported_norm =
            session.instance.run({{"x", x}, {"learning_rate", rate_of(rate)}})[1].to_doubles()[0];
        for (const int i : {0, 1}) mean[i] += x.to_doubles()[i] / 2;
      }
      const double norm = std::hypot(mean[0], mean[1]);
      EXPECT_NEAR(reported_norm, norm, 1e-12);
      for (const int i : {0, 1}) {
        double g = mean[i] * std::min(1.0, 0.8 / (norm + 1e-6));
        if (optimiser == Optimiser::AdamW) {
          w[i] *= 1 - rate * 0.2;
        } else {
          g += 0.2 * w[i];
        }
        first[i] = optimiser == Optimiser::Sgd ? 0.8 * first[i] + g : 0.7 * first[i] + 0.3 * g;
        second[i] = 0.9 * second[i] + 0.1 * g * g;
        const double adam = first[i] / (1 - std::pow(0.7, step)) /
                            (std::sqrt(second[i] / (1 - std::pow(0.9, step))) + 0.01);
        w[i] -= rate * (optimiser == Optimiser::Sgd ? first[i] : adam);
      }
      EXPECT_THAT(session.snapshot().at("parameters/w").to_doubles(),
                  Pointwise(DoubleNear(1e-12), w));
    }
  }
}

TEST_P(OnDevice, MasterWeightsKeepStepsThatAHalfTypeWouldLose) {
  Session session(Step(dot_product(DType::BFloat16), {.optimiser = Optimiser::Sgd}), options());
  const std::vector<double> before = session.snapshot().at("parameters/w").to_doubles();
  const NamedArrays inputs = {{"x", Array::from_doubles({DType::BFloat16, {2}}, {1, 0})},
                              {"learning_rate", rate_of(0x1p-14)}};
  for (int i = 0; i < 1024; ++i) session.instance.run(inputs);
  EXPECT_THAT(session.snapshot().at("parameters/w").to_doubles(),
              ElementsAre(before[0] - 0.0625, before[1]));
  EXPECT_NEAR(session.instance.run(inputs)[0].to_doubles()[0], before[0] - 0.0625, 0.004);
}

TEST_P(OnDevice, DropoutDependsOnTheSeedTheRankAndTheRun) {
  constexpr std::int64_t size = 20000;
  const Program forward = dot_product(DType::Float64, size, 0.25);
  const NamedArrays ones = {
      {"x", Array::from_doubles({DType::Float64, {size}}, std::vector(size, 1.0))}};
  const auto mask = [&](std::uint64_t seed, std::int64_t rank, std::int64_t runs,
                        const Options& chosen) {
    const Settings settings = {.seed = seed, .until = Category::Gradient};
    Snapshot start = Session(Step(forward, settings)).snapshot();
    start["runs"] = Array::from_integers({DType::Int64, {}}, {runs});
    const std::vector<Array> outputs =
        Session(Step(forward, settings, start, {.rank = rank}), chosen).instance.run(ones);
    const std::vector<double> w = start["parameters/w"].to_doubles();
    std::vector<double> factors = outputs[1].to_doubles();
    EXPECT_NEAR(outputs[0].to_doubles()[0],
                std::inner_product(w.begin(), w.end(), factors.begin(), 0.0), 1e-9);
    return factors;
  };
  const std::vector<double> first = mask(0, 0, 0, options());
  EXPECT_EQ(first, mask(0, 0, 0, {.device = "cpu", .fuse = false}));
  EXPECT_THAT(std::set(first.begin(), first.end()), ElementsAre(0, DoubleNear(4.0 / 3, 1e-15)));
  EXPECT_NEAR(std::ranges::count(first, 0) / double{size}, 0.25, 0.01);
  for (const auto& other :
       {mask(1ULL << 40, 0, 0, options()), mask(0, 1, 0, options()), mask(0, 0, 1, options())}) {
    const double both = std::inner_product(first.begin(), first.end(), other.begin(), 0.0) / size;
    EXPECT_NEAR(both, 1, 0.03);  // Independent masks give 1, and equal ones 4 / 3.
  }
  EXPECT_EQ(Instance(compile(forward, options())).run(ones),
            Instance(compile(dot_product(DType::Float64, size), options())).run(ones));
}

TEST(Training, PhiloxGivesThePublishedAnswer) {
  Builder builder;
  const Value zero = builder.scalar(0, DType::UInt64);
  builder.output("bits", compute(training::philox(zero, zero, 0), DType::UInt64));
  EXPECT_THAT(Instance(compile(builder.finish(), {.device = "cpu"})).run({})[0].to_integers(),
              ElementsAre(0xff1dae59));
}

TEST(Training, TheHostileDeviceFindsNoRace) {
  for (const Step& step : {Step(transformer(2, 2), everything), Step(convolutional(), {})}) {
    const Program program = compile(step.program(), {.device = "cpu"}).program();
    Session serial(step, {.device = "cpu", .mode = Mode::Serial});
    serial.train(0, 2);
    for (const std::uint64_t seed : {1, 2}) {
      const auto device = HostileDevice::create(seed);
      scheduler::PlanRunner instance(
          testing::make_plan(program, device, 8),
          seed == 1 ? scheduler::Submission::Units : scheduler::Submission::Replay, 3);
      for (const int run : {0, 1}) {
        std::vector<Array> inputs;
        for (const TensorId id : program.inputs)
          inputs.push_back(batch_for(program, run).at(program.tensors[id].name));
        instance.run(inputs);
      }
      const auto read = [&](std::string_view name) {
        return instance.read(std::ranges::find(program.tensors, name, &Tensor::name) -
                             program.tensors.begin());
      };
      EXPECT_TRUE(step.snapshot(read) == serial.snapshot());
      EXPECT_THAT(device->take_reports(), ::testing::IsEmpty());
    }
  }
}

TEST(Training, MoreHeadsNeedNoMoreKernels) {
  const auto kernels = [](std::int64_t heads) {
    return optimized(Step(transformer(heads), {.compute = DType::BFloat16}).program())
        .instructions.size();
  };
  EXPECT_EQ(kernels(2), kernels(12));
}

TEST(Training, PassesFuseReadsOfStateButMoveNonePastAWrite) {
  for (const bool reads_afterwards : {false, true}) {
    Builder builder;
    const Value counter = builder.state("counter", Array::from_doubles({f32, {}}, {3}));
    const Value saved = builder.state("saved", Array({f32, {}}));
    const Value old = builder.call("copy", {counter})[0];
    const Value square = counter * counter;
    if (!reads_afterwards) builder.output("y", square + 1);
    builder.call_into("add", {counter, counter}, {counter});
    builder.assign(saved, old);
    if (reads_afterwards) builder.output("y", square + 1);

    const Plan plan = compile(builder.finish(), {.device = "cpu"});
    EXPECT_EQ(plan.program().instructions.size(), reads_afterwards ? 4 : 3);
    Instance instance(plan);
    EXPECT_THAT(instance.run({})[0].to_doubles(), ElementsAre(10));
    EXPECT_THAT(instance.read_state("saved").to_doubles(), ElementsAre(3));
  }
}

TEST(Training, EachProductIsOneCallOfALibrary) {
  const Program step = Step(transformer(6, 8), {}).program();
  for (const Instruction& instruction :
       optimized(step, all_fusions(), Layouts::OfLibraries).instructions) {
    if (instruction.opcode != op::matmul) continue;
    for (const View& operand : matmul_operands(instruction)) {
      EXPECT_LE(operand.rank(), 3) << instruction.name;
      EXPECT_GE(std::ranges::min(operand.strides), 0) << instruction.name;
    }
  }
}

TEST(Training, CategoriesSurviveThePasses) {
  const Program program = optimized(Step(transformer(), {}).program());
  std::map<std::string, std::set<Category>> categories;
  for (const Instruction& instruction : program.instructions)
    categories[std::string(to_string(instruction.opcode))].insert(instruction.category);
  EXPECT_THAT(categories["attention"], ElementsAre(Category::Inference));
  EXPECT_THAT(categories["log_softmax"], ElementsAre(Category::Loss));
  EXPECT_THAT(categories["matmul"], ElementsAre(Category::Inference, Category::Gradient));
  EXPECT_THAT(categories["update"], ElementsAre(Category::Optimisation));
}

TEST(Training, APartRunsAloneAndChangesNothing) {
  const double loss = Session(Step(transformer(), {})).train(0, 1);
  for (const Category until : {Category::Loss, Category::Gradient}) {
    Session part(Step(transformer(), {.until = until}));
    const Snapshot before = part.snapshot();
    EXPECT_NEAR(part.train(0, 1), loss, 1e-6);
    EXPECT_TRUE(part.snapshot() == before);
    for (const Instruction& instruction : part.step.program().instructions)
      EXPECT_LE(instruction.category, until);
  }
}

TEST(Training, AStepSurvivesTheTextForm) {
  const Step step(convolutional(), everything);
  const NamedArrays inputs = batch_for(step.program(), 0);
  EXPECT_EQ(Instance(compile(parse_program(to_text(step.program()), "step"), {.device = "cpu"}))
                .run(inputs),
            Session(step).instance.run(inputs));
}

TEST(Training, LearntWeightsServeForInference) {
  const Program forward = transformer(4, 6, 0);
  Session session(Step(forward, {}));
  const double untrained = session.train(0, 1);
  for (int i = 0; i < 20; ++i) session.train(0, 1);
  const Program learnt = training::with_parameters(forward, session.snapshot());
  const double loss =
      Instance(compile(learnt, {.device = "cpu"})).run(batch_for(learnt, 0))[1].to_doubles()[0];
  EXPECT_NEAR(loss, session.train(0, 1), 1e-4);
  EXPECT_LT(loss, untrained / 4);

  const Program inference = training::only_outputs(learnt, {"logits"});
  EXPECT_EQ(inference.inputs.size(), 1);
  for (const Instruction& instruction : inference.instructions)
    EXPECT_EQ(instruction.category, Category::Inference);
  EXPECT_THAT([&] { return training::only_outputs(learnt, {"odds"}); }, fails_with("'odds'"));
}

TEST(Training, ParametersAreNamedByScopeAndCanBeFrozen) {
  EXPECT_THAT(Step(convolutional(), {}).parameter_names(),
              ElementsAre("0/weight", "0/bias", "3/weight", "3/bias", "8/weight", "8/bias"));
  EXPECT_THAT(Step(convolutional(), {.frozen = {"0/*", "*8*b*s"}}).parameter_names(),
              ElementsAre("3/weight", "3/bias", "8/weight"));
  const std::vector<std::string> names =
      Step(transformer(), {.frozen = {"*head1/key/*"}}).parameter_names();
  EXPECT_THAT(names, Contains("2/attention/head1/query/bias"));
  EXPECT_THAT(names, Not(Contains("2/attention/head1/key/bias")));
  EXPECT_THAT(names, Not(Contains(::testing::EndsWith("mask"))));

  const Array weight =
      Session(Step(transformer(), {})).snapshot().at("parameters/2/attention/head2/key/weight");
  EXPECT_TRUE(weight ==
              nn::TransformerBlock(64, 4, nn::Mask::Causal, 3).attention.heads[2].key.weight);
}

TEST(Training, TheAverageOfEachBucketIsWhatTheOptimiserSees) {
  std::vector<std::int64_t> sizes;
  const auto halve = [&](const Value& bucket) {
    sizes.push_back(bucket.size(0));
    return bucket * 0.5;
  };
  Session session(Step(dot_product(), {.optimiser = Optimiser::Sgd}, {}, {.average = halve}));
  EXPECT_THAT(sizes, ElementsAre(1, 2));
  const std::vector<double> w = session.snapshot().at("parameters/w").to_doubles();
  const NamedArrays inputs = {{"x", Array::from_doubles({DType::Float64, {2}}, {2, 0})},
                              {"learning_rate", rate_of(1)}};
  EXPECT_THAT(session.instance.run(inputs)[0].to_doubles(), ElementsAre(w[0]));
  EXPECT_THAT(session.snapshot().at("parameters/w").to_doubles(), ElementsAre(w[0] - 1, w[1]));
}

TEST(Training, BadInputIsNamed) {
  const auto step = [](const Settings& settings, const Snapshot& start = {}) {
    return [=] { Step(transformer(), settings, start); };
  };
  EXPECT_THAT(step({.loss = "cost"}), fails_with("'cost'"));
  EXPECT_THAT(step({.loss = "logits"}), fails_with("one floating element"));
  EXPECT_THAT(step({.frozen = {"nothing"}}), fails_with("'nothing'"));
  EXPECT_THAT(step({.frozen = {"*"}}), fails_with("nothing to train"));
  EXPECT_THAT(step({.beta2 = 1}), fails_with("beta2"));
  EXPECT_THAT(step({.max_gradient_norm = NAN}), fails_with("max_gradient_norm"));
  EXPECT_THAT(step({.accumulation = 0}), fails_with("accumulation"));
  EXPECT_THAT(step({.compute = DType::Float16}), fails_with("float16"));
  EXPECT_THAT(step({}, {{"parameters/other", Array()}}), fails_with("'other'"));
  EXPECT_THAT(step({}, {{"parameters/4/bias", Array()}}), fails_with("4/bias", "float32[11]"));
  const Snapshot adam = Session(Step(transformer(), {})).snapshot();
  EXPECT_THAT(step({.optimiser = Optimiser::Sgd}, adam), fails_with("first_moment"));
  EXPECT_THAT(step({.accumulation = 2}, adam), fails_with("accumulated"));
  EXPECT_THAT([] { dot_product(f32, 2, 1); }, fails_with("dropout", "rate"));

  Session session(Step(convolutional(), {}));
  NamedArrays inputs = batch_for(session.step.program(), 0);
  inputs["y"].elements<std::int64_t>()[0] = -1;
  EXPECT_THAT([&] { session.instance.run(inputs); }, fails_with<RunError>("index"));
}

}  // namespace
}  // namespace braid::testing
