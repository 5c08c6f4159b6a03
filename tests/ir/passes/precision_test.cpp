#include <braid/ir/builder.h>
#include <braid/ir/functions.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/passes/ranges.h>
#include <braid/ir/text.h>
#include <braid/scheduler/device/device_target.h>

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "support/differential.h"
#include "support/gpu_like_target.h"

namespace braid::passes {
namespace {

/// Inputs lie in [-1, 1), and `{N}` broadcasts a number to their shape.
Program program_of(std::string body) {
  for (std::size_t at = 0; (at = body.find("{N}", at)) != std::string::npos;) {
    body.replace(at, 3, "{shape=[16,16],strides=[0,0]}");
  }
  return parse_program(R"(braid 1
    input x: float32[16,16]
    input z: float32[16,16]
    constant w: float32[16,16] = random(1)
    constant v: float32[16,16] = random(2)
  )" + body + "\n",
                       "test");
}

Settings in_float16() {
  Settings settings = testing::all_fusions();
  settings.narrow_to = DType::Float16;
  return settings;
}

struct Hazard {
  const char* name;
  std::ptrdiff_t narrow_products;
  double bound;
  const char* body;
};

void PrintTo(const Hazard& hazard, std::ostream* out) { *out << hazard.name; }

const Hazard hazards[] = {
    {"GrowingActivation", 1, 1e-2, R"(
      constant big: float32[16,16] = random(1,-6,6)
      p = matmul(x,big)
      e = exp(p)
      output y = rms_norm(e, axes=[1]))"},
    {"GrownResidual", 1, 1e-3, R"(
      constant c: float32[] = 20
      s = mul(z,c{N})
      e = exp(s)
      p = matmul(x,w)
      r = add(p,e)
      output y = layer_norm(r, axes=[1]))"},
    {"HugeLiteralInAnActivation", 1, 1e-3, R"(
      p = matmul(x,w,activation="1e9; mul float32 0 1")
      output y = layer_norm(p, axes=[1]))"},
    {"RotaryAngles", 0, 1e-6, R"(
      constant c: float32[] = 4000
      s = mul(x,c{N})
      positions: int64[16,16] = copy(s)
      f: float32[16,16] = copy(positions)
      angles = matmul(w,f)
      output y = cos(angles))"},
    {"SquaresAsAFactor", 0, 1e-6, R"(
      constant c: float32[] = 500
      s = mul(x,c{N})
      squares = mul(s,s)
      output y = matmul(squares,w))"},
    {"MaskFromTheCaller", 2, 1e-3, R"(
      constant c: float32[] = 1000
      some = mul(z,c{N})
      mask = mul(some,c{N})
      p = matmul(x,w)
      scores = add(p,mask)
      weights = softmax(scores, axes=[0])
      output y = matmul(weights,v))"},
    {"LogOfSoftmax", 1, 1e-3, R"(
      constant big: float32[16,16] = random(1,-6,6)
      p = matmul(x,big)
      s = softmax(p, axes=[1])
      output y = log(s))"},
    {"FloorBeforeACast", 0, 1e-9, R"(
      constant c: float32[] = 1000
      t = tanh(x)
      s = mul(t,c{N})
      f = floor(s)
      output y: int64[16,16] = copy(f))"},
    {"LargeMean", 1, 1e-3, R"(
      constant c: float32[] = 1000
      constant mean: float32[16,16] = random(3,999,1001)
      raw = add(x,c{N})
      centred = sub(raw,mean)
      output y = matmul(centred,w))"},
    {"ComparedWithATable", 0, 1e-9, R"(
      constant c: float32[] = 2050
      constant table: float32[16,16] = random(3,2049,2051)
      shifted = add(x,c{N})
      is_less = less(shifted,table)
      output y: float32[16,16] = copy(is_less))"},
    {"SpelledOutNormalisation", 2, 1e-3, R"(
      p = matmul(x,w)
      squares = mul(p,p)
      mean = reduce_mean(squares, axes=[1])
      root = sqrt(mean)
      inverse = reciprocal(root)
      normal = mul(p,inverse{shape=[16,16],strides=[1,0]})
      output y = matmul(normal,v))"},
    {"ProductInFullPrecision", 0, 1e-6, R"(
      p = matmul(x,w,full_precision=1)
      output y = cos(p))"},
    {"SumInFullPrecisionBetweenProducts", 2, 1e-3, R"(
      constant up: float32[] = 500
      constant down: float32[] = -500
      p = matmul(x,w)
      t = tanh(p)
      high = add(t,up{N},full_precision=1)
      low = add(high,down{N},full_precision=1)
      output y = matmul(low,v))"},
    {"MixtureOfExperts", 2, 1e-3, R"(
      p = matmul(x,w)
      mixed = reduce_sum(p, axes=[0])
      output y = matmul(mixed,v))"},
    {"InfiniteScale", 1, 1e-9, R"(
      constant c: float32[] = inf
      p = matmul(x,w)
      output y = mul(p,c{N}))"},
    {"TinyScale", 0, 1e-6, R"(
      constant c: float32[] = 0.000001
      p = matmul(x,w)
      output y = mul(p,c{N}))"},
    {"TinyScaleOfHalfWeights", 1, 1e-3, R"(
      constant gain: float32[] = 1000
      constant small: float16[16,16] = random(1,-0.01,0.01)
      constant c: float16[] = 0.0001
      loud: float16[16,16] = mul(x,gain{N})
      p = matmul(loud,small)
      output y = mul(p,c{N}))"},
    {"LargeScaleOfAHalfBias", 1, 1e-3, R"(
      constant rows: float16[16,16] = -64
      constant bias: float16[] = 1025
      constant c: float16[] = 100
      signs = sign(x)
      h: float16[16,16] = abs(signs)
      p = matmul(h,rows,bias{N})
      output y = mul(p,c{N}))"},
    {"LargeShiftOfAHalfBias", 1, 1e-3, R"(
      constant rows: float16[16,16] = -4096
      constant c: float16[] = 40000
      signs = sign(x)
      h: float16[16,16] = abs(signs)
      p = matmul(h,rows,c{N})
      output y = add(p,c{N}))"},
    {"BatchNormThatScalesAndShiftsAHalfBias", 1, 1e-3, R"(
      constant rows: float16[16,16] = -32
      constant bias: float16[] = 512
      constant scale: float32[] = 100
      constant shift: float32[] = 30000
      signs = sign(x)
      h: float16[16,16] = abs(signs)
      p = matmul(h,rows,bias{N})
      scaled: float32[16,16] = mul(p,scale{N})
      shifted = add(scaled,shift{N})
      output y: float16[16,16] = copy(shifted))"},
    {"DetourThatScalesItsOwnShift", 1, 1e-3, R"(
      constant rows: float16[16,16] = 64
      constant mean: float32[] = -1023
      constant scale: float32[] = 100
      signs = sign(x)
      h: float16[16,16] = abs(signs)
      p = matmul(h,rows)
      centred: float32[16,16] = add(p,mean{N})
      scaled = mul(centred,scale{N})
      output y: float16[16,16] = copy(scaled))"},
};

class Hazards : public ::testing::TestWithParam<Hazard> {};

TEST_P(Hazards, StayAccurateInFloat16) {
  const auto device = cpu::make_device();
  const scheduler::DeviceTarget cpu_target(*device, {});
  const auto result_of = [&](const Program& program) {
    return testing::observe_serial_runs(program, device)[0];
  };
  const auto is_narrow_product = [](const Instruction& instruction) {
    if (factors_of(instruction).empty()) return false;
    const Expression& prologue = expression_on(instruction, 0);
    return (prologue.empty() ? instruction.inputs[0].dtype : prologue.steps.back().dtype) ==
           DType::Float16;
  };
  const Program program = program_of(GetParam().body);
  for (const Program& narrowed : {testing::optimized(program, in_float16()),
                                  optimize(program, in_float16(), cpu_target, cpu::evaluator())}) {
    EXPECT_LT(relative_error(result_of(narrowed), result_of(program)), GetParam().bound);
    EXPECT_EQ(std::ranges::count_if(narrowed.instructions, is_narrow_product),
              GetParam().narrow_products);
  }
}

INSTANTIATE_TEST_SUITE_P(, Hazards, ::testing::ValuesIn(hazards),
                         ::testing::PrintToStringParamName());

/// A float16 product, then scales and shifts in float32, many of which cancel what came before.
struct Detour {
  explicit Detour(std::uint64_t seed) {
    std::mt19937_64 random(seed);
    const auto power = [&](int low, int high) {
      return std::ldexp(random() % 2 == 0 ? 1 : -1,
                        low + static_cast<int>(random() % (high - low)));
    };
    Builder builder;
    const Value ones =
        elementwise("abs", {elementwise("sign", {builder.input("x", {DType::Float16, {8, 8}})})});
    const double weight = power(-2, 10);
    const Array weights = Array::from_doubles({DType::Float16, {8, 8}}, std::vector(64, weight));
    Value y = matmul(ones, builder.constant(weights));
    value = 8 * weight;
    terms = std::fabs(value);
    for (std::uint64_t steps = 1 + random() % 4; steps > 0; --steps) {
      if (random() % 2 == 0) {
        const double scale = power(-2, 8);
        y = y * builder.scalar(scale, DType::Float32);
        value *= scale;
        terms *= std::fabs(scale);
      } else {
        const double shift = power(-2, 12) - (random() % 2 == 0 ? value : 0);
        y = y + builder.scalar(shift, DType::Float32);
        value += shift;
        terms += std::fabs(shift);
      }
    }
    builder.output("y", cast(y, DType::Float16));
    program = builder.finish();
  }

