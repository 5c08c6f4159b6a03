#include <braid/engine/tensor_file.h>

#include <numeric>

#include "apps/training_runs.h"
#include "support/gpu.h"

namespace braid::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class Train : public TrainingRuns {
 protected:
  [[nodiscard]] Outcome train(const std::string& config, const std::string& checkpoint,
                              std::int64_t steps, const std::vector<std::string>& more = {}) const {
    std::vector<std::string> words = {
        "train", config, "--checkpoint", checkpoint, "--steps", std::to_string(steps), "--json"};
    words.insert(words.end(), more.begin(), more.end());
    return braid(words);
  }

  void expect_as_if_never_stopped(const std::string& checkpoint) const {
    const std::int64_t stopped_at = steps_in(checkpoint);
    const Outcome resumed = train("t.yaml", checkpoint, stopped_at + 7);
    ASSERT_EQ(resumed.status, 0) << resumed.err;
    EXPECT_EQ(resumed.json()["first_step"], stopped_at);
    EXPECT_EQ(resumed.json()["losses"].size(), 7);
    ASSERT_EQ(train("t.yaml", "whole", stopped_at + 7, {"--restart"}).status, 0);
    EXPECT_TRUE(folder.read(checkpoint) == folder.read("whole"));
  }

  void expect_all_modes_alike(const std::string& device, const std::string& more_keys) const {
    write_config("t.yaml", 4, "0.1", more_keys);
    for (const std::string mode : {"serial", "threads", "graph"}) {
      const Outcome run = train("t.yaml", mode, 12, {"--device", device, "--mode", mode});
      ASSERT_EQ(run.status, 0) << run.err;
      EXPECT_EQ(run.json()["mode"], mode);
      EXPECT_TRUE(folder.read(mode) == folder.read("serial")) << mode;
    }
  }

  /// y = 2 x0 - x1, in NumPy's default type.
  void write_line_data(const std::string& train_keys, const std::string& layers = "") const {
    const Array x = Array::random({DType::Float64, {50, 2}}, 1);
    const Array y({DType::Float64, {50, 1}});
    for (int i = 0; i < 50; ++i)
      y.elements<double>()[i] = 2 * x.elements<double>()[2 * i] - x.elements<double>()[2 * i + 1];
    write_npy(folder / "x.npy", x);
    write_npy(folder / "y.npy", y);
    folder.write("t.yaml", "model: [linear: {batch: 8, width: 2, out_width: 1}" + layers +
                               "]\ntrain: {data: {tensors: {x: x.npy, targets: y.npy}}, steps: 1,"
                               " loss: squared_error, " +
                               train_keys + "}");
  }

  [[nodiscard]] std::vector<double> predict(const std::string& weights) const {
    std::vector<double> x(16, 0);
    x[0] = x[3] = 1;
    write_npy(folder / "probe.npy", Array::from_doubles({DType::Float32, {8, 2}}, x));
    const Outcome run = braid({"run", "t.yaml", "--weights", weights, "--input", "x=probe.npy"});
    EXPECT_EQ(run.status, 0) << run.err;
    return read_tensor(folder / "out/y.npy").value.to_doubles();
  }
};

double mean_of_last(const nlohmann::json& losses, int count) {
  const auto values = losses.get<std::vector<double>>();
  return std::accumulate(values.end() - count, values.end(), 0.0) / count;
}

TEST_F(Train, TheExampleConfigsLearn) {
  const Outcome spirals =
      braid({"train", in_repository("configs/train-perceptron.yaml"), "--json"});
  ASSERT_EQ(spirals.status, 0) << spirals.err;
  EXPECT_LT(mean_of_last(spirals.json()["losses"], 50), 0.05);
  EXPECT_TRUE(exists(folder / "out/train-perceptron.safetensors"));
  for (const std::string name : {"train-attention.yaml", "train-transformer.yaml"}) {
    const Outcome run = train(in_repository("configs/" + name), name, 100, {"--sample", "20"});
    ASSERT_EQ(run.status, 0) << run.err;
    // The frequencies of English letters alone give about 3.1.
    EXPECT_LT(mean_of_last(run.json()["losses"], 10), 2.7) << name;
    EXPECT_THAT(run.json()["sample"].get<std::string>(), ::testing::StartsWith("The "));
  }
}

