#include <braid/cpu/device.h>
#include <braid/engine/instance.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/text.h>

#include <gmock/gmock.h>

#include <algorithm>

#include "support/differential.h"
#include "support/errors.h"
#include "support/gpu.h"
#include "support/gpu_like_target.h"
#include "support/random_program.h"
#include "support/rounding.h"

namespace braid::passes {
namespace {

using testing::optimized;

Program parse(const std::string& body) {
  return parse_program(R"(braid 1
input x: float32[8, 8]
state s: float32[8, 8] = random(1)
constant w: float32[8, 8] = random(2)
constant at: int64[] = 3
)" + body + "\n",
                       "test");
}

/// Each opcode, with the name of what it writes unless that is a temporary.
std::string outline(const Program& program) {
  std::string text;
  for (const Instruction& instruction : program.instructions) {
    const Tensor& result = program.tensors[instruction.outputs[0].tensor];
    text += (text.empty() ? "" : " ") + std::string(to_string(instruction.opcode));
    if (result.role != Role::Temporary) text += ":" + result.name;
  }
  return text;
}

/// Over several runs in a row, so that state counts.
std::string find_change(const Program& changed, const Program& original) {
  return testing::find_wrong_result(testing::observe_serial_runs(changed, cpu::make_device()),
                                    original);
}

struct Case {
  std::string name, body, outline;
};

void PrintTo(const Case& test, std::ostream* out) { *out << test.name; }

const std::string scatter_a_column = "scatter(s, x[:, 0:1], at{shape=[8, 1], strides=[0, 0]})\n";

const Case cases[] = {
    {"WorkThatReadsAndUpdatesStateIsFused",
     "a = mul(s, x)\n b = tanh(a)\n s = copy(b)\n c = exp(s)\n output y = add(c, x)",
     "fused:s fused:y"},
    {"UpdatesInARowAreFused", "s = tanh(s)\n s = add(s, x)\n s = mul(s, x)\n output y = relu(s)",
     "fused:s relu:y"},
    {"AProductTakesTheUpdateAsItsEpilogue", "a = matmul(x, w)\n s = relu(a)\n output y = exp(s)",
     "matmul:s exp:y"},
    {"AProductDoesNotOverwriteItsFactor", "a = matmul(s, w)\n s = relu(a)\n output y = exp(s)",
     "matmul relu:s exp:y"},
    {"ATransposeIsNotFusedIntoItsOwnTarget",
     "a = tanh(s{strides=[1, 8]})\n s = add(a, x)\n output y = exp(s)", "tanh add:s exp:y"},
    {"AReadDoesNotPassTheUpdate", "a = tanh(s)\n s = add(s, x)\n output y = mul(a, s)",
     "tanh add:s mul:y"},
    {"ASwapKeepsItsCopy",
     "state t: float32[8, 8] = 1\n a = copy(s)\n s = copy(t)\n t = copy(a)\n output y = sub(s, t)",
     "copy copy:s copy:t sub:y"},
    {"OnlyReadsOfOneVersionAreShared",
     "a = cumsum(s, axes=[0])\n b = cumsum(s, axes=[0])\n s = add(a, b)\n c = cumsum(s, axes=[0])\n"
     "output y = tanh(c)",
     "cumsum add:s cumsum tanh:y"},
    {"AnOverwrittenWriteGoes", "s = exp(x)\n s = tanh(x)\n output y = relu(s)", "tanh:s relu:y"},
    {"AWriteThatIsPartlyKeptStays", "s = exp(x)\n s[0:4] = tanh(x[0:4])\n output y = relu(s)",
     "exp:s tanh:s relu:y"},
    {"ASliceIsWrittenInPlace", "a = matmul(x[0:2], w)\n s[2:4] = copy(a)\n output y = matmul(x, s)",
     "matmul:s matmul:y"},
    {"AScatterWorksInPlace", "a = " + scatter_a_column + "output y = matmul(x, a)\n s = copy(a)",
     "scatter:s matmul:y"},
    {"AScatterOfManyUpdatesWorksInPlace",
     "constant places: int64[8] = [1, 5, 1, 0, 7, 5, 1, 2]\n"
     "a = scatter(s, x, places{shape=[8, 8], strides=[0, 1]}, reduction=\"add\")\n"
     "s = copy(a)\n output y = tanh(s)",
     "scatter:s tanh:y"},
    {"ScattersInARowWorkInPlace",
     "a = " + scatter_a_column + "s = copy(a)\n b = " + scatter_a_column +
         "s = copy(b)\n output y = exp(s)",
     "scatter:s scatter:s exp:y"},
    {"AReaderOfTheOldVersionMovesUp",
     "a = add(s, x)\n output y = exp(a)\n output z = tanh(s)\n s = copy(a)", "tanh:z add:s exp:y"},
    {"AReaderOfBothVersionsKeepsTheCopy", "a = add(s, x)\n output y = mul(a, s)\n s = copy(a)",
     "add mul:y copy:s"},
    {"AMutableTemporaryIsAValue",
     "mutable temporary t: float32[8, 8]\n t = copy(x)\n t = tanh(t)\n t = mul(t, s)\n"
     "output y = exp(t)",
     "fused:y"},
    {"AMutableOutputIsWrittenOnce", "mutable output y: float32[8, 8]\n y = exp(x)\n y = mul(y, s)",
     "fused:y"},
    {"ExplicitEdgesHold", "@first s = exp(x)\n s = tanh(x) after @first\n output y = relu(s)",
     "exp:s tanh:s relu:y"},
};

class Versions : public ::testing::TestWithParam<Case> {};

TEST_P(Versions, GiveTheExpectedKernelsAndResults) {
  const Program program = parse(GetParam().body);
  const Program result = optimized(program);
  EXPECT_EQ(outline(result), GetParam().outline);
  EXPECT_EQ(find_change(result, program), "");
}

TEST_P(Versions, GiveTheSameResultsOnCuda) {
  BRAID_NEEDS_GPU();
  const Program program = parse(GetParam().body);
  Instance actual(compile(program, {.device = "cuda"}));
  Instance expected(compile(program, {.device = "cpu", .fuse = false}));
  for (std::uint64_t run = 0; run < 3; ++run) {
    const NamedArrays inputs = {{"x", testing::random_inputs(program, run)[0]}};
    EXPECT_LT(relative_error(actual.run(inputs)[0], expected.run(inputs)[0]), 1e-5);
    EXPECT_LT(relative_error(actual.read_state("s"), expected.read_state("s")), 1e-5);
  }
}

INSTANTIATE_TEST_SUITE_P(, Versions, ::testing::ValuesIn(cases),
                         ::testing::PrintToStringParamName());

TEST(Scatter, OverwritesItsDataButNotItsUpdates) {
  EXPECT_EQ(outline(parse("s = " + scatter_a_column)), "scatter:s");
  EXPECT_THAT([] { parse("s = scatter(x, s, at{shape=[8, 8], strides=[0, 0]})"); },
              testing::fails_with<InputError>("overlaps an input"));
}

TEST(Passes, DoNotCopyACacheToSuitAProduct) {
  Settings settings = testing::all_fusions();
  settings.narrow_to = DType::Float16;
  const Program program = parse("s[0] = tanh(x[0])\n output y = matmul(x[:, 0:4], s[0:4, ::2])");
  EXPECT_EQ(outline(optimized(program, settings, testing::Layouts::OfLibraries)),
            "tanh:s matmul:y");
}

TEST(Rewrite, KeepsACopyOfAVersionThatIsReadAfterItIsOverwritten) {
  const Program program = parse("a = copy(s)\n s = add(s, x)\n output y = mul(a, s)");
  Rewrite rewrite(program);
  Instruction last = rewrite[2];
  last.inputs[0] = rewrite[0].inputs[0];
  EXPECT_FALSE(rewrite.can_run_at(2, last));
  rewrite.replace(2, last);
  rewrite.erase(0);
  const Program result = rewrite.finish();
  EXPECT_EQ(outline(result), "copy add:s mul:y");
  EXPECT_EQ(find_change(result, program), "");
}

TEST(Rewrite, KeepsWhatADeviceTaskMayLeaveUnwritten) {
  Program program = parse("s = exp(x)\n s = copy(x)\n output y = relu(s)");
  program.instructions[1].opcode = op::device_task;
  program.instructions[1].device_task = std::make_shared<DeviceTask>();
  EXPECT_EQ(outline(optimized(program)), "exp:s device_task:s relu:y");
}

TEST(Passes, KeepTheResultsOfRandomProgramsThatStoreThem) {
  // A concat counts, since it becomes a copy if all of its other parts are written in place.
  const auto count_copies = [](const Program& program) {
    return std::ranges::count(program.instructions, op::copy, &Instruction::opcode) +
           std::ranges::count(program.instructions, op::concat, &Instruction::opcode);
  };
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    const Program program = testing::random_program(
        seed, {.stores_results = true, .has_host_tasks = seed % 5 == 0, .has_layers = seed >= 350});
    Settings settings = testing::all_fusions();
    if (seed % 2 == 0) settings.fusions.erase(static_cast<Fusion>(seed / 2 % fusion_names.size()));
    const Program result = optimized(program, settings);
    ASSERT_EQ(find_change(result, program), "") << "seed " << seed;
    if (seed >= 350) continue;  // A convolution may want its image in another layout.
    ASSERT_LE(result.instructions.size(), program.instructions.size()) << "seed " << seed;
    ASSERT_LE(count_copies(result), count_copies(program)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace braid::passes
