#include <braid/engine/instance.h>
#include <braid/ir/operator.h>
#include <braid/ir/text.h>

#include <gmock/gmock.h>

#include "support/decoder.h"
#include "support/differential.h"
#include "support/errors.h"
#include "support/gpu.h"
#include "support/gpu_like_target.h"

namespace braid::passes {
namespace {

using testing::Decoder;
using Norm = Decoder::Norm;
using Rotary = Decoder::Rotary;

const std::vector<Decoder> decoders = {
    {},
    {.norm = Norm::SpeltRms, .repeats_heads = true},
    {.batch = 2, .turned = 8, .norm = Norm::Layer, .gates_second_half = true},
    {.kv_heads = 6, .rotary = Rotary::None},
    {.kv_heads = 1, .turned = 16, .rotary = Rotary::Interleaved},
    {.batch = 3, .head_size = 64, .rotary = Rotary::Halves, .repeats_heads = true},
    {.dtype = DType::BFloat16, .norm = Norm::SpeltRms, .repeats_heads = true},
    {.norm = Norm::SpeltRms, .repeats_heads = true, .has_separate_weights = true},
    {.batch = 8, .dtype = DType::BFloat16},
    {.batch = 13, .dtype = DType::Float16, .norm = Norm::Layer},
    {.head_size = 128, .dtype = DType::Float16},
    {.has_separate_weights = true, .has_four_bits = true},
    {.batch = 5, .dtype = DType::BFloat16, .norm = Norm::Layer, .has_four_bits = true},
};

Array position(std::int64_t value) { return Array::from_integers({DType::Int64, {1}}, {value}); }

/// Each step attends to what the one before wrote.
std::vector<Array> step_inputs(const Program& program, std::uint64_t step) {
  return {position(static_cast<std::int64_t>(15 + step * step * 20)),
          Array::random(program.tensors[program.inputs[1]].type, step)};
}

double tolerance_of(const Decoder& decoder) {
  return decoder.dtype == DType::Float32 ? 2e-6 : decoder.dtype == DType::Float16 ? 3e-3 : 2.4e-2;
}

void expect_same_steps(const Program& changed, const Decoder& decoder) {
  const auto observe = [](const Program& program) {
    return testing::observe_serial_runs(program, cpu::make_device(), step_inputs);
  };
  const std::vector<Array> actual = observe(changed);
  const std::vector<Array> expected = observe(decoder.program());
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_LT(relative_error(actual.at(i), expected[i]), tolerance_of(decoder)) << i;
}

class Decoders : public ::testing::TestWithParam<std::size_t> {};

TEST_P(Decoders, TakeFiveKernelsForALayer) {
  Decoder decoder = decoders[GetParam()];
  const Program fused = testing::optimized(decoder.program());
  expect_same_steps(fused, decoder);
  expect_same_steps(testing::optimized(parse_program(to_text(fused), "fused")), decoder);
  ++decoder.layers;
  const Program deeper = testing::optimized(decoder.program());
  std::string opcodes;
  for (const Instruction& instruction : deeper.instructions)
    opcodes += " " + std::string(to_string(instruction.opcode));
  EXPECT_EQ(deeper.instructions.size() - fused.instructions.size(), 5) << opcodes;
}

TEST_P(Decoders, GiveTheSameStepsOnCuda) {
  BRAID_NEEDS_GPU();
  const Decoder& decoder = decoders[GetParam()];
  const Program program = decoder.program();
  const Plan plan = compile(program, {.device = "cuda"});
  EXPECT_LE(plan.program().instructions.size(), 5 * decoder.layers + 3);
  Instance graph(plan);
  Instance serial(reschedule(plan, {.mode = Mode::Serial}));
  Instance reference(compile(program, {.device = "cpu", .fuse = false}));
  NamedArrays inputs;
  for (const std::int64_t at : {0, 1, 15, 16, 17, 150, 199, 3}) {
    inputs = {{"position", position(at)},
              {"x", Array::random(program.tensors[program.inputs[1]].type, at)}};
    const Array result = graph.run(inputs)[0];
    EXPECT_LT(relative_error(result, reference.run(inputs)[0]), tolerance_of(decoder)) << at;
    EXPECT_EQ(result, serial.run(inputs)[0]) << at;
  }
  inputs["position"] = position(decoder.capacity);
  EXPECT_THAT([&] { graph.run(inputs); }, testing::fails_with<RunError>("index"));
}

INSTANTIATE_TEST_SUITE_P(, Decoders, ::testing::Range(std::size_t{0}, decoders.size()));

}  // namespace
}  // namespace braid::passes