TEST_F(Train, SamplesTheTextThatItLearnt) {
  write_config("t.yaml", 8, "0", "  sample: {length: 9, prompt: '4 is a', temperature: 0}\n");
  EXPECT_EQ(train("t.yaml", "c", 300).json()["sample"], "4 is a square. ");
  // From the checkpoint alone, and with more text than the window holds.
  const Outcome again =
      train("t.yaml", "c", 300, {"--prompt", "0123456789 is a s", "--sample", "5"});
  EXPECT_EQ(again.json()["sample"], "0123456789 is a square");
  EXPECT_EQ(again.json()["losses"].size(), 0);
}

TEST_F(Train, FitsTensorFilesAndRunUsesTheResult) {
  write_line_data("optimiser: sgd, learning_rate: 0.3");
  ASSERT_EQ(train("t.yaml", "c", 200).status, 0);
  const std::vector<double> y = predict("c");
  EXPECT_NEAR(y[0], 2, 1e-4);
  EXPECT_NEAR(y[1], -1, 1e-4);
  EXPECT_NEAR(y[2], 0, 1e-4);
}

TEST_F(Train, KeepsGivenWeightsThatAreFrozen) {
  write_line_data("optimiser: sgd, learning_rate: 0.3");
  ASSERT_EQ(train("t.yaml", "first", 200).status, 0);
  write_line_data("frozen: '*weight', learning_rate: 0");
  ASSERT_EQ(train("t.yaml", "second", 2, {"--weights", "first"}).status, 0);
  const Outcome resumed = train("t.yaml", "second", 4);
  ASSERT_EQ(resumed.status, 0) << resumed.err;
  EXPECT_LT(resumed.json()["losses"][0], 1e-6);
  EXPECT_EQ(predict("second"), predict("first"));
}

TEST_F(Train, LearnsImagesWithAConvolution) {
  const Array x = Array::random({DType::Float32, {64, 1, 6, 6}}, 1, 0, 0.3);
  const Array labels = Array::random({DType::Int32, {64}}, 2, 0, 2);
  for (int i = 0; i < 64; ++i)
    x.elements<float>()[36 * i + 7 + 21 * labels.elements<std::int32_t>()[i]] = 1;
  write_safetensors(folder / "d.safetensors", {{{"x", x}, {"targets", labels}}});
  folder.write("t.yaml", R"(
model:
  - conv2d: {batch: 16, channels: 1, height: 6, width: 6, out_channels: 4, window: 3, padding: 1}
  - relu
  - max_pool2d
  - avg_pool2d: {window: 2, stride: 1}
  - flatten
  - dropout: {rate: 0.1}
  - linear: {out_width: 2}
train: {data: {tensors: {x: d.safetensors, targets: d.safetensors}}, steps: 1, learning_rate: 0.03})");
  const Outcome run = train("t.yaml", "c", 150);
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_LT(mean_of_last(run.json()["losses"], 10), 0.05);
}

TEST_F(Train, AccumulationEqualsALargerBatch) {
  write_config("whole.yaml", 6, "0", "");
  write_config("parts.yaml", 2, "0", "  accumulation: 3\n");
  const nlohmann::json whole = train("whole.yaml", "a", 20).json()["losses"];
  const nlohmann::json parts = train("parts.yaml", "b", 20).json()["losses"];
  for (int step = 0; step < 20; ++step) EXPECT_NEAR(parts.at(step), whole.at(step), 1e-5);
}

TEST_F(Train, AllModesGiveTheSameBits) { expect_all_modes_alike("cpu", ""); }

TEST_F(Train, AllModesGiveTheSameBitsThroughNcclOnCuda) {
  BRAID_NEEDS_GPU();
  hides_gpus = false;
  expect_all_modes_alike("cuda", "  all_reduce: true\n");
}

