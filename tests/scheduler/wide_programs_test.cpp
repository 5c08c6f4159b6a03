// Where a test is large, quadratic work would not end within its time limit.

#include "support/wide_programs.h"

#include <braid/cpu/device.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/region.h>
#include <braid/ir/training/step.h>
#include <braid/ir/view.h>
#include <braid/scheduler/execution/plan_runner.h>
#include <braid/scheduler/verifier/verifier.h>

#include <gmock/gmock.h>

#include <bitset>
#include <random>

#include "support/errors.h"
#include "support/gpu_like_target.h"
#include "support/hostile_device.h"
#include "support/make_plan.h"
#include "support/random_program.h"

namespace braid::scheduler {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using testing::WideProgram;

std::size_t edges_of(const Dependencies& dependencies) {
  std::size_t edges = 0;
  for (const auto& sources : dependencies) edges += sources.size();
  return edges;
}

std::size_t depth_of(const Dependencies& dependencies) {
  std::vector<std::size_t> depths(dependencies.size(), 1);
  for (InstructionId id = 0; id < depths.size(); ++id) {
    for (const InstructionId source : dependencies[id])
      depths[id] = std::max(depths[id], depths[source] + 1);
  }
  return std::ranges::max(depths);
}

TEST(WidePrograms, EachPieceOfASplitConcatWaitsForItsOwnProducerAlone) {
  constexpr std::size_t width = 30'000;
  const testing::GpuLikeTarget target(testing::Layouts::Any);
  const LoweredPlan plan = *testing::make_plan(
      passes::write_in_place(WideProgram(width).split_concat(), target), cpu::make_device(), 4);
  ASSERT_EQ(plan.dependencies.size(), 2 * width);
  for (InstructionId id = 0; id < width; ++id) {
    ASSERT_TRUE(plan.dependencies[id].empty());
    ASSERT_EQ(plan.dependencies[width + id], std::vector{id});
  }
}

TEST(WidePrograms, InterleavedColumnsStayIndependent) {
  constexpr std::size_t width = 20'000;
  const LoweredPlan plan =
      *testing::make_plan(WideProgram(width).interleaved_columns(), cpu::make_device(), 4);
  EXPECT_EQ(edges_of(plan.dependencies), 2 * width);
  EXPECT_EQ(depth_of(plan.dependencies), 3);
}

TEST(WidePrograms, EdgesGrowInStepWithReadersOfEverything) {
  for (const auto shape : {&WideProgram::all_read_all, &WideProgram::all_read_all_and_overwritten,
                           &WideProgram::growing_prefix}) {
    constexpr std::size_t width = 4000;
    const LoweredPlan plan =
        *testing::make_plan((WideProgram(width).*shape)(), cpu::make_device(), 4);
    EXPECT_LT(edges_of(plan.dependencies), 32 * plan.dependencies.size());
  }
}

TEST(WidePrograms, ReadersOfEverythingStillRunSideBySide) {
  EXPECT_EQ(depth_of(find_dependencies(WideProgram(2000).all_read_all())), 3);
  // With hundreds, none stands for another.
  EXPECT_EQ(edges_of(find_dependencies(WideProgram(200).all_read_all())), 200 * 200);
}

TEST(WidePrograms, HaveNoRaceOnTheHostileDevice) {
  for (const auto shape :
       {&WideProgram::all_read_all_and_overwritten, &WideProgram::growing_prefix}) {
    const Program program = (WideProgram(400).*shape)();
    const std::vector<Array> inputs = testing::random_inputs(program, 1);
    const auto run_on = [&](const std::shared_ptr<Device>& device, std::size_t streams) {
      return PlanRunner(testing::make_plan(program, device, streams), Submission::InOrder)
          .run(inputs);
    };
    const auto hostile = testing::HostileDevice::create(1);
    EXPECT_TRUE(run_on(hostile, 8) == run_on(cpu::make_device(), 1));
    EXPECT_THAT(hostile->take_reports(), IsEmpty());
  }
}

TEST(WidePrograms, AStencilWaitsOnlyForItsNeighboursHoweverLongItRuns) {
  constexpr std::int64_t blocks = 16;
  Builder builder;
  Value from = builder.mutable_input("a", {DType::Float32, {4, 4 * blocks + 2}});
  Value to = builder.mutable_input("b", from.view().type());
  for (int step = 0; step < 250; ++step, std::swap(from, to)) {
    for (std::int64_t at = 0; at < 4 * blocks; at += 4) {
      builder.call_into("add", {from.slice(1, at, at + 4), from.slice(1, at + 2, at + 6)},
                        {to.slice(1, at + 1, at + 5)});
    }
  }
  const Dependencies dependencies = find_dependencies(builder.finish());
  const InstructionId above = dependencies.size() - 2 - blocks;
  EXPECT_THAT(dependencies[above + blocks], ElementsAre(above - 1, above, above + 1));
}

TEST(WidePrograms, TheSearchForSiblingsPassesOverUnlikeReaders) {
  constexpr std::size_t width = 30'000;
  const Program merged =
      passes::merge_siblings(passes::share_duplicates(WideProgram(width).unlike_readers()));
  EXPECT_EQ(std::ranges::count(merged.instructions, op::reduce_sum, &Instruction::opcode), width);
  // The last three repeat the first, which leaves the rest evenly spaced.
  EXPECT_EQ(std::ranges::count(merged.instructions, op::tanh, &Instruction::opcode), 1);
}

TEST(WidePrograms, SiblingsThatAreUnevenAtTheEndAreNotTriedAgainAndAgain) {
  constexpr std::size_t width = 30'000;
  const Program merged = passes::merge_siblings(WideProgram(width).unlike_readers());
  // Only the last three, which read one column, make a batch.
  EXPECT_EQ(std::ranges::count(merged.instructions, op::tanh, &Instruction::opcode), width - 2);
}

TEST(WidePrograms, ThousandsOfFreeBlocksAreUsedAgain) {
  constexpr std::size_t width = 8000;
  const LoweredPlan plan =
      *testing::make_plan(WideProgram(width).many_free_blocks(), cpu::make_device(), 1);
  // The joined tensor, and the second pieces, which take two units of alignment each.
  const std::size_t live_bytes = width * (48 + 2 * alignment);
  EXPECT_LT(plan.memory.arena_bytes, live_bytes + live_bytes / 100);
}

/// The gradient of a loss that is the sum of `compute(w)`, where w is all zeros.
template <class Compute>
std::vector<double> gradient_of(const Shape& shape, const Compute& compute) {
  Builder builder;
  const Value result = compute(builder.constant(Array({DType::Float32, shape}), "w"));
  builder.output("loss", reduce("reduce_sum", result, all_axes(result.rank())));
  const training::Step step(builder.finish(), {.until = Category::Gradient});
  const Program& program = step.program();
  PlanRunner runner(testing::make_plan(program, cpu::make_device(), 1), Submission::InOrder);
  return runner.run({}).back().to_doubles();
}

TEST(WidePrograms, AreDifferentiatedColumnByColumn) {
  constexpr std::int64_t width = 3000;
  const auto by_columns = [](const Value& w) {
    std::vector<Value> pieces;
    pieces.reserve(width);
    for (std::int64_t i = 0; i < width; ++i) pieces.push_back(tanh(w.select(1, i * 7 % width)));
    return concat(pieces, 0);
  };
  EXPECT_EQ(gradient_of({2, width}, by_columns), std::vector<double>(2 * width, 1));
}

TEST(WidePrograms, AnExpressionOfAnyLengthIsDifferentiated) {
  std::string expression = "neg float32 0";
  for (int step = 1; step < 100'000; ++step) expression += "; neg float32 " + std::to_string(step);
  const auto negated_often = [&](const Value& w) {
    return w.builder().call("fused", {w}, {{"expression", expression}})[0];
  };
  EXPECT_THAT(gradient_of({2}, negated_often), ElementsAre(1, 1));
}

constexpr std::int64_t table_size = 360;

/// Blocks, columns, diagonals and runs, some of them backwards or across the ends of rows.
View random_region(std::mt19937& random, View table) {
  constexpr std::array<std::int64_t, 9> strides = {1, 1, 2, 6, 23, 24, 24, 25, -24};
  table.shape = {1 + std::int64_t(random() % 5), 1 + std::int64_t(random() % 3)};
  table.strides = {strides[random() % strides.size()], 1};
  table.offset = std::int64_t(random() % table_size);
  const bool fits = footprint(table).offset >= 0 && last_offset(table) < table_size;
  return fits && is_injective(table) ? table : random_region(random, table);
}

/// Each instruction reads a region of one mutable table, or writes one.
Program random_accesses(std::mt19937& random, int count) {
  Builder builder;
  const Value table = builder.mutable_input("table", {DType::Float32, {table_size}});
  for (int i = 0; i < count; ++i) {
    const Value region(builder, random_region(random, table.view()));
    if (random() % 2 == 0) {
      relu(region);
    } else {
      builder.assign(region, builder.scalar(1, DType::Float32));
    }
  }
  return builder.finish();
}

/// For each instruction, the earlier ones that share an element of the table with it, one writing.
Dependencies conflicts_by_element(const Program& program) {
  std::vector<std::bitset<table_size>> touched;
  const auto writes = [&](InstructionId id) { return program.instructions[id].opcode == op::copy; };
  Dependencies conflicts(program.instructions.size());
  for (InstructionId id = 0; id < conflicts.size(); ++id) {
    const Instruction& instruction = program.instructions[id];
    touched.emplace_back();
    for_each_run((writes(id) ? instruction.outputs : instruction.inputs)[0],
                 [&](auto first, auto length) {
                   while (length-- > 0) touched[id].set(first + length);
                 });
    for (InstructionId earlier = 0; earlier < id; ++earlier) {
      if ((writes(id) || writes(earlier)) && (touched[id] & touched[earlier]).any())
        conflicts[id].push_back(earlier);
    }
  }
  return conflicts;
}

TEST(WidePrograms, ThePlannerAndTheVerifierAgreeWithAListOfElements) {
  constexpr std::size_t count = 100;
  std::mt19937 random;
  for (int round = 0; round < 20; ++round) {
    const Program program = random_accesses(random, count);
    const Dependencies conflicts = conflicts_by_element(program);
    Dependencies needed(count);
    std::vector<std::bitset<count>> ancestors(count);
    Assignments assignments;
    for (InstructionId id = 0; id < count; ++id) {
      for (const InstructionId source : conflicts[id]) ancestors[id] |= ancestors[source];
      for (const InstructionId source : conflicts[id]) {
        if (!ancestors[id][source]) needed[id].push_back(source);
        ancestors[id].set(source);
      }
      assignments.push_back({id, random() % 8});
    }
    ASSERT_EQ(find_dependencies(program), needed) << "round " << round;

    const Schedule sound = add_events(assignments, needed, 8);
    ASSERT_NO_THROW(verify_order(program, sound));
    for (std::size_t at = 0; at < sound.commands.size(); ++at) {
      if (sound.commands[at].kind != Command::Kind::Wait) continue;
      Schedule broken = sound;
      broken.commands.erase(broken.commands.begin() + at);
      ASSERT_THROW(verify_order(program, broken), VerificationError) << "round " << round;
    }
  }
}

TEST(WidePrograms, TheVerifierFindsOneRaceAmongThousandsOfColumns) {
  const Program program = WideProgram(2000).interleaved_columns();
  Dependencies dependencies = find_dependencies(program);
  dependencies[2001].clear();
  Assignments assignments;
  for (InstructionId id = 0; id < dependencies.size(); ++id)
    assignments.push_back({id, id == 2001 ? 4 : id % 4});
  EXPECT_THAT([&] { verify_order(program, add_events(assignments, dependencies, 5)); },
              testing::fails_with<VerificationError>("instruction 2000 (tanh) writes",
                                                     "instruction 2001 (relu) reads"));
}

}  // namespace
}  // namespace braid::scheduler
