// run, explain, info and mha_demo, as a user starts them.

#include <braid/engine/tensor_file.h>

#include <algorithm>
#include <set>

#include "apps/programs.h"
#include "support/gpu.h"

namespace braid::testing {
namespace {

using nlohmann::json;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class Commands : public Programs {
 protected:
  void SetUp() override {
    folder.write("sum.braid",
                 "braid 1\ninput a: int32[2]\ninput \"b=c\": int32[2]\noutput y = add(a, \"b=c\")");
    write_npy(folder / "a.npy", Array::from_integers({DType::Int32, {2}}, {1, 2}));
    write_npy(folder / "b.npy", Array::from_integers({DType::Int32, {2}}, {10, 20}));
  }

  [[nodiscard]] std::vector<std::int64_t> integers_in(const std::string& file) const {
    return read_tensor(folder / file).value.to_integers();
  }

  void expect_good_demo(const std::string& device) const {
    const Outcome demo = launch(
        "mha_demo", {"--device", device, "--runs", "1", "--streams", "12", "--threads", "3"});
    ASSERT_EQ(demo.status, 0) << demo.err;
    for (int head = 0; head < 12; ++head) {
      EXPECT_THAT(demo.out,
                  ContainsRegex("\n +" + std::to_string(head) + "( +[0-9][0-9,-]*){4}\n"));
    }
    for (const std::string row : {"serial +1 +1", "threads +12 +3", "graph +12 +1"}) {
      EXPECT_THAT(demo.out, ContainsRegex(row + "( +[0-9.]+){3} +identical"));
    }
  }
};

TEST_F(Commands, TheDemoDecodesAlikeInEveryMode) {
  const Outcome demo = launch("mha_demo", {"--decode", "4"});
  ASSERT_EQ(demo.status, 0) << demo.err;
  for (const std::string mode : {"serial", "threads", "graph"})
    EXPECT_THAT(demo.out, ContainsRegex(mode + "( +[0-9.]+){2} +identical"));
}

TEST_F(Commands, RunWritesItsOutputs) {
  const Outcome run =
      braid({"run", "--input", "a=a.npy", "--input", "b=c=b.npy", "sum.braid", "--json"});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(run.json()["outputs"],
            json::parse(R"([{"name": "y", "dtype": "int32", "shape": [2], "file": "out/y.npy"}])"));
  EXPECT_THAT(integers_in("out/y.npy"), ElementsAre(11, 22));
  EXPECT_THAT(run.err, ::testing::MatchesRegex("braid: using the CPU: [^\n]+\n"));
}

TEST_F(Commands, AnOutputIsNeitherAnInputNorTheTrace) {
  rename(folder / "a.npy", folder / "y.npy");
  const Outcome run = braid(
      {"run", "sum.braid", "--input", "a=y.npy", "--input", "b=c=b.npy", "--output-dir", "."});
  EXPECT_EQ(run.status, 2);
  EXPECT_THAT(run.err, HasSubstr("an output would replace ./y.npy"));
  EXPECT_THAT(integers_in("y.npy"), ElementsAre(1, 2));
  EXPECT_THAT(braid({"run", "sum.braid", "--trace", "out/y.npy"}).err, HasSubstr("would replace"));
}

TEST_F(Commands, RunSaysThatItsInputsAreRandom) {
  const Outcome run = braid({"run", "sum.braid", "--device", "CPU"});
  EXPECT_THAT(run.out, ContainsRegex("y +int32\\[2\\] +out/y.npy"));
  EXPECT_THAT(run.err, HasSubstr("seeded random"));
  EXPECT_THAT(run.err, Not(HasSubstr("using the CPU")));
}

TEST_F(Commands, OutputNamesNeitherSteerNorCollide) {
  const std::vector<std::string> names = {"../up",
                                          "/up",
                                          "_up",
                                          "_UP",
                                          "_up-2",
                                          "",
                                          ".",
                                          "-f",
                                          R"(\xff\x00\x1b\")",
                                          std::string(300, 'n')};
  std::string text = "braid 1\n";
  for (std::size_t i = 0; i < names.size(); ++i) {
    text.append("constant %").append(std::to_string(i)).append(": int8[] = " + std::to_string(i));
    text.append("\noutput \"").append(names[i]).append("\" = copy(%" + std::to_string(i) + ")\n");
  }
  folder.write("names.braid", text);
  const json outputs =
      braid({"run", "names.braid", "--output-dir", "a/b", "--json"}).json()["outputs"];
  ASSERT_EQ(outputs.size(), names.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::string file = outputs[i]["file"];
    EXPECT_THAT(file, ::testing::MatchesRegex("a/b/[A-Za-z_][A-Za-z0-9_.-]*\\.npy"));
    EXPECT_THAT(integers_in(file), ElementsAre(i));
  }
  EXPECT_EQ(outputs[3]["file"], "a/b/_UP-3.npy");
  EXPECT_THAT(braid({"run", "names.braid"}).out, Not(HasSubstr("\x1b")));
}

TEST_F(Commands, FlagsOverrideAConfig) {
  folder.write("sub/c.YML",
               "{model: ../sum.braid, inputs: {a: ../a.npy, b=c: missing.npy}, mode: graph, "
               "streams: 3, threads: 2, device: cuda, output_dir: results}");
  const Outcome run = braid({"run", "sub/c.YML", "--input", "b=c=a.npy", "--mode", "threads",
                             "--device", "cpu", "--no-fuse", "--json"});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(run.json()["mode"], "threads");
  EXPECT_EQ(run.json()["streams"], 3);
  EXPECT_EQ(run.json()["fuse"], false);
  EXPECT_THAT(integers_in("sub/results/y.npy"), ElementsAre(2, 4));
}

TEST_F(Commands, BadUsageAndBadInputExit2WithTheCause) {
  folder.write("bad.braid", "braid 1\n\ny = relu(x)");
  folder.write("bare.braid", "input x: bool[]");
  folder.write("bad.yaml", "model: sum.braid\nthread: 2");
  write_npy(folder / "f.npy", Array({DType::Float32, {2}}));
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"fly"}, "fly"},
      {{"run"}, "SOURCE"},
      {{"run", "sum.braid", "more.braid"}, "more.braid"},
      {{"run", "none.onnx"}, "none.onnx"},
      {{"run", "bad.braid"}, "bad.braid:3"},
      {{"run", "bare.braid"}, "bare.braid:1: expected the first line 'braid 1'"},
      {{"run", "bad.yaml"}, "bad.yaml:2: unknown key 'thread'; did you mean 'threads'?"},
      {{"run", "sum.braid", "--mode", "serial,graph"}, "unknown mode"},
      {{"run", "sum.braid", "--streams", "0"}, "from 1 to 128"},
      {{"run", "sum.braid", "--dim", "batch"}, "NAME=N"},
      {{"run", "sum.braid", "--device", "cuda"}, "cuda"},
      {{"run", "sum.braid", "--input", "a.npy"}, "NAME=FILE"},
      {{"run", "sum.braid", "--input", "a=a.npy"}, "'b=c'"},
      {{"run", "sum.braid", "--input", "a=a.npy", "--input", "a=b.npy"}, "twice"},
      {{"run", "sum.braid", "--input", "a=f.npy", "--input", "b=c=b.npy"}, "float32[2]"},
      {{"run", "sum.braid", "--output-dir", "a.npy"}, "cannot write a.npy/y.npy: Not a directory"},
      {{"check", ".", "--device", "tpu"}, "tpu"},
      {{"check", ".", "--tolerance", "nan"}, "--tolerance"},
  };
  for (auto [arguments, cause] : cases) {
    arguments.emplace_back("--json");
    const Outcome outcome = braid(arguments);
    EXPECT_EQ(outcome.status, 2) << cause;
    EXPECT_THAT(outcome.err, HasSubstr(cause));
    EXPECT_THAT(outcome.json().value("error", ""), HasSubstr(cause));
  }
  EXPECT_EQ(braid({}).status, 2);
  EXPECT_EQ(braid({"run", "--help"}).status, 0);
  EXPECT_FALSE(exists(folder / "out"));
}