TEST_F(Train, KilledAndResumedEqualsNeverStopped) {
  write_config("t.yaml", 4, "0.1", "  checkpoint_every: 3\n  accumulation: 2\n");
  Background run(folder, {braid_path(), "train", "t.yaml", "--checkpoint", "c"});
  ASSERT_TRUE(eventually([&] { return exists(folder / "c"); }));
  run.send(SIGKILL);
  ASSERT_EQ(run.finish().status, -1);
  expect_as_if_never_stopped("c");
}

TEST_F(Train, ASignalSavesACheckpoint) {
  write_config("t.yaml", 4, "0.1", "  checkpoint_every: 1000000000\n");
  for (const int signal : {SIGINT, SIGTERM}) {
    const std::string checkpoint = std::to_string(signal);
    Background run(folder, {braid_path(), "train", "t.yaml", "--checkpoint", checkpoint, "--json"});
    ASSERT_TRUE(eventually([&] { return has_stepped(); }));
    run.send(signal);
    const Outcome outcome = run.finish();
    ASSERT_EQ(outcome.status, 128 + signal) << outcome.err;
    EXPECT_EQ(outcome.json()["interrupted"], true);
    EXPECT_EQ(outcome.json()["steps"], steps_in(checkpoint));
    expect_as_if_never_stopped(checkpoint);
  }
}

TEST_F(Train, ALossThatIsNotFiniteKeepsTheLastGoodCheckpoint) {
  write_line_data("optimiser: sgd, learning_rate: 100, checkpoint_every: 2");
  const Outcome run = train("t.yaml", "c", 1000);
  ASSERT_EQ(run.status, 1);
  const std::int64_t kept = steps_in("c");
  EXPECT_THAT(run.err,
              AllOf(HasSubstr("not finite"), HasSubstr("holds step " + std::to_string(kept))));
  ASSERT_EQ(train("t.yaml", "whole", kept).status, 0);
  EXPECT_TRUE(folder.read("c") == folder.read("whole"));
}

TEST_F(Train, SavesNoParametersThatAreFiniteButUseless) {
  write_line_data("learning_rate: 1e30, checkpoint_every: 1");
  for (const int steps : {1, 5}) {
    const Outcome run = train("t.yaml", "c", steps);
    EXPECT_EQ(run.status, 1);
    EXPECT_THAT(run.err, AllOf(HasSubstr("loss is not finite"), HasSubstr("saved no checkpoint")));
    EXPECT_FALSE(exists(folder / "c"));
  }
}

TEST_F(Train, RefusesACheckpointOfAnotherRunAndLeavesItAlone) {
  write_line_data("optimiser: adam");
  ASSERT_EQ(train("t.yaml", "c", 2).status, 0);
  const auto expect_refusal = [&](const std::string& cause) {
    const std::string before = folder.read("c");
    const Outcome run = train("t.yaml", "c", 4);
    EXPECT_EQ(run.status, 2) << cause;
    EXPECT_THAT(run.err, AllOf(HasSubstr(cause), HasSubstr("--restart")));
    EXPECT_TRUE(folder.read("c") == before);
  };
  write_line_data("optimiser: sgd");
  expect_refusal("its optimiser is 'adam'");
  write_line_data("optimiser: adam, seed: 5");
  expect_refusal("its seed is '0'");
  write_line_data("optimiser: adam", ", linear: {out_width: 1}");
  expect_refusal("no parameter named 'bias'");
  write_line_data("optimiser: adam");
  write_npy(folder / "y.npy", Array({DType::Float32, {50, 1}}));
  expect_refusal("its data is");
  folder.write("c", folder.read("c").substr(0, folder.read("c").size() - 1));
  expect_refusal("cannot go on from c");
  EXPECT_EQ(train("t.yaml", "c", 4, {"--restart"}).status, 0);
}

