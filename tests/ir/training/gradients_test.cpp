// Every gradient rule against central differences, in float64.

#include <braid/engine/instance.h>
#include <braid/ir/functions.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/training/differentiate.h>
#include <braid/ir/training/step.h>
#include <braid/ir/view.h>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <set>

#include "ir/training/gradient_examples.h"
#include "support/errors.h"
#include "support/gpu.h"
#include "support/gpu_like_target.h"
#include "support/opcodes.h"
#include "support/random_program.h"
#include "support/rounding.h"

namespace braid::testing {
namespace {

/// The loss weighs each element of the example's result differently.
Program program_of(const Example& example) {
  Writer p;
  const Value y = example.write(p);
  p.builder.output("loss", reduce("reduce_sum", y * p.fixed(y.shape()), all_axes(y.rank())));
  return p.builder.finish();
}

/// By the name of the step's output.
NamedArrays central_differences(Program program) {
  NamedArrays inputs;
  for (TensorId id = 0; id < program.tensors.size(); ++id) {
    Tensor& tensor = program.tensors[id];
    if (tensor.role != Role::Constant || tensor.name.empty() || tensor.value.size() == 0) continue;
    inputs[tensor.name] = std::exchange(tensor.value, {}).converted(f64);
    tensor.role = Role::Input;
    program.inputs.push_back(id);
  }
  Instance instance(compile(program, {.device = "cpu", .mode = Mode::Serial, .fuse = false}));
  NamedArrays slopes;
  for (const auto& [name, values] : inputs) {
    std::vector<double> slope;
    for (double& value : values.elements<double>()) {
      constexpr double distance = 1e-6;
      const double centre = value;
      const auto loss_at = [&](double place) {
        value = place;
        return instance.run(inputs)[0].to_doubles()[0];
      };
      slope.push_back((loss_at(centre + distance) - loss_at(centre - distance)) / (2 * distance));
      value = centre;
    }
    slopes["gradients/" + name] = Array::from_doubles(values.type(), slope);
  }
  return slopes;
}

void check(const Program& forward, const std::string& device) {
  const NamedArrays expected = central_differences(forward);
  const Program step = training::Step(forward, {.until = Category::Gradient}).program();
  ASSERT_EQ(step.outputs.size(), 1 + expected.size());
  std::vector<Plan> plans = {compile(step, {.device = device})};
  if (device == "cpu") {
    const Options as_it_is = {.device = device, .fuse = false};
    plans.push_back(compile(step, as_it_is));
    plans.push_back(compile(optimized(step, all_fusions(), Layouts::OfLibraries), as_it_is));
  }
  for (const Plan& plan : plans) {
    const std::vector<Array> outputs = Instance(plan).run({});
    for (std::size_t i = 1; i < outputs.size(); ++i) {
      const std::string& name = step.tensors[step.outputs[i]].name;
      const Array& slopes = expected.at(name);
      ASSERT_EQ(outputs[i].type(), slopes.type()) << name;
      EXPECT_THAT(outputs[i].to_doubles(),
                  ::testing::Pointwise(::testing::DoubleNear(1e-6), slopes.to_doubles()))
          << name;
    }
  }
}

class Gradients : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(Gradients, MatchCentralDifferences) {
  const auto& [device, family] = GetParam();
  if (device == "cuda") {
    BRAID_NEEDS_GPU();
  }
  int index = 0;
  for (const Example& example : families.at(family)()) {
    SCOPED_TRACE(fmt::format("example {}, {}", index++, example.name));
    EXPECT_NO_THROW(check(program_of(example), device));
  }
}

INSTANTIATE_TEST_SUITE_P(
    , Gradients,
    ::testing::Combine(::testing::Values("cpu", "cuda"),
                       ::testing::Values("Elementwise", "Views", "Products", "Rows", "Windows")),
    [](const auto& info) { return std::get<0>(info.param) + "_" + std::get<1>(info.param); });

/// The inputs and weights of a random program become parameters, and its outputs one loss.
Program random_loss(std::uint64_t seed) {
  Program program =
      in_float64(random_program(seed, {.steps = 12, .mutates = false, .has_layers = true}));
  for (const TensorId id : std::exchange(program.inputs, {})) {
    program.tensors[id].role = Role::Constant;
    program.tensors[id].value = Array::random(program.tensors[id].type, seed + id);
  }
  for (TensorId id = 0; id < program.tensors.size(); ++id) {
    Tensor& tensor = program.tensors[id];
    const bool is_parameter = tensor.role == Role::Constant && !tensor.type.shape.empty();
    if (is_parameter) tensor.name = fmt::format("p{}", id);
    if (tensor.role == Role::Output) tensor.role = Role::Temporary;
  }
  const std::vector<TensorId> results = std::exchange(program.outputs, {});
  Builder builder(std::move(program));
  Value loss = builder.scalar(0, f64);
  for (const TensorId id : results) {
    const Value y = builder.whole(id);
    const Value weights = builder.constant(Array::random(y.view().type(), id));
    loss = loss + reduce("reduce_sum", y * weights, all_axes(y.rank()));
  }
  builder.output("loss", loss);
  return passes::remove_unused(builder.finish());
}

TEST(GradientRules, HoldTogetherInRandomPrograms) {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    check(random_loss(seed), "cpu");
  }
}

TEST(GradientRules, CoverEveryOpcodeOrSayWhyNot) {
  const std::set<std::string_view> without = {
      // Their results are not floating.
      "nonzero", "non_max_suppression", "sample", "arg_max", "arg_min", "arg_max_pool", "equal",
      "less", "less_equal", "is_nan", "logical_not", "bitwise_and", "bitwise_or", "bitwise_xor",
      "shift_left", "shift_right",
      // A step spells it out before it differentiates.
      "dropout",
      // It stops a gradient.
      "detach",
      // They are refused.
      "integer_matmul", "integer_conv", "block_matmul", "branch", "loop", "host_task",
      "device_task", "update", "cached_attention", "normed_matmul", "roi_align"};
  std::set<std::string_view> tested;
  for (const auto& [family, examples] : families) {
    for (const Example& example : examples()) {
      Writer p;
      example.write(p);
      for (const Instruction& instruction : p.builder.program().instructions)
        tested.insert(to_string(instruction.opcode));
    }
  }
  for (const Opcode each : all_opcodes) {
    const std::string_view opcode = to_string(each);
    EXPECT_NE(definition_of(each).gradient == Gradient::Rule, without.contains(opcode)) << opcode;
    EXPECT_TRUE(tested.contains(opcode) || without.contains(opcode)) << opcode << " has no example";
  }
}

TEST(GradientRules, ShareTheGradientAmongEqualExtremes) {
  Writer p;
  const Value x = p.given(Array::from_doubles({f64, {4}}, {2, 1, 2, 0}));
  const Value kinks =
      elementwise("maximum", {x.select(0, 1), p.builder.scalar(1, f64)}) + relu(x.select(0, 3));
  p.builder.output("loss", reduce("reduce_max", x, {0}) + kinks);
  const training::Step step(p.builder.finish(), {.until = Category::Gradient});
  EXPECT_THAT(Instance(compile(step.program(), {.device = "cpu"})).run({})[1].to_doubles(),
              ::testing::ElementsAre(0.5, 0.5, 0.5, 0));
}

TEST(GradientRules, NameAnOperatorThatHasNone) {
  const auto train = [](const std::function<Value(Writer&)>& write) {
    return [=] { training::Step(program_of({"", write}), {}); };
  };
  EXPECT_THAT(train([](Writer& p) {
                const Builder::Scope scope(p.builder, "mystery");
                return p.builder.host_task({p({3})}, {{f64, {3}}}, [](auto, auto) {})[0];
              }),
              fails_with<UnsupportedError>("host_task 'mystery'", "no gradient"));
  EXPECT_THAT(
      train([](Writer& p) {
        return p.call("scatter", {p({4}), p({2}), p.indices({2}, 4)}, {{"reduction", "mul"}});
      }),
      fails_with<UnsupportedError>("scatter", "no gradient", "'mul'"));
  EXPECT_THAT(train([](Writer& p) {
                const Value factor = p.builder.state("factor", Array::random({f64, {3}}, 1));
                Value product = p({3}) * factor;
                p.builder.assign(factor, p.fixed({3}));
                return product;
              }),
              fails_with<UnsupportedError>("mul", "'factor'", "overwritten"));
}

TEST(GradientRules, PassThroughACopyOfStateThatIsThenOverwritten) {
  Writer p;
  const Array first = Array::random({f64, {3}}, 1);
  const Value factor = p.builder.state("factor", first);
  p.builder.output("loss", reduce("reduce_sum", p({3}) * p.call("copy", {factor}), {0}));
  p.builder.assign(factor, p.fixed({3}));
  const training::Step step(p.builder.finish(), {.until = Category::Gradient});
  EXPECT_EQ(Instance(compile(step.program(), {.device = "cpu"})).run({}).at(1), first);
}

}  // namespace
}  // namespace braid::testing
