// check and bench: the commands that judge results.

#include <braid/ir/array.h>

#include <cmath>

#include "apps/programs.h"
#include "support/tensor_proto.h"

namespace braid::testing {
namespace {

using nlohmann::json;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;

Array floats(const std::vector<double>& values) {
  return Array::from_doubles({DType::Float32, {std::ssize(values)}}, values);
}

class Judging : public Programs {
 protected:
  /// A folder for y = a - b, in which a - b is [1000, 1].
  void make_case(const std::string& name, const Array& expected, const std::string& set = "0") {
    folder.write(name + "/model.onnx",
                 "braid 1\ninput a: float32[2]\ninput b: float32[2]\noutput y = sub(a, b)");
    put(name, set, "input_0", floats({1001, 3}));
    put(name, set, "input_1", floats({1, 2}));
    put(name, set, "output_0", expected);
  }

  void put(const std::string& name, const std::string& set, const std::string& file,
           const Array& value, const std::string& stored_name = {}) {
    folder.write(name + "/test_data_set_" + set + "/" + file + ".pb",
                 tensor_proto(value, stored_name));
  }
};

TEST_F(Judging, CheckGivesALineForEachFolderWhateverHappens) {
  make_case("good", floats({1000, 1.0005}));
  make_case("late", floats({1000, 1}));
  make_case("late", floats({1000, 2}), "10");
  make_case("cut", floats({1000, 1}));
  folder.write("cut/test_data_set_0/output_0.pb", "\x08");
  make_case("new", floats({1000, 1}));
  folder.write("new/model.onnx", "braid 99");

  const Outcome all = braid({"check", "none", "late", "cut", "new", "good"});
  EXPECT_THAT(all.out, MatchesRegex("FAIL none [^\n]*\n"
                                    "FAIL late  error 1.0e-03  test_data_set_10, output 'y': "
                                    "element 1 is 1, not 2; [^\n]*\n"
                                    "FAIL cut [^\n]*output_0.pb[^\n]*\n"
                                    "UNSUPPORTED new [^\n]*\n"
                                    "PASS good  error 5.0e-07\n"));
  EXPECT_EQ(all.status, 1);
  EXPECT_EQ(braid({"check", "good"}).status, 0);
  EXPECT_EQ(braid({"check", "new", "good"}).status, 2);
  EXPECT_EQ(braid({"check", "cut"}).status, 2);
}

TEST_F(Judging, CheckIsStrictWhereRoundingMovesLittle) {
  for (const Array& wrong : {floats({1000, 1.002}), floats({1000, NAN}), floats({1000, INFINITY}),
                             Array::from_doubles({DType::Float32, {1, 2}}, {1000, 1}),
                             Array::from_doubles({DType::Int64, {2}}, {1000, 1})}) {
    make_case("c", wrong);
    const Outcome check = braid({"check", "c", "--json"});
    EXPECT_EQ(check.status, 1);
    EXPECT_EQ(check.json()["failed"], 1);
  }
  make_case("c", floats({1000, 1}));
  std::filesystem::remove(folder / "c/test_data_set_0/output_0.pb");
  EXPECT_THAT(braid({"check", "c"}).out, MatchesRegex("FAIL .* 0 output files.*"));
}

TEST_F(Judging, NoReportReplacesAFoldersModelOrData) {
  make_case("c", floats({1000, 1}));
  for (const char* file :
       {"c/model.onnx", "c/test_data_set_0/input_1.pb", "c/test_data_set_0/output_0.pb"})
    EXPECT_EQ(braid({"explain", "c", "--dot", file}).status, 2) << file;
  EXPECT_EQ(braid({"check", "c"}).status, 0);
}

TEST_F(Judging, AToleranceReplacesTheRuleForFloats) {
  make_case("c", floats({1000, 1.25}));
  EXPECT_EQ(braid({"check", "c"}).status, 1);
  const json result = braid({"check", "c", "--tolerance", "1e-3", "--json"}).json()["results"][0];
  EXPECT_EQ(result["status"], "PASS");
  EXPECT_NEAR(result["relative_error"], 0.25 / std::hypot(1000, 1.25), 1e-12);
  EXPECT_EQ(result["outputs"][0]["tolerance"], 1e-3);
  EXPECT_EQ(braid({"check", "c", "--tolerance", "1e-4"}).status, 1);
}

TEST_F(Judging, CheckWantsIntegersExact) {
  const auto one = [](std::int64_t n) { return Array::from_integers({DType::Int64, {}}, {n}); };
  folder.write("c/model.onnx", "braid 1\ninput x: int64[]\noutput y = copy(x)");
  put("c", "0", "input_0", one(INT64_MAX));
  put("c", "0", "output_0", one(INT64_MAX - 1));
  EXPECT_EQ(braid({"check", "c", "--tolerance", "0.5"}).status, 1);
}

TEST_F(Judging, CheckMatchesFilesByTheNamesInsideThem) {
  make_case("c", floats({1000, 1}));
  put("c", "0", "input_0", floats({1, 2}), "b");
  put("c", "0", "input_1", floats({1001, 3}), "a");
  EXPECT_EQ(braid({"check", "c"}).status, 0);
}

TEST_F(Judging, CheckReadsBFloat16ThatIsStoredAsUInt16) {
  folder.write("c/model.onnx", "braid 1\ninput x: bfloat16[]\noutput y = add(x, x)");
  put("c", "0", "input_0", Array::from_integers({DType::UInt16, {}}, {0x3fc0}));
  put("c", "0", "output_0", Array::from_integers({DType::UInt16, {}}, {0x4040}));
  EXPECT_EQ(braid({"check", "c"}).out, "PASS c  error 0.0e+00\n");
}

TEST_F(Judging, BenchSweepsAndReportsTheError) {
  make_case("c", floats({1000, 1.0005}));
  const Outcome bench = braid({"bench", "--mode", "serial,threads,graph", "--streams", "1,2",
                               "--threads", "1,2", "c", "--runs", "7", "--json"});
  ASSERT_EQ(bench.status, 0) << bench.err;
  std::string variants;
  const json results = bench.json()["results"];
  for (const json& result : results) {
    variants += result["mode"].get<std::string>() + result["streams"].dump() +
                result["threads"].dump() + ' ';
    EXPECT_EQ(result["runs"], 7);
    EXPECT_EQ(result["passed"], true);
    EXPECT_GT(result["median_us"], 0);
    EXPECT_GE(result["p99_us"], result["median_us"]);
    EXPECT_GT(result["plain_median_us"], 0);
    EXPECT_GT(result["compile_ms"], 0);
    EXPECT_NEAR(result["relative_error"], 5e-7, 1e-9);
  }
  EXPECT_EQ(variants, "serial11 threads11 threads12 threads21 threads22 graph11 graph21 ");
}

TEST_F(Judging, BenchFailsAWrongResultAndGoesOn) {
  make_case("wrong", floats({1000, 9}));
  make_case("good", floats({1000, 1}));
  const Outcome bench = braid({"bench", "wrong", "none.onnx", "good"});
  EXPECT_EQ(bench.status, 1);
  EXPECT_THAT(bench.out,
              MatchesRegex(".*\nwrong [^\n]*FAIL\nnone.onnx [^\n]*FAIL\ngood [^\n]*ok\n"));
  EXPECT_THAT(bench.err, HasSubstr("element 1 is 1, not 9"));
}

TEST_F(Judging, BenchFollowsStateAndMutableInputs) {
  folder.write("s.braid",
               "braid 1\nmutable input x: float32[3]\nstate s: float32[3] = 1\n"
               "x = add(x, s)\ns = sin(x)\noutput y = copy(x)");
  const Outcome bench = braid({"bench", "s.braid", "--mode", "threads,graph", "--json"});
  EXPECT_EQ(bench.status, 0) << bench.err;
  EXPECT_EQ(bench.json()["results"][1]["matches_serial"], true);
}

}  // namespace
}  // namespace braid::testing