TEST_F(Train, NoCheckpointReplacesWhatTheRunReads) {
  const auto expect_refusal = [&](const std::string& file) {
    const std::string before = folder.read(file);
    const Outcome run = train("t.yaml", "./" + file, 1, {"--restart"});
    EXPECT_EQ(run.status, 2) << file;
    EXPECT_THAT(run.err, AllOf(HasSubstr("the checkpoint would replace"), HasSubstr(file)));
    EXPECT_TRUE(folder.read(file) == before) << file;
  };
  write_config("t.yaml", 1, "0", "");
  expect_refusal("t.yaml");
  expect_refusal("text");
  write_line_data("seed: 0");
  expect_refusal("y.npy");
  folder.write("m.braid", "braid 1\n");
  folder.write("t.yaml", "model: m.braid\ntrain: {data: {spirals: 9}, steps: 1}");
  expect_refusal("m.braid");
}

TEST_F(Train, RefusesDataThatDoesNotFit) {
  const auto expect_refusal = [&](const std::string& cause, const std::string& checkpoint = "c") {
    const Outcome run = train("t.yaml", checkpoint, 1);
    EXPECT_EQ(run.status, 2) << cause;
    EXPECT_THAT(run.json()["error"].get<std::string>(), HasSubstr(cause));
  };
  write_config("t.yaml", 1, "0", "");
  expect_refusal("cannot write text/c", "text/c");
  folder.write("text", "short");
  expect_refusal("needs at least 9");
  folder.write("text", "a caf\xc3\xa9 of some length");
  expect_refusal("the byte 195");
  write_line_data("seed: 0");
  write_npy(folder / "y.npy", Array({DType::Float32, {49, 1}}));
  expect_refusal("has 49");
  write_npy(folder / "y.npy", Array({DType::Float32, {50}}));
  expect_refusal("y.npy holds float32[50]");
  write_npy(folder / "y.npy", Array({DType::Int64, {50, 3}}));
  folder.write("t.yaml",
               "model: {linear: {width: 2, out_width: 3}}\n"
               "train: {data: {tensors: {x: x.npy, targets: y.npy}}, steps: 1}");
  expect_refusal("classes must be the last axis");
  folder.write("t.yaml", "model: {linear: {width: 2, out_width: 1}}");
  expect_refusal("the key 'train'");
}

TEST_F(Train, GoesOnFromACheckpointOfVersion1) {
  const std::filesystem::path kept = in_repository("tests/apps/checkpoint-1");
  copy_file(kept / "step-5.safetensors", folder / "c");
  const Outcome run = train(kept / "config.yaml", "c", 8);
  ASSERT_EQ(run.status, 0) << run.err;
  // What the release that wrote the file went on to give.
  const std::vector<double> expected = {0.6879377, 0.7283046, 0.4598746};
  EXPECT_THAT(run.json()["losses"].get<std::vector<double>>(),
              ::testing::Pointwise(::testing::DoubleNear(1e-5), expected));
}

TEST_F(Train, GoesOnFromACheckpointThatTrainedOtherConstants) {
  const std::filesystem::path kept = in_repository("tests/apps/checkpoint-1-export");
  const Outcome fresh = train(kept / "config.yaml", "c", 1);
  EXPECT_EQ(fresh.status, 2);
  EXPECT_THAT(fresh.err, HasSubstr("batch norm"));

  copy_file(kept / "step-5.safetensors", folder / "c");
  const training::Snapshot before = read_checkpoint(folder / "c").tensors;
  const Outcome run = train(kept / "config.yaml", "c", 8);
  ASSERT_EQ(run.status, 0) << run.err;
  // What the release that wrote the file went on to give.
  EXPECT_NEAR(run.json()["losses"][0], 0.8955182, 1e-5);
  const training::Snapshot after = read_checkpoint(folder / "c").tensors;
  for (const std::string name : {"parameters/mask", "parameters/teacher.weight"})
    EXPECT_TRUE(after.at(name) == before.at(name)) << name;
  EXPECT_FALSE(after.at("parameters/body.3.weight") == after.at("parameters/body.5.weight"));
  EXPECT_NE(after.at("parameters/scale").to_doubles()[0], 2);
  EXPECT_EQ(train(kept / "config.yaml", "c", 9).status, 0);
}

