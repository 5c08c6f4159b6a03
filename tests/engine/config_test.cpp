#include <braid/engine/config.h>
#include <braid/ir/layers.h>
#include <braid/ir/text.h>

#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/folder.h"

namespace braid {
namespace {

using testing::fails_with;

class ConfigFile : public ::testing::Test {
 protected:
  Config read(const std::string& text) { return read_config(folder.write("c.yaml", text)); }

  void expect_full(const Config& config) const {
    EXPECT_EQ(std::get<std::filesystem::path>(config.model), folder / "my models/m.onnx");
    EXPECT_EQ(config.inputs.at("ids"), folder / "ids.npy");
    EXPECT_EQ(config.inputs.at("mask"), "/data/mask.pb");
    EXPECT_EQ(config.dims, (Dims{{"batch", 10}}));
    EXPECT_EQ(config.output_dir, folder / "out");
    const Options& o = config.options;
    EXPECT_EQ(std::tuple(o.device, o.mode, o.streams, o.threads, o.precision, o.fuse),
              std::tuple("cuda:1", Mode::Graph, 8, 0, Precision::Tf32, false));
  }

  testing::Folder folder;
  const std::string full = R"(version: 1
model: my models/m.onnx  # a comment
inputs: {ids: ids.npy, mask: /data/mask.pb}
dims:
  batch: 10
device: CUDA:1
mode: Graph
streams: 8
threads: auto
precision: TF32
fuse: no
output_dir: out
)";
};

TEST_F(ConfigFile, ReadsEveryKeyHoweverTheFileWasSaved) {
  std::string crlf, cr, utf16 = "\xff\xfe";
  for (const char c : full) {
    crlf += c == '\n' ? "\r\n" : std::string(1, c);
    cr += c == '\n' ? '\r' : c;
    utf16 += {c, '\0'};
  }
  for (const std::string& text :
       {full, "\xef\xbb\xbf" + crlf, cr, utf16, "---\n" + full + "---\n"}) {
    expect_full(read(text));
  }
}

TEST_F(ConfigFile, OwnKeysWinOverMergedOnes) {
  const Config config = read("model: m\nstreams: 2\n<<: [{streams: 3, threads: 4}, {threads: 5}]");
  EXPECT_EQ(config.options.streams, 2);
  EXPECT_EQ(config.options.threads, 4);
}

TEST_F(ConfigFile, ATildeIsTheHomeFolder) {
  setenv("HOME", "/home/a", 1);
  EXPECT_EQ(read("model: m\noutput_dir: ~/out").output_dir, "/home/a/out");
}

TEST_F(ConfigFile, AListOfLayersIsSequential) {
  const Config config = read(R"(model:
  - linear: &wide {batch: 2, length: 3, width: 4, out_width: 4, seed: 9}
  - [relu, {layer_norm: {epsilon: 1e-3}}]
  - multi_head_attention: {heads: 2, causal: true}
  - linear: {<<: *wide, out_width: 6, bias: false}
  - attention_head: {out_width: 5}
  - softmax:
)");
  nn::LayerNorm norm(4);
  norm.epsilon = 1e-3;
  nn::Linear unbiased(4, 6, 9);
  unbiased.bias.reset();
  const nn::Sequential model{{nn::Linear(4, 4, 9), nn::ReLU{}, norm,
                              nn::MultiHeadAttention(4, 2, nn::Mask::Causal, 3), unbiased,
                              nn::AttentionHead(6, 5, nn::Mask::None, 5), nn::Softmax{}}};
  Builder builder;
  builder.output("y", model(builder.input("x", {DType::Float32, {2, 3, 4}})));
  EXPECT_EQ(to_text(std::get<Program>(config.model)), to_text(builder.finish()));
}

TEST_F(ConfigFile, ErrorsGiveTheFileTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"stream: 4", "unknown key 'stream'; did you mean 'streams'?"},
      {"version: 1", "'version' is repeated from line 1"},
      {"streams: many", "'streams' must be a whole number from 1 to 128, but is 'many'"},
      {"streams: [1]", "but is a list"},
      {"streams:", "but is empty"},
      {"streams: 0", "from 1 to 128"},
      {"threads: 2.5", "'threads' must be a whole number"},
      {"streams: 010", "octal"},
      {"model: {layer_norm: {width: 2, epsilon: 010}}", "octal"},
      {"mode: grpah", "did you mean 'graph'?"},
      {"precision: flaot16", "did you mean 'float16'?"},
      {"precision: fp32", "unknown precision 'fp32' (valid: float32,"},
      {"device: cdua", "did you mean 'cuda'?"},
      {"fuse: maybe", "true or false"},
      {"output_dir: ~", "write ~/"},
      {"output_dir: ~other/out", "write the path in full"},
      {"inputs: a.npy", "'inputs' must be a map"},
      {"dims: {n: 1, n: 2}", "repeated"},
      {"dims: {n: -1}", "'n' must be a whole number"},
      {"[a]: 1", "plain text"},
      {"mode: a: b", "not valid YAML"},
      {"mode: a:\xc2\xa0: b", "line 3 has a no-break space"},
      {"\tmode: a: b", "line 3 has a tab"},
      {"```yaml", "Markdown fence"},
      {"--- {mode: auto}", "one YAML document"},
      {"model: []", "empty"},
      {"model: {liner: {}}", "did you mean 'linear'?"},
      {"model: {relu: {widht: 2}}", "did you mean 'width'?"},
      {"model: {relu: {}, gelu: {}}", "in a list"},
      {"model: {linear: {width: 2}}", "needs the key 'out_width'"},
      {"model: {multi_head_attention: {width: 8, heads: 2}}", "'length'"},
      {"model: {multi_head_attention: {width: 8, heads: 3, length: 2}}", "3 equal heads"},
      {"model: [relu: {width: 2}, relu: {width: 3}]", "the layer before gives [1, 2]"},
      {"model: {linear: {width: 1000000, out_width: 1000000}}", "2^28"},
      {"model: &a [*a]", "contains itself"},
      {"model: " + std::string(5000, '[') + std::string(5000, ']'), "nested too deeply"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { return read("version: 1\n\n" + entry.first + "\n"); },
                fails_with("c.yaml:3: ", entry.second));
  }
  EXPECT_THAT([&] { return read(""); }, fails_with("c.yaml:1: ", "needs the key 'model'"));
  EXPECT_THAT([&] { return read("- a"); }, fails_with("c.yaml:1: ", "must be a map"));
  EXPECT_THAT([&] { return read("novel: 1\nversion: 2"); },
              fails_with<UnsupportedError>("c.yaml:2: ", "version 2"));
  EXPECT_THAT([&] { return read_config(folder / "no.yaml"); }, fails_with("no.yaml", "No such"));
}

TEST_F(ConfigFile, AliasesThatExplodeAreRefused) {
  std::string text = "model:\n  - &a0 [relu]\n";
  for (int level = 1; level < 25; ++level) {
    const std::string below = "*a" + std::to_string(level - 1) + ", ";
    text.append("  - &a").append(std::to_string(level)).append(" [");
    text.append(below).append(below).append(below).append("]\n");
  }
  EXPECT_THAT([&] { return read(text); }, fails_with("c.yaml:", "too large"));
}

TEST(OptionNames, ParseInAnyCaseAndPrintBack) {
  for (const char* name : {"auto", "serial", "threads", "graph"}) {
    EXPECT_EQ(to_string(parse_mode(name)), name);
  }
  EXPECT_EQ(parse_mode("SERIAL"), Mode::Serial);
  EXPECT_EQ(parse_precision("BFloat16"), Precision::BFloat16);
  EXPECT_EQ(to_string(Precision::Float16), "float16");
  EXPECT_THAT([] { return parse_precision("half"); },
              fails_with("float32, tf32, float16, bfloat16"));
}

}  // namespace
}  // namespace braid