TEST_F(Commands, AFailedRunExits1AndWritesNothing) {
  folder.write("g.braid",
               "braid 1\nconstant d: int8[2, 2] = 0\ninput i: int32[2]\noutput y = gather(d, i)");
  const Outcome run = braid({"run", "g.braid", "--input", "i=b.npy"});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("gather"));
  EXPECT_FALSE(exists(folder / "out"));
}

TEST_F(Commands, ExplainShowsThatHeadsShareNoLogicalStream) {
  const std::string config = in_repository("configs/attention.yaml");
  const json plan = braid({"explain", config, "--streams", "4", "--json"}).json();
  EXPECT_EQ(plan["instructions"], plan["schedule"].size());
  EXPECT_EQ(plan["physical_streams"], 4);
  EXPECT_GT(plan["events"], 0);
  EXPECT_GT(plan["arena_bytes"], 0);
  EXPECT_LT(plan["critical_path_us"], plan["total_work_us"]);
  std::map<int, std::set<std::string>> heads_by_stream;
  for (const json& step : plan["schedule"]) {
    const std::string name = step["name"];
    if (name.starts_with("head"))
      heads_by_stream[step["logical_stream"]].insert(name.substr(0, name.find('/')));
  }
  EXPECT_GE(heads_by_stream.size(), 12);
  for (const auto& entry : heads_by_stream) EXPECT_EQ(entry.second.size(), 1);

  const std::string brief = braid({"explain", config}).out;
  EXPECT_LT(std::ranges::count(brief, '\n'), 45);
  EXPECT_THAT(brief, HasSubstr("--all"));
  EXPECT_THAT(braid({"explain", config, "--all"}).out, HasSubstr("projection"));
}

TEST_F(Commands, InfoListsDevicesAndOperators) {
  const json info = braid({"info", "--json"}).json();
  EXPECT_EQ(info["devices"][0]["name"], "cpu");
  EXPECT_THAT(info["onnx_operators"].get<std::vector<std::string>>(), ::testing::Contains("Conv"));
  EXPECT_THAT(braid({"info"}).out, ContainsRegex("braid [0-9.]+\n.*No GPU: .* Conv"));
}

TEST_F(Commands, EveryExampleConfigRuns) {
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator(in_repository("configs"))) {
    if (file.is_directory()) continue;
    const Outcome run = braid({"run", file.path(), "--output-dir", ".", "--json"});
    ASSERT_EQ(run.status, 0) << file << run.err;
    const Array y = read_tensor(folder / run.json()["outputs"][0]["file"]).value;
    EXPECT_EQ(relative_error(Array(y.type()), y), 1) << "all zeros, or not finite: " << file;
    ++count;
  }
  EXPECT_GE(count, 4);
}

TEST_F(Commands, DemoShowsEachHeadAndEachMode) {
  expect_good_demo("cpu");
  EXPECT_EQ(launch("mha_demo", {"--precision", "float8"}).status, 2);
  EXPECT_EQ(launch("mha_demo", {"--runs", "0"}).status, 2);
}

TEST_F(Commands, DemoOnCuda) {
  BRAID_NEEDS_GPU();
  hides_gpus = false;
  expect_good_demo("cuda");
}

}  // namespace
}  // namespace braid::testing