TEST_F(Train, RefusesDataThatTheInputsTypeCannotHold) {
  const auto train_on = [&](DType stored, const std::string& taken, double value) {
    write_npy(folder / "x.npy", Array::from_doubles({stored, {2, 1}}, {1, value}));
    write_npy(folder / "y.npy", Array({DType::Float32, {2, 1}}));
    folder.write("m.braid", "braid 1\ninput x: " + taken +
                                "[2, 1]\n"
                                "constant w: float32[2, 1] = random(1)\n"
                                "real: float32[2, 1] = copy(x)\noutput y = mul(real, w)\n");
    folder.write("t.yaml",
                 "model: m.braid\ntrain: {data: {tensors: {x: x.npy, targets: y.npy}},"
                 " steps: 1, loss: squared_error}");
    return train("t.yaml", "c", 1, {"--restart"});
  };
  for (const auto& [stored, taken, value] : {std::tuple(DType::UInt8, "int8", 200.0),
                                             {DType::Int64, "int32", 0x1p32},
                                             {DType::Int8, "uint64", -1},
                                             {DType::Int32, "bool", 2},
                                             {DType::UInt16, "float16", 65535},
                                             {DType::Float64, "float32", 1e300}}) {
    const Outcome fits = train_on(stored, taken, 0);
    EXPECT_EQ(fits.status, 0) << fits.err;
    const Outcome run = train_on(stored, taken, value);
    EXPECT_EQ(run.status, 2) << taken;
    EXPECT_THAT(run.err, AllOf(HasSubstr("x.npy has the value"), HasSubstr(taken)));
  }
}

TEST_F(Train, RefusesAModelOfTextThatSeesTheAnswer) {
  write_config("t.yaml", 2, "0", "");
  std::string config = folder.read("t.yaml");
  folder.write("t.yaml", config.replace(config.find("causal: true"), 12, "causal: false"));
  const Outcome run = train("t.yaml", "c", 1);
  EXPECT_EQ(run.status, 2);
  EXPECT_THAT(run.err, HasSubstr("not causal"));
}

TEST_F(Train, ALastSoftmaxChangesNeitherTheLossesNorTheSample) {
  write_config("t.yaml", 4, "0", "  sample: {length: 30}\n");
  const nlohmann::json logits = train("t.yaml", "a", 5).json();
  std::string config = folder.read("t.yaml");
  folder.write("t.yaml", config.insert(config.find("train:"), "  - softmax\n"));
  const nlohmann::json odds = train("t.yaml", "b", 5).json();
  for (int step = 0; step < 5; ++step)
    EXPECT_NEAR(odds.at("losses").at(step), logits.at("losses").at(step), 1e-4);
  EXPECT_EQ(odds.at("sample"), logits.at("sample"));
}

// A stored checkpoint is refused if these values change.
TEST_F(Train, NamesItsDataAsVersion1Does) {
  const auto data_note = [&] {
    EXPECT_EQ(train("t.yaml", "c", 1, {"--restart"}).status, 0);
    return read_checkpoint(folder / "c").notes.at("data");
  };
  write_config("t.yaml", 1, "0", "");
  folder.write("text", "a text of some length");
  EXPECT_EQ(data_note(), "text of 21 bytes, c16c4ac646a6c460");
  write_line_data("");
  write_npy(folder / "x.npy", Array({DType::Float32, {50, 2}}));
  write_npy(folder / "y.npy", Array({DType::Float32, {50, 1}}));
  EXPECT_EQ(data_note(), "50 examples, 4825d5e880aaffed");
}

TEST_F(Train, NamesGivenWeightsThatAreIncompleteOrDoNotFit) {
  write_line_data("");
  const auto given = [&](const Shape& shape) {
    write_safetensors(folder / "w", {{{"bias", Array({DType::Float32, shape})}}});
    return train("t.yaml", "c", 1, {"--restart", "--weights", "w"}).err;
  };
  EXPECT_THAT(given({1}), HasSubstr("w has no value for 1 of the model's weights"));
  EXPECT_THAT(given({5}), HasSubstr("w does not fit the model"));
}

