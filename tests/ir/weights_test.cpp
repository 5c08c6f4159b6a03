#include <braid/ir/builder.h>
#include <braid/ir/error.h>
#include <braid/ir/key.h>
#include <braid/ir/operator.h>
#include <braid/ir/weights.h>

#include <gtest/gtest.h>

#include <atomic>
#include <set>
#include <thread>

namespace braid {
namespace {

const TensorType vector_type{DType::Float32, {100}};

class Weights : public ::testing::Test {
 protected:
  /// The first source plus the first element of each other.
  Array sum(std::vector<Array> sources, const std::string& recipe = "sum") {
    return derive(recipe, std::move(sources), vector_type, [this](std::span<const Array> values) {
      ++sums;
      Array result = values[0].converted(DType::Float32);
      for (const Array& other : values.subspan(1)) {
        for (float& element : result.elements<float>()) element += other.elements<float>()[0];
      }
      return result;
    });
  }

  static Array number(double value) { return Array::from_doubles({DType::Float32, {}}, {value}); }
  static Array original() { return Array::random(vector_type, 1); }

  std::atomic<int> reads = 0;
  std::atomic<int> sums = 0;
  StoredWeight stored{original(), [this] {
                        ++reads;
                        return original();
                      }};
};

TEST_F(Weights, FindALivingResultWithoutItsSourcesOrTheStepsBetween) {
  const auto both_steps = [&] { return sum({sum({stored.value(), number(1)}), number(2)}); };
  const Array first = both_steps();
  const Array second = both_steps();
  EXPECT_EQ(second.bytes().data(), first.bytes().data());
  EXPECT_EQ(sums, 2);
  EXPECT_EQ(reads, 0);
}

TEST_F(Weights, KeepNoElementsAndMakeThemAgainWhenTheyAreRead) {
  const Array expected = sum({original(), number(1)});
  static_cast<void>(sum({stored.value(), number(1)}));
  const Array again = sum({stored.value(), number(1)});
  EXPECT_EQ(sums, 2);
  EXPECT_EQ(again, expected);
  EXPECT_EQ(sums, 3);
  EXPECT_EQ(reads, 1);
}

TEST_F(Weights, TellRecipesAndSourcesApart) {
  const Array weight = stored.value();
  const Array twin = as_weight(original());
  const std::vector results = {sum({weight, number(0)}),  sum({weight, number(-0.0)}),
                               sum({twin, number(0)}),    sum({weight, number(0)}, "other"),
                               sum({weight, twin}),       sum({twin, weight}),
                               sum({weight, original()}), sum({weight})};
  std::set<std::uint64_t> ids;
  for (const Array& result : results) ids.insert(weight_id(result).value());
  EXPECT_EQ(ids.size(), results.size());
}

TEST_F(Weights, RememberNothingOfPlainArraysWhichMayChange) {
  const Array plain = original();
  const Array before = sum({plain});
  plain.elements<float>()[0] = 7;
  EXPECT_EQ(sum({plain}).elements<float>()[0], 7);
  EXPECT_FALSE(weight_id(before));
}

TEST_F(Weights, FailAtOnceEachTimeThatADerivationFails) {
  const Array weight = stored.value();
  const auto refuse = [](std::span<const Array>) -> Array { throw InputError("no"); };
  EXPECT_THROW(static_cast<void>(derive("bad", {weight}, vector_type, refuse)), InputError);
  EXPECT_THROW(static_cast<void>(derive("bad", {weight}, vector_type, refuse)), InputError);
}

TEST_F(Weights, AreDerivedOnceByThreadsThatAskTogether) {
  std::vector<Array> results(8);
  std::vector<std::jthread> threads;
  threads.reserve(results.size());
  for (Array& result : results) threads.emplace_back([&] { result = sum({stored.value()}); });
  threads.clear();
  for (const Array& result : results) EXPECT_EQ(result.bytes().data(), results[0].bytes().data());
  EXPECT_EQ(sums, 1);
}

TEST_F(Weights, BearAVeryLongChain) {
  const Array start = as_weight(Array(vector_type));
  for (int round = 0; round < 2; ++round) {
    Array value = start;
    for (int step = 0; step < 20'000; ++step) value = sum({value, number(1)});
    EXPECT_EQ(value.elements<float>()[99], 20'000);
  }
}

TEST(Key, TellsInstructionsApartByAllButTheirNamesAndTensors) {
  const View x{0, DType::Float32, {2, 3}, {3, 1}};
  const View y{1, DType::Float32, {2, 3}, {3, 1}};
  const Instruction first{op::add, {x, y}, {{2, DType::Float32, {2, 3}, {3, 1}}}};
  const auto key_after = [&](const std::function<void(Instruction&)>& change) {
    Instruction changed = first;
    change(changed);
    Key key;
    key.add(changed);
    return key.take();
  };
  const std::vector<std::string> keys = {
      key_after([](Instruction&) {}),
      key_after([](Instruction& i) { i.opcode = op::mul; }),
      key_after([](Instruction& i) { i.inputs[1].tensor = 0; }),
      key_after([](Instruction& i) { i.outputs[0].tensor = 1; }),
      key_after([](Instruction& i) { i.inputs[1].offset = 256; }),
      key_after([](Instruction& i) { i.inputs[1].strides[0] = 0; }),
      key_after([](Instruction& i) { i.outputs[0].dtype = DType::Float16; }),
      key_after([](Instruction& i) { i.attributes["a"] = 0.0; }),
      key_after([](Instruction& i) { i.attributes["a"] = std::int64_t{0}; }),
      key_after([](Instruction& i) { i.epilogue.literals = {1}; }),
      key_after([](Instruction& i) { i.prologues[0].literals = {1}; })};
  EXPECT_EQ(std::set(keys.begin(), keys.end()).size(), keys.size());
  EXPECT_EQ(keys[0], key_after([](Instruction& i) {
              i.name = "other";
              i.inputs[0].tensor = 9;
            }));
}

}  // namespace
}  // namespace braid