  Program program;
  double value;  ///< Of each element of the result.
  double terms;  ///< The same, if nothing cancelled.
};

TEST(Detours, OverflowOnlyIfTheirResultDoes) {
  const auto device = cpu::make_device();
  const scheduler::DeviceTarget cpu_target(*device, {});
  int folded = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    const Detour detour(seed);
    if (std::fabs(detour.value) > largest_float16 / 2) continue;
    const Program fused =
        optimize(detour.program, testing::all_fusions(), cpu_target, cpu::evaluator());
    folded += fused.instructions.back().opcode == op::matmul ? 1 : 0;
    const Array result = testing::observe_serial_runs(fused, device)[0].converted(DType::Float64);
    ASSERT_NEAR(result.elements<double>()[0], detour.value, 1e-3 * detour.terms) << "seed " << seed;
  }
  EXPECT_GT(folded, 100);
}

TEST(Detours, LeaveUnscaledABiasThatMightNotFit) {
  const Program program = program_of(R"(
    constant rows: float16[16,16] = random(1)
    constant bias: float16[] = 1000
    constant c: float16[] = 100
    h: float16[16,16] = copy(x)
    p = matmul(h,rows,bias{N})
    output y = mul(p,c{N}))");
  const auto scales = [](const Instruction& instruction) {
    return instruction.opcode == op::mul ||
           (instruction.opcode == op::matmul && !instruction.epilogue.empty());
  };
  EXPECT_EQ(std::ranges::count_if(testing::optimized(program).instructions, scales), 1);
}