TEST_F(Train, TheDemoLearnsInEveryMode) {
  const Outcome demo = launch("mha_demo", {"--train", "3"});
  ASSERT_EQ(demo.status, 0) << demo.err;
  std::istringstream row(demo.out.substr(demo.out.find("\ngraph") + 6));
  double streams = 0, first_loss = 0, last_loss = 0;
  ASSERT_TRUE(row >> streams >> first_loss >> last_loss);
  EXPECT_LT(last_loss, first_loss);
}

TEST_F(Train, LeavesLiteralsAloneAndSaysWhatItTrains) {
  write_line_data("");
  folder.write("m.braid",
               "braid 1\ninput x: float32[8, 2]\nconstant w: float32[2, 1] = random(1)\n"
               "constant lifted_tensor_0: float32[8, 1] = random(2)\n"
               "constant scale: float32[] = 2\np = matmul(x, w)\nq = add(p, lifted_tensor_0)\n"
               "output y = mul(q, scale{shape=[8, 1], strides=[0, 0]})\n");
  folder.write("t.yaml",
               "model: m.braid\ntrain: {data: {tensors: {x: x.npy, targets: y.npy}}, steps: 1,"
               " loss: squared_error}");
  const Outcome run = train("t.yaml", "saved", 2);
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(run.json()["parameters"], 2);
  EXPECT_THAT(run.err, AllOf(HasSubstr("to train: 2,"), HasSubstr("not trained: scale\n")));
  Checkpoint saved = read_checkpoint(folder / "saved");
  EXPECT_FALSE(saved.tensors.contains("parameters/lifted_tensor_0"));

  for (const std::string kind : {"parameters", "first_moment", "second_moment"})
    saved.tensors[kind + "/lifted_tensor_0"] = Array({DType::Float32, {8, 1}});
  write_checkpoint(folder / "saved", saved);
  const Outcome resumed = train("t.yaml", "saved", 3);
  ASSERT_EQ(resumed.status, 0) << resumed.err;
  EXPECT_TRUE(read_checkpoint(folder / "saved").tensors.contains("parameters/lifted_tensor_0"));
}

TEST_F(Train, SaysThatACheckpointComesBeforeGivenWeights) {
  write_line_data("");
  ASSERT_EQ(train("t.yaml", "first", 1).status, 0);
  const auto said = [&](int steps) {
    return train("t.yaml", "second", steps, {"--weights", "first"}).err;
  };
  EXPECT_THAT(said(1), ::testing::Not(HasSubstr("is not used")));
  EXPECT_THAT(said(2), AllOf(HasSubstr("first is not used"), HasSubstr("--restart")));
}

TEST_F(Train, ASavedPlanTakesNeitherTrainingNorWeights) {
  write_line_data("");
  ASSERT_EQ(train("t.yaml", "saved", 1).status, 0);
  ASSERT_EQ(braid({"compile", "t.yaml", "-o", "t.plan"}).status, 0);
  const Outcome run = braid({"run", "t.plan", "--weights", "saved"});
  EXPECT_EQ(run.status, 2);
  EXPECT_THAT(run.err, HasSubstr("a saved plan's weights are fixed"));
  const std::string config = folder.read("t.yaml");
  folder.write("p.yaml", "model: t.plan" + config.substr(config.find('\n')));
  const Outcome trained = train("p.yaml", "other", 1);
  EXPECT_EQ(trained.status, 2);
  EXPECT_THAT(trained.err, HasSubstr("a saved plan cannot be trained"));
}

TEST_F(Train, ReportsOnItsStepWithoutTakingOne) {
  write_config("t.yaml", 4, "0.1", "");
  ASSERT_EQ(train("t.yaml", "plain", 3).status, 0);
  const Outcome run =
      train("t.yaml", "seen", 3, {"--html", "s.html", "--dot", "s.dot", "--trace", "s.json"});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_TRUE(folder.read("seen") == folder.read("plain"));
  for (const char* file : {"s.html", "s.dot", "s.json"})
    EXPECT_THAT(folder.read(file), HasSubstr("optimiser")) << file;
  for (const char* needed : {"t.yaml", "text", "./new"})
    EXPECT_EQ(train("t.yaml", "new", 1, {"--html", needed}).status, 2) << needed;
}

}  // namespace
}  // namespace braid::testing
