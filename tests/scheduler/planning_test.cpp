#include <braid/cpu/device.h>
#include <braid/ir/functions.h>
#include <braid/ir/layers.h>
#include <braid/ir/operator.h>
#include <braid/ir/region.h>
#include <braid/scheduler/planning/lowered_plan.h>

#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "support/hostile_device.h"
#include "support/make_plan.h"
#include "support/random_program.h"

namespace braid::scheduler {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Large enough that a branch is worth a stream.
const TensorType matrix{DType::Float32, {512, 512}};

LoweredPlan plan_of(Builder& builder, std::size_t streams) {
  return *testing::make_plan(builder.finish(), cpu::make_device(), streams);
}

TEST(Dependencies, AWriteWaitsForEveryReaderSinceTheLastWrite) {
  Builder builder;
  const Value x = builder.input("x", matrix);
  const Value buffer = builder.mutable_buffer(matrix);
  builder.assign(buffer, x);
  for (int reader = 0; reader < 3; ++reader) relu(buffer);
  builder.assign(buffer, x);
  builder.assign(buffer, x);
  EXPECT_EQ(find_dependencies(builder.finish()), (Dependencies{{}, {0}, {0}, {0}, {1, 2, 3}, {4}}));
}

TEST(KernelOptions, SayWhatRunsBesideAndHowLateAKernelMayBe) {
  Builder builder;
  const Value x = builder.input("x", matrix);
  const Value short_way = tanh(x);
  const Value long_way = tanh(sigmoid(relu(x)));
  builder.output("y", short_way + long_way);
  std::vector<std::pair<std::size_t, std::size_t>> found;
  for (const KernelOptions& options : options_for_each(plan_of(builder, 1), {}))
    found.emplace_back(options.concurrent_kernels, options.slack);
  EXPECT_EQ(found, (decltype(found){{1, 2}, {1, 0}, {0, 0}, {0, 0}, {0, 0}}));
}

TEST(Dependencies, InterleavedPartsOfOneTensorAreIndependent) {
  Builder builder;
  const Value x = builder.input("x", {DType::Float32, {8, 4}});
  const Value joined = builder.mutable_buffer({DType::Float32, {8, 8}});
  builder.assign(joined.slice(1, 0, 4), x);
  builder.assign(joined.slice(1, 4, 8), x);
  relu(joined.slice(1, 4, 6));
  relu(joined.select(0, 0));
  EXPECT_EQ(find_dependencies(builder.finish()), (Dependencies{{}, {}, {1}, {0, 1}}));
}

bool must_be_ordered(const Program& program, InstructionId first, InstructionId second) {
  const auto any_overlap = [](const std::vector<View>& some, const std::vector<View>& others) {
    return std::ranges::any_of(some, [&](const View& a) {
      return std::ranges::any_of(others, [&](const View& b) { return overlaps(a, b); });
    });
  };
  const Instruction& a = program.instructions[first];
  const Instruction& b = program.instructions[second];
  return any_overlap(a.outputs, b.inputs) || any_overlap(a.outputs, b.outputs) ||
         any_overlap(a.inputs, b.outputs) || std::ranges::count(b.after, first) > 0;
}

TEST(Dependencies, AreTheTransitiveReductionOfAllConflicts) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const Program program = testing::random_program(seed);
    Dependencies expected(program.instructions.size());
    std::vector<std::set<InstructionId>> ancestors(expected.size());
    for (InstructionId id = 0; id < expected.size(); ++id) {
      for (InstructionId earlier = id; earlier-- > 0;) {
        if (ancestors[id].contains(earlier) || !must_be_ordered(program, earlier, id)) continue;
        expected[id].insert(expected[id].begin(), earlier);
        ancestors[id].insert(ancestors[earlier].begin(), ancestors[earlier].end());
      }
      ancestors[id].insert(expected[id].begin(), expected[id].end());
    }
    ASSERT_EQ(find_dependencies(program), expected) << "seed " << seed;
  }
}

TEST(Streams, APlainChainIsOneStreamAndNoEvent) {
  Builder builder;
  const Value x = builder.input("x", matrix);
  const Value first = relu(x);
  builder.output("y", tanh(matmul(first, x)) + first);
  const LoweredPlan plan = plan_of(builder, 8);
  EXPECT_EQ(plan.logical_streams.size(), 1);
  EXPECT_EQ(plan.schedule.streams, 1);
  EXPECT_EQ(plan.schedule.events, 0);
}

TEST(Streams, EachHeadHasItsOwnAndTheConcatenationWaitsForAllTwelve) {
  Builder builder;
  builder.output("y", nn::MultiHeadAttention(48, 12, nn::Mask::Causal)(
                          builder.input("x", {DType::Float32, {1, 8, 48}})));
  const LoweredPlan plan = plan_of(builder, 4);
  const auto head_of = [&](InstructionId id) {
    const std::string& name = plan.program.instructions[id].name;
    const std::size_t at = name.find("head");
    return at == std::string::npos ? -1 : std::stoi(name.substr(at + 4));
  };

  std::vector<int> awaited_heads;
  for (const LogicalStream& stream : plan.logical_streams) {
    for (const InstructionId id : stream.instructions) {
      EXPECT_EQ(head_of(id), head_of(stream.instructions[0]));
    }
    if (plan.program.instructions[stream.instructions[0]].opcode != op::concat) continue;
    for (const std::size_t other : stream.waits_for) {
      awaited_heads.push_back(head_of(plan.logical_streams[other].instructions[0]));
    }
  }
  EXPECT_THAT(awaited_heads, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
  EXPECT_EQ(plan.schedule.streams, 4);
}

TEST(Streams, AnEmptyProgramHasAnEmptySchedule) {
  Builder builder;
  EXPECT_THAT(plan_of(builder, 4).schedule.commands, IsEmpty());
}

TEST(Memory, AChainTakesTurnsInTwoBlocks) {
  Builder builder;
  Value value = builder.input("x", matrix);
  for (int link = 0; link < 20; ++link) value = tanh(value);
  builder.output("y", value);
  EXPECT_EQ(plan_of(builder, 4).memory.arena_bytes, 2 * matrix.bytes());
}

TEST(Memory, AGrowingChainNeedsOnlyItsLargestNeighbours) {
  Builder builder;
  Value value = tanh(builder.input("x", matrix));
  for (int link = 0; link < 3; ++link) value = concat({value, value}, 0);
  builder.output("y", tanh(value));
  EXPECT_EQ(plan_of(builder, 1).memory.arena_bytes, (4 + 8) * matrix.bytes());
}

TEST(Memory, BranchesShareBytesOnOneStreamButNotSideBySide) {
  const auto arena_with = [](std::size_t streams) {
    Builder builder;
    const Value x = builder.input("x", matrix);
    for (const char* name : {"a", "b", "c"}) builder.output(name, tanh(relu(x)));
    return plan_of(builder, streams).memory.arena_bytes;
  };
  EXPECT_EQ(arena_with(1), matrix.bytes());
  EXPECT_EQ(arena_with(3), 3 * matrix.bytes());
}

}  // namespace
}  // namespace braid::scheduler
