// What a step trains, and what its loss counts.

#include <braid/engine/trainer.h>
#include <braid/ir/functions.h>
#include <braid/ir/training/losses.h>

#include <gmock/gmock.h>

#include <cmath>

#include "support/errors.h"

namespace braid::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;
using training::Step;

constexpr DType f32 = DType::Float32;
const Options on_cpu{.device = "cpu"};

Array numbers(const Shape& shape, const std::vector<double>& values) {
  return Array::from_doubles({f32, shape}, values);
}

Value detach(const Value& x, const Attributes& attributes = {}) {
  return x.builder().call("detach", {x}, attributes)[0];
}

/// The sum of `formula(a, b)`, for a = [2, 3] and b = [5, 7].
Program loss_of(const std::function<Value(const Value&, const Value&)>& formula) {
  Builder builder;
  const Value a = builder.constant(numbers({2}, {2, 3}), "a");
  const Value b = builder.constant(numbers({2}, {5, 7}), "b");
  builder.output("loss", reduce("reduce_sum", formula(a, b), {0}));
  return builder.finish();
}

std::vector<Array> loss_and_gradients(const Program& forward, const NamedArrays& inputs = {}) {
  return Instance(compile(Step(forward, {.until = Category::Gradient}).program(), on_cpu))
      .run(inputs);
}

/// The output is `last` of logits that are themselves the parameter.
Program classifier(const std::function<Value(const Value&)>& last) {
  Builder builder;
  builder.output("y", last(builder.constant(Array::random({f32, {3, 3}}, 1), "logits") * 2));
  return with_loss(builder.finish(), Loss::CrossEntropy);
}

NamedArrays targets(const std::vector<std::int64_t>& classes) {
  return {{"targets", Array::from_integers({DType::Int64, {3}}, classes)}};
}

TEST(Parameters, NoPassLosesADetach) {
  const std::vector<Array> outputs = loss_and_gradients(loss_of([](const Value& a, const Value& b) {
    const Value product = a * b;
    return product * detach(a * b) + relu(detach(product)) + a;
  }));
  EXPECT_THAT(outputs[0].to_doubles(), ElementsAre(100 + 441 + 31 + 5));
  EXPECT_THAT(outputs[1].to_doubles(), ElementsAre(51, 148));
  EXPECT_THAT(outputs[2].to_doubles(), ElementsAre(20, 63));
}

TEST(Parameters, OneThatNoGradientReachesDoesNotDecay) {
  const auto detached = [](const Value& a, const Value& b) { return a * detach(b); };
  const auto compared = [](const Value& a, const Value& b) {
    return a * cast(elementwise("less", {a, b}), f32);
  };
  for (const Program& forward : {loss_of(detached), loss_of(compared)}) {
    const training::Census census = Step(forward, {.weight_decay = 0.5}).census();
    EXPECT_THAT(census.trained, ElementsAre("a"));
    EXPECT_THAT(census.untrained, ElementsAre("b"));
  }
}

TEST(Parameters, ADoubtRefusesOnlyAGradientThatMeetsIt) {
  const Program forward = loss_of([](const Value& a, const Value& b) {
    return a * detach(b, {{"doubt", "who knows"}});
  });
  EXPECT_THAT([&] { Step(forward, {}); }, fails_with<UnsupportedError>("who knows"));
  EXPECT_THAT(Step(forward, {.frozen = {"b"}}).parameter_names(), ElementsAre("a"));
}

TEST(Parameters, ThoseOfAnotherOutputMayBeGivenAndAreKept) {
  Builder builder;
  const Value x = builder.input("x", {f32, {2}});
  builder.output("y", x * builder.constant(numbers({2}, {1, 1}), "a"));
  builder.output("z", x * builder.constant(numbers({2}, {1, 1}), "b"));
  const training::Snapshot given = {{"parameters/a", numbers({2}, {2, 3})},
                                    {"parameters/b", numbers({2}, {5, 7})}};
  Trainer trainer(with_loss(builder.finish(), Loss::SquaredError), {}, on_cpu, given);
  EXPECT_THAT(trainer.snapshot().at("parameters/b").to_doubles(), ElementsAre(5, 7));
}

TEST(CrossEntropy, LeavesOutTargetsOfMinus100) {
  const Program forward = classifier([](const Value& x) { return x; });
  const std::vector<double> full = loss_and_gradients(forward, targets({0, 1, 2}))[1].to_doubles();
  std::vector<double> expected(9, 0);
  for (const int i : {0, 1, 2, 6, 7, 8}) expected[i] = full[i] * 3 / 2;
  EXPECT_THAT(loss_and_gradients(forward, targets({0, -100, 2}))[1].to_doubles(),
              Pointwise(DoubleNear(1e-6), expected));
  for (const Array& output : loss_and_gradients(forward, targets({-100, -100, -100})))
    EXPECT_THAT(output.to_doubles(), ::testing::Each(0));
}

TEST(CrossEntropy, AppliesALastSoftmaxOnce) {
  const auto turned = [](const Value& x) { return x.transpose(0, 1); };
  const std::vector<Array> expected = loss_and_gradients(classifier(turned), targets({0, 2, 2}));
  const std::vector<std::function<Value(const Value&)>> endings = {
      [&](const Value& x) { return softmax(turned(x)); },
      [&](const Value& x) { return turned(softmax(x, 0)); },
      [&](const Value& x) { return cast(softmax(turned(x)), DType::Float64); },
      [&](const Value& x) { return elementwise("log", {softmax(turned(x))}); }};
  for (const auto& last : endings) {
    const std::vector<Array> outputs = loss_and_gradients(classifier(last), targets({0, 2, 2}));
    for (const int i : {0, 1}) EXPECT_LT(relative_error(outputs[i], expected[i]), 1e-6);
  }
  EXPECT_THAT([] { classifier([](const Value& x) { return softmax(x, 0); }); },
              fails_with("softmax", "another axis"));
}

}  // namespace
}  // namespace braid::testing
