#include <braid/engine/checkpoint.h>
#include <braid/engine/config.h>
#include <braid/engine/tensor_file.h>
#include <braid/engine/trainer.h>
#include <braid/ir/functions.h>
#include <braid/ir/layers.h>
#include <braid/ir/operators/opcodes.h>

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "support/errors.h"
#include "support/folder.h"
#include "support/gpu.h"

namespace braid {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;
using testing::Folder;

const Options on_cpu{.device = "cpu"};

Program perceptron(std::int64_t width, int hidden_layers = 1) {
  nn::Sequential model;
  for (int i = 0; i < hidden_layers; ++i)
    model.layers.insert(model.layers.end(), {nn::Linear(width, width, i), nn::Tanh{}});
  model.layers.emplace_back(nn::Linear(width, 2, 99));
  Builder builder;
  builder.output("y", model(builder.input("x", {DType::Float32, {8, width}})));
  return builder.finish();
}

NamedArrays batch_for(std::int64_t width) {
  return {{"x", Array::random({DType::Float32, {8, width}}, 1)},
          {"targets", Array::random({DType::Float32, {8, 2}}, 2)}};
}

training::Snapshot after_steps(Trainer trainer, std::int64_t width, int steps) {
  for (int step = 0; step < steps; ++step) trainer.step(batch_for(width), 1e-2);
  return trainer.snapshot();
}

std::vector<InstructionId> all_reduces_of(const Plan& plan) {
  std::vector<InstructionId> found;
  for (InstructionId id = 0; id < plan.program().instructions.size(); ++id) {
    const Instruction& instruction = plan.program().instructions[id];
    if (instruction.host_task || instruction.device_task) found.push_back(id);
  }
  return found;
}

bool follows(const PlanSummary& summary, InstructionId later, InstructionId earlier) {
  std::vector<bool> is_after(summary.placements.size(), false);
  is_after[earlier] = true;
  for (InstructionId id = earlier + 1; id <= later; ++id) {
    is_after[id] = std::ranges::any_of(summary.placements[id].depends_on,
                                       [&](InstructionId source) { return is_after[source]; });
  }
  return is_after[later];
}

TEST(Trainer, ReportsTheLossOfTheModelAndLowersIt) {
  const NamedArrays batch = batch_for(16);
  const std::vector<double> y =
      Instance(compile(perceptron(16), on_cpu)).run({{"x", batch.at("x")}})[0].to_doubles();
  const std::vector<double> targets = batch.at("targets").to_doubles();
  double expected = 0;
  for (std::size_t i = 0; i < y.size(); ++i) expected += std::pow(y[i] - targets[i], 2) / 16;

  Trainer trainer(with_loss(perceptron(16), Loss::SquaredError), {.max_gradient_norm = 10}, on_cpu);
  const Trainer::Result first = trainer.step(batch, 1e-2);
  EXPECT_NEAR(first.loss, expected, 1e-6);
  EXPECT_GT(first.gradient_norm.value_or(0), 0);
  for (int step = 0; step < 100; ++step) trainer.step(batch, 1e-2);
  EXPECT_LT(trainer.step(batch, 1e-2).loss, expected / 100);
}

TEST(Trainer, GoesOnFromACheckpointBitForBit) {
  const Folder folder;
  const Program forward = with_loss(perceptron(16), Loss::SquaredError);
  write_checkpoint(folder / "c", {after_steps({forward, {}, on_cpu}, 16, 3), {{"place", "7"}}});
  const Checkpoint checkpoint = read_checkpoint(folder / "c");
  EXPECT_EQ(checkpoint.notes, (Checkpoint::Notes{{"place", "7"}}));
  EXPECT_TRUE(after_steps({forward, {}, on_cpu, checkpoint.tensors}, 16, 4) ==
              after_steps({forward, {}, on_cpu}, 16, 7));
}

void expect_bad_batches_to_take_no_step(const Options& options) {
  Builder builder;
  const Value rows = nn::Embedding(5, 3, 1)(builder.input("x", {DType::Int64, {2}}));
  builder.output("y", rows * builder.input("gain", {DType::Float32, {}}));
  const Program forward = with_loss(builder.finish(), Loss::CrossEntropy);
  const auto batch = [](std::int64_t token, double gain, std::int64_t target) {
    return NamedArrays{{"x", Array::from_integers({DType::Int64, {2}}, {0, token})},
                       {"gain", Array::from_doubles({DType::Float32, {}}, {gain})},
                       {"targets", Array::from_integers({DType::Int64, {2}}, {0, target})}};
  };
  for (const training::Settings& settings :
       {training::Settings{.weight_decay = 0.1}, {.max_gradient_norm = 1, .accumulation = 2}}) {
    Trainer trainer(forward, settings, options);
    Trainer undisturbed(forward, settings, options);
    for (const NamedArrays& bad :
         {batch(1, NAN, 1), batch(5, 1, 1), batch(1, 1, 3), batch(1, 1, -1)}) {
      EXPECT_THROW(trainer.step(bad, 0.1), RunError);
      for (Trainer* each : {&trainer, &undisturbed}) each->step(batch(1, 1, 1), 0.1);
      EXPECT_TRUE(trainer.snapshot() == undisturbed.snapshot());
    }
  }
}

TEST(Trainer, TakesNoStepOnABadBatch) { expect_bad_batches_to_take_no_step(on_cpu); }

TEST(Trainer, TakesNoStepOnABadBatchOnCuda) {
  BRAID_NEEDS_GPU();
  expect_bad_batches_to_take_no_step({.device = "cuda"});
}

TEST(Trainer, GivesNoSnapshotOfSpoiltParameters) {
  const Program forward = with_loss(perceptron(4), Loss::SquaredError);
  // Here the loss is finite, and the update is not.
  Trainer reckless(forward, {.optimiser = training::Optimiser::Sgd}, on_cpu);
  NamedArrays batch = batch_for(4);
  batch["targets"].elements<float>()[0] = 1e10;
  reckless.step(batch, 1e38);
  EXPECT_THAT([&] { return reckless.snapshot(); },
              fails_with<RunError>("parameters/", "is not finite"));
}

TEST(Trainer, RefusesWhatItCannotDo) {
  const Program model = perceptron(4);
  const Program forward = with_loss(model, Loss::SquaredError);
  EXPECT_THAT([&] { return with_loss(model, Loss::None); }, fails_with("one number", "[8, 2]"));
  EXPECT_THAT([&] { return with_loss(model, Loss::SquaredError, "z"); }, fails_with("only 'y'"));
  EXPECT_THAT([&] { Trainer(forward, {}, {.precision = Precision::Float16}); },
              fails_with("bfloat16"));
  EXPECT_THAT([&] { Trainer(forward, {}, {.device = "cpu", .mode = Mode::Graph}, {}, Ranks()); },
              fails_with("all-reduce", "threads"));
  Trainer trainer(forward, {}, on_cpu);
  EXPECT_THAT([&] { trainer.step(batch_for(4), -1); }, fails_with("learning rate"));
  EXPECT_THAT([&] { trainer.step(batch_for(5), 1); }, fails_with("'x' must be"));
  EXPECT_NO_THROW(trainer.step(batch_for(4), 1));
}

TEST(Checkpoint, OfAnotherKindOrVersionIsRefused) {
  const Folder folder;
  TensorArchive archive{{{"w", Array::random({DType::Float32, {2}}, 1)}}};
  write_safetensors(folder / "plain", archive);
  EXPECT_THAT([&] { return read_checkpoint(folder / "plain"); }, fails_with("not a checkpoint"));
  EXPECT_TRUE(read_weights(folder / "plain").at("parameters/w") == archive.tensors["w"]);
  archive.metadata = {{"format", "braid-checkpoint"}, {"version", "2"}};
  write_safetensors(folder / "later", archive);
  EXPECT_THAT([&] { return read_weights(folder / "later"); },
              fails_with<UnsupportedError>("later", "version '2'"));
}

TEST(Checkpoint, WeightsMayHaveAnyMetadata) {
  const Folder folder;
  for (const std::string metadata : {"null", "{}", R"({"epoch": 3, "format": null})"}) {
    std::string header = R"({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},)"
                         R"("__metadata__": )" +
                         metadata + "}";
    header.resize(120, ' ');
    folder.write("w", std::string("\x78\0\0\0\0\0\0\0", 8) + header + "*");
    EXPECT_THAT(read_weights(folder / "w").at("parameters/w").to_integers(), ElementsAre(42));
  }
}

TEST(LearningRate, RisesAndThenFalls) {
  LearningRate rate{.peak = 8, .last = 4, .warmup_steps = 2};
  const auto curve = [&] {
    std::vector<float> rates(6);
    for (int step = 0; step < 6; ++step) rates[step] = static_cast<float>(rate.at(step, 6));
    return rates;
  };
  EXPECT_THAT(curve(), ElementsAre(4, 8, 8, 8, 8, 8));
  rate.schedule = LearningRate::Schedule::Linear;
  EXPECT_THAT(curve(), ElementsAre(4, 8, 8, 7, 6, 5));
  rate.schedule = LearningRate::Schedule::Cosine;
  EXPECT_THAT(curve(), ::testing::Pointwise(::testing::FloatEq(),
                                            {4.F, 8.F, 8.F, 7.4142136F, 6.F, 4.5857864F}));
}

TEST(TrainingConfig, NamesTheLineOfEachSlip) {
  const Folder folder;
  const auto with = [&](const std::string& line) {
    return [&, line] {
      return read_config(folder.write(
          "c.yaml", "model: m.onnx\ntrain:\n  data: {text: t}\n  steps: 1\n  " + line));
    };
  };
  EXPECT_THAT(with("optimizer: sgd"), fails_with("c.yaml:5", "did you mean 'optimiser'"));
  EXPECT_THAT(with("optimiser: {sgd: {beta1: 0.5}}"), fails_with(":5", "beta1"));
  EXPECT_THAT(with("optimiser: {adam: {beta1: 1}}"), fails_with(":5", "below 1"));
  EXPECT_THAT(with("learning_rate: -1"), fails_with(":5", "negative"));
  EXPECT_THAT(with("learning_rate: {peak: 1, last: 0}"), fails_with(":5", "schedule"));
  EXPECT_THAT(with("loss: hinge"), fails_with(":5", "cross_entropy"));
  EXPECT_THAT(with("accumulation: 0"), fails_with(":5", "accumulation"));
  const TrainingConfig config = *with("optimiser: {SGD: {momentum: 0.5}}")().train;
  EXPECT_EQ(config.settings.optimiser, training::Optimiser::Sgd);
  EXPECT_EQ(config.settings.momentum, 0.5);
  EXPECT_EQ(std::get<TrainingConfig::Text>(config.data).file, folder / "t");
}

/// Three means that share no data, one of them of a strided value.
void expect_chained_means(const Options& options) {
  const AllReduce all_reduce(Ranks(), options.device);
  const TensorType type{DType::Float32, {64, 32}};
  Builder builder;
  builder.output("a", all_reduce.mean(builder.input("x", type)));
  builder.output("b", all_reduce.mean(builder.input("y", type).transpose(0, 1)).transpose(0, 1));
  builder.output("c", all_reduce.mean(builder.input("z", {DType::Float64, {}})));
  const Plan plan = compile(builder.finish(), options);
  const std::vector<InstructionId> means = all_reduces_of(plan);
  ASSERT_EQ(means.size(), 3);
  EXPECT_TRUE(follows(plan.summary(), means[1], means[0]));
  EXPECT_TRUE(follows(plan.summary(), means[2], means[1]));

  Instance instance(plan);
  for (std::uint64_t seed = 0; seed < 15; seed += 3) {
    const std::vector values = {Array::random(type, seed), Array::random(type, seed + 1),
                                Array::random({DType::Float64, {}}, seed + 2)};
    const NamedArrays inputs = {{"x", values[0]}, {"y", values[1]}, {"z", values[2]}};
    EXPECT_TRUE(all_reduce.await(instance.run_async(inputs)) == values);
  }
  EXPECT_EQ(instance.why_not_captured(), "");
}

/// Wide enough for several buckets.
void expect_one_rank_to_train_as_none(Options options, const std::vector<Mode>& modes) {
  constexpr std::int64_t width = 1024;
  const Program forward = with_loss(perceptron(width, 8), Loss::SquaredError);
  const training::Settings settings{.optimiser = training::Optimiser::Sgd, .momentum = 0.5};
  const training::Snapshot alone = after_steps({forward, settings, options}, width, 4);
  std::optional<training::Snapshot> first;
  for (const Mode mode : modes) {
    options.mode = mode;
    Trainer trainer(forward, settings, options, {}, Ranks());
    const PlanSummary summary = trainer.plan().summary();
    const std::vector<InstructionId> means = all_reduces_of(trainer.plan());
    ASSERT_GE(means.size(), 3);
    // The first is of the loss. The first full bucket need not wait for the backward pass to end.
    const auto full = std::ranges::find_if(means, [&](InstructionId id) {
      return trainer.plan().program().instructions[id].inputs[0].size() >= width * width;
    });
    ASSERT_NE(full, means.end());
    InstructionId last_product = summary.placements.size() - 1;
    while (trainer.plan().program().instructions[last_product].opcode != op::matmul) --last_product;
    EXPECT_FALSE(follows(summary, *full, last_product));
    EXPECT_GT(summary.placements[*full].cost_us, summary.placements[means[0]].cost_us);
    if (mode != Mode::Serial && options.device == "cpu") {
      EXPECT_LT(summary.placements[*full].start_us, summary.placements[last_product].start_us);
    }

    const training::Snapshot result = after_steps(std::move(trainer), width, 4);
    if (!first) first = result;
    EXPECT_TRUE(result == *first) << to_string(mode);
    for (const auto& [name, value] : alone) EXPECT_LT(relative_error(result.at(name), value), 1e-5);
  }
}

TEST(AllReduce, KeepsOneOrderOnTheCpu) {
  for (const Mode mode : {Mode::Serial, Mode::Threads})
    expect_chained_means({.device = "cpu", .mode = mode, .streams = 4});
  Builder builder;
  EXPECT_THAT([&] { return AllReduce(Ranks(), "cpu").mean(builder.scalar(1, DType::Int64)); },
              fails_with("int64"));
}

TEST(AllReduce, OverlapsTheBackwardPassOnTheCpu) {
  expect_one_rank_to_train_as_none({.device = "cpu", .streams = 4}, {Mode::Serial, Mode::Threads});
}

TEST(Trainer, GoesOnWithTheTunedKernelsOfItsSnapshotOnCuda) {
  BRAID_NEEDS_GPU();
  const Program forward = with_loss(perceptron(256), Loss::SquaredError);
  const Options tuned{.device = "cuda", .precision = Precision::BFloat16, .tune = true};
  training::Snapshot halfway = after_steps(Trainer(forward, {}, tuned), 256, 2);
  training::Snapshot whole = after_steps(Trainer(forward, {}, tuned), 256, 4);

  // A space at the end tells these findings from the cache's.
  std::vector<double> marked = halfway.at("tuning").to_doubles();
  marked.push_back(' ');
  whole["tuning"] = halfway["tuning"] =
      Array::from_doubles({DType::UInt8, {std::ssize(marked)}}, marked);
  EXPECT_TRUE(after_steps(Trainer(forward, {}, tuned, halfway), 256, 2) == whole);
}

TEST(Trainer, PassesOverTuningThatItHasNoUseFor) {
  const Program forward = with_loss(perceptron(16), Loss::SquaredError);
  training::Snapshot halfway = after_steps(Trainer(forward, {}, on_cpu), 16, 1);
  halfway["tuning"] = Array::random({DType::UInt8, {40}}, 1, 0, 256);
  EXPECT_TRUE(after_steps(Trainer(forward, {}, on_cpu, halfway), 16, 1) ==
              after_steps(Trainer(forward, {}, on_cpu), 16, 2));
}

TEST(AllReduce, KeepsOneOrderOnCuda) {
  BRAID_NEEDS_GPU();
  for (const Mode mode : {Mode::Serial, Mode::Threads, Mode::Graph})
    expect_chained_means({.device = "cuda", .mode = mode});
}

TEST(AllReduce, OverlapsTheBackwardPassOnCuda) {
  BRAID_NEEDS_GPU();
  expect_one_rank_to_train_as_none({.device = "cuda"}, {Mode::Serial, Mode::Threads, Mode::Graph});
}

}  // namespace
}  // namespace braid