TEST(Narrowing, LeavesAProductAnActivationThatReadsExactSums) {
  const Program program = program_of(R"(
    constant zero: float32[] = 0
    p = matmul(x,w)
    is_low = less(p,zero{N})
    a = where(is_low,zero{N},p)
    output y = matmul(a,v))");
  const Program narrowed = testing::optimized(program, in_float16(), testing::Layouts::OfLibraries);
  EXPECT_EQ(std::ranges::count(narrowed.instructions, op::fused, &Instruction::opcode), 0);
  const auto device = cpu::make_device();
  EXPECT_LT(relative_error(testing::observe_serial_runs(narrowed, device)[0],
                           testing::observe_serial_runs(program, device)[0]),
            1e-3);
}

TEST(Narrowing, ReachesAResidualBranchWithATinyScale) {
  const Program narrowed = testing::optimized(program_of(R"(
    constant c: float32[] = 0.000001
    p = matmul(x,w)
    faint = mul(p,c{N})
    output y = add(faint,z))"),
                                              in_float16());
  const auto product = std::ranges::find(narrowed.instructions, op::matmul, &Instruction::opcode);
  EXPECT_EQ(product->inputs[1].dtype, DType::Float16);
}

TEST(Narrowing, LeavesAnImageToThePadThatGivesItFourChannels) {
  const Program program = program_of(R"(
    input image: float32[1,3,8,8]
    constant filters: float32[8,3,3,3] = random(3)
    features = conv(image,filters)
    output y = reduce_max(features,axes=[2,3]))");
  const Program narrowed = testing::optimized(program, in_float16());
  EXPECT_EQ(narrowed.instructions[0].opcode, op::pad);
  const auto device = cpu::make_device();
  EXPECT_LT(relative_error(testing::observe_serial_runs(narrowed, device)[0],
                           testing::observe_serial_runs(program, device)[0]),
            1e-3);
}

TEST(Narrowing, LeavesProductsOfOneInputSiblings) {
  Settings settings = in_float16();
  settings.fusions.erase(Fusion::Wrapping);
  const Program narrowed = testing::optimized(program_of(R"(
    a = matmul(x{shape=[8,16],strides=[16,1]},w)
    b = matmul(x{shape=[8,16],strides=[16,1],offset=128},v)
    output y = mul(a,b))"),
                                              settings);
  EXPECT_EQ(std::ranges::count(narrowed.instructions, op::copy, &Instruction::opcode), 1);
  EXPECT_EQ(std::ranges::count(narrowed.instructions, op::matmul, &Instruction::opcode), 1);
}

}  // namespace
}  // namespace braid::passes
