#include <braid/cpu/device.h>
#include <braid/ir/operator.h>
#include <braid/scheduler/planning/lowered_plan.h>
#include <braid/scheduler/planning/policies/policies.h>
#include <braid/scheduler/verifier/verifier.h>

#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <bitset>
#include <random>
#include <set>

#include "support/differential.h"
#include "support/errors.h"
#include "support/hostile_device.h"
#include "support/random_program.h"

namespace braid::scheduler {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;
using Kind = Command::Kind;

/// A graph with costs, on a GPU whose only overhead is that of a wait.
struct Graph {
  Dependencies dependencies;
  std::vector<Cost> costs;
  DeviceInfo device{.default_threads = 8, .overheads = {.wait_us = 0.5}};

  [[nodiscard]] Prediction play(const Assignments& assignments, Issuer issuer = {}) const {
    return simulate(add_events(assignments, dependencies, 128), costs, device, issuer);
  }

  [[nodiscard]] Assignments assign(const std::string& policy, std::size_t streams) const {
    Program program;
    program.instructions.assign(costs.size(), {.opcode = op::relu});
    Workload workload{
        program, {}, streams, device.overheads.wait_us, [&](const Assignments& assignments) {
          return play(assignments).total_us;
        }};
    for (std::size_t id = 0; id < costs.size(); ++id)
      workload.tasks.push_back({dependencies[id], costs[id].us, costs[id].share});
    return built_in_policies().at(policy)(workload);
  }
};

std::vector<std::size_t> streams_of(const Assignments& assignments) {
  std::vector<std::size_t> streams(assignments.size());
  for (const auto& [id, stream] : assignments) streams[id] = stream;
  return streams;
}

Graph layered(std::uint32_t seed, std::size_t layers, std::size_t width) {
  std::mt19937 random(seed);
  Graph graph;
  for (std::size_t id = 0; id < layers * width; ++id) {
    auto& sources = graph.dependencies.emplace_back();
    for (std::size_t place = 0; id >= width && place < width; ++place) {
      if (random() % width < 2) sources.push_back((id / width - 1) * width + place);
    }
    graph.costs.push_back({static_cast<double>(1 + random() % 20)});
  }
  return graph;
}

// A fork, three short branches and a long one, and a join.
const Graph fork_and_join{{{}, {0}, {0}, {0}, {0}, {1, 2, 3, 4}}, {{1}, {2}, {2}, {2}, {10}, {1}}};

TEST(DefaultPolicy, TheCriticalPathGoesFirstAndStaysOnOneStream) {
  const Assignments assignments = fork_and_join.assign("default", 2);
  EXPECT_THAT(streams_of(assignments), ElementsAre(0, 1, 1, 1, 0, 0));
  EXPECT_EQ(assignments[1].instruction, 4);
  EXPECT_EQ(add_events(assignments, fork_and_join.dependencies, 2).events, 2);
}

TEST(DefaultPolicy, UsesAStreamAgainOnceItsWorkIsBehind) {
  const Graph diamonds{{{}, {0}, {0}, {1, 2}, {3}, {3}, {4, 5}}, std::vector<Cost>(7, {5})};
  EXPECT_EQ(std::ranges::max(streams_of(diamonds.assign("default", 16))), 1);
}

TEST(DefaultPolicy, IssuesTheSourceThatEndsLastBeforeTheOthers) {
  // 1 is further from the end than 3, but 4 has to wait longer for 3.
  const Graph graph{{{}, {}, {0}, {0}, {1, 3}}, {{6}, {4}, {1}, {2}, {5}}};
  std::vector<InstructionId> order;
  for (const Assignment& assignment : graph.assign("default", 8))
    order.push_back(assignment.instruction);
  EXPECT_THAT(order, ElementsAre(0, 3, 1, 4, 2));
}

TEST(DefaultPolicy, BeatsTheOthersInTheSimulatorWhenStreamsAreFew) {
  for (std::uint32_t seed = 0; seed < 10; ++seed) {
    const Graph graph = layered(seed, 12, 8);
    const double own_us = graph.play(graph.assign("default", 4)).total_us;
    for (const char* other : {"serial", "round_robin", "greedy", "matching"})
      EXPECT_LT(own_us, graph.play(graph.assign(other, 4)).total_us) << other << " " << seed;
  }
}

TEST(Policies, RoundRobinDealsOutEachDepth) {
  EXPECT_THAT(streams_of(fork_and_join.assign("round_robin", 3)), ElementsAre(0, 0, 1, 2, 0, 0));
}

TEST(Policies, GreedyLetsTheFirstReaderKeepTheStreamAndMatchingKnowsBetter) {
  // 2 could follow either source, but 3 can follow only the first.
  const Graph graph{{{}, {}, {0, 1}, {0}}, std::vector<Cost>(4, {1})};
  EXPECT_THAT(streams_of(graph.assign("greedy", 8)), ElementsAre(0, 1, 0, 2));
  EXPECT_THAT(streams_of(graph.assign("matching", 8)), ElementsAre(0, 1, 1, 0));
}

TEST(Policies, MatchingFindsAsFewChainsAsAnExhaustiveSearch) {
  for (std::uint32_t seed = 0; seed < 100; ++seed) {
    const Graph graph = layered(seed, 3, 5);
    std::set<unsigned> taken = {0};  // Each set of sources that readers can be matched to.
    for (const auto& sources : graph.dependencies) {
      for (const unsigned earlier : std::set(taken)) {
        for (const InstructionId source : sources) taken.insert(earlier | 1U << source);
      }
    }
    int most = 0;
    for (const unsigned sources : taken) most = std::max(most, std::popcount(sources));
    EXPECT_EQ(std::ranges::max(streams_of(graph.assign("matching", 128))) + 1, 15 - most) << seed;
  }
}

TEST(Policies, AllGiveTheSerialBitsWithNoWaitToSpare) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const Program program = testing::random_program(seed);
    const auto device = testing::HostileDevice::create(seed);
    const std::vector<Array> expected = testing::observe_serial_runs(program, cpu::make_device());
    for (const auto& [name, policy] : built_in_policies()) {
      LoweredPlan plan = lower(program, device);
      schedule(plan, {2 + seed % 7, policy});
      PlanRunner runner(verify(plan), Submission::Units, 2);
      EXPECT_TRUE(testing::observe_runs(runner, program) == expected) << name << " " << seed;
      EXPECT_THAT(device->take_reports(), ::testing::IsEmpty()) << name << " " << seed;
      for (std::size_t at = 0; at < plan.schedule.commands.size(); ++at) {
        if (plan.schedule.commands[at].kind != Kind::Wait) continue;
        Schedule less = plan.schedule;
        less.commands.erase(less.commands.begin() + static_cast<std::ptrdiff_t>(at));
        EXPECT_THROW(verify_order(program, less), VerificationError) << name << " " << seed;
      }
    }
  }
}

/// For each instruction, those that come before it in a graph captured from `schedule`.
std::vector<std::bitset<64>> captured_ancestors(const Schedule& schedule,
                                                const std::vector<bool>& fresh_starts) {
  std::vector<std::bitset<64>> ancestors(64);
  std::vector<std::bitset<64>> streams(schedule.streams);
  std::vector<std::bitset<64>> events(schedule.events);
  for (std::size_t at = 0; at < schedule.commands.size(); ++at) {
    const auto& [kind, stream, subject] = schedule.commands[at];
    if (fresh_starts[at]) streams[stream].reset();
    if (kind == Kind::Record) events[subject] = streams[stream];
    if (kind == Kind::Wait) streams[stream] |= events[subject];
    if (kind == Kind::Launch) ancestors[subject] = streams[stream].set(subject);
  }
  ancestors.push_back(streams[0]);
  return ancestors;
}

TEST(FreshStarts, LoseNoOrder) {
  std::ptrdiff_t found = 0;
  for (std::uint32_t seed = 0; seed < 100; ++seed) {
    const Graph graph = layered(seed, 12, 2 + seed % 4);
    for (const auto& [name, policy] : built_in_policies()) {
      const Schedule schedule = add_events(graph.assign(name, 2 + seed % 5), graph.dependencies, 8);
      const std::vector<bool> fresh_starts = find_fresh_starts(schedule);
      EXPECT_EQ(captured_ancestors(schedule, fresh_starts),
                captured_ancestors(schedule, std::vector<bool>(fresh_starts.size(), false)))
          << name << " " << seed;
      found += std::count(fresh_starts.begin(), fresh_starts.end(), true);
    }
  }
  EXPECT_GT(found, 100);
}

TEST(Policies, AMalformedAnswerIsRefusedWithItsFault) {
  const auto complete = [](const Assignments& assignments) {
    return [=] { return add_events(assignments, {{}, {0}}, 2); };
  };
  EXPECT_THAT(complete({{0, 0}}), fails_with("leaves instruction 1 out"));
  EXPECT_THAT(complete({{0, 0}, {0, 1}}), fails_with("instruction 0 twice"));
  EXPECT_THAT(complete({{1, 0}, {0, 0}}), fails_with("instruction 1 before 0"));
  EXPECT_THAT(complete({{0, 0}, {1, 2}}), fails_with("stream 2", "limit is 2"));
  EXPECT_THAT(complete({{0, 0}, {7, 0}}), fails_with("instruction 7"));
  EXPECT_EQ(complete({{0, 1}, {1, 1}})().streams, 1);
}

TEST(Simulator, AddsUpAStreamAndChargesForEachHandOver) {
  Graph chain{{{}, {0}, {1}}, {{1}, {2}, {4}}};
  chain.device.overheads.run_us = 10;
  EXPECT_DOUBLE_EQ(chain.play({{0, 0}, {1, 0}, {2, 0}}).total_us, 17);
  const Graph uneven{{{}, {0}, {1}}, {{0.1}, {9}, {0.1}}};
  EXPECT_DOUBLE_EQ(uneven.play({{0, 0}, {1, 0}, {2, 0}}).total_us, 9.2);
  EXPECT_DOUBLE_EQ(chain.play({{0, 0}, {1, 1}, {2, 0}}).total_us, 17);  // The same graph.
  const Prediction crossing = chain.play({{0, 0}, {1, 1}, {2, 0}}, {.replays = false});
  EXPECT_DOUBLE_EQ(crossing.total_us, 18);
  EXPECT_DOUBLE_EQ(crossing.spans[1].start_us, 1.5);
  EXPECT_DOUBLE_EQ(crossing.spans[1].end_us, 3.5);
}

TEST(Simulator, KernelsThatFillTheCardGainNothingFromStreams) {
  const auto side_by_side_us = [](double share) {
    const Graph pair{{{}, {}}, {{100, share}, {100, share}}, {}};
    return pair.play({{0, 0}, {1, 1}}).total_us;
  };
  EXPECT_DOUBLE_EQ(side_by_side_us(0), 100);
  EXPECT_NEAR(side_by_side_us(1), 200, 1e-9);
  EXPECT_NEAR(side_by_side_us(0.25), 132.5, 1e-9);
  const Graph crowd{Dependencies(16), std::vector<Cost>(16, {100, 1}), {}};
  EXPECT_NEAR(crowd.play(crowd.assign("round_robin", 16)).total_us, 1600, 1e-9);
}

TEST(Simulator, AJoinStartsEarlyOnlyBehindItsFirstSourceIfThatOneForks) {
  // 3 joins the short 1 and the long 2, and 4 reads 1 too.
  Graph graph{{{}, {0}, {0}, {1, 2}, {1}}, {{5}, {2}, {10}, {3}, {1}}};
  graph.device.overheads = {.wait_us = 0.9};
  const auto gap_us = [&](const Assignments& assignments) {
    const Prediction run = graph.play(assignments);
    return run.spans[3].start_us - run.spans[2].end_us;
  };
  EXPECT_NEAR(gap_us({{0, 0}, {2, 0}, {1, 1}, {3, 0}, {4, 1}}), 0, 1e-9);
  EXPECT_NEAR(gap_us({{0, 0}, {1, 1}, {2, 0}, {3, 0}, {4, 1}}), 0.9, 1e-9);
  graph.dependencies[4] = {3};
  EXPECT_NEAR(gap_us({{0, 0}, {1, 1}, {2, 0}, {3, 0}, {4, 0}}), 0, 1e-9);
  graph.dependencies[4] = {2};
  EXPECT_NEAR(gap_us({{0, 0}, {1, 1}, {2, 0}, {3, 1}, {4, 0}}), 0.9 + 0.9, 1e-9);
}

TEST(Simulator, AGraphLaunchesOneKernelAtATimeAndChargesForThatOnce) {
  // Each has the share that its copies get from nothing but waiting for each other's launches.
  Graph tiny{Dependencies(8), std::vector<Cost>(8, {1, 0.15})};
  tiny.device.overheads = {.node_us = 0.2};
  EXPECT_NEAR(tiny.play(tiny.assign("round_robin", 8)).total_us, 8 * 0.2 + 1, 1e-6);
}

TEST(Simulator, RunsNoKernelBeforeItsSourcesOrBesideAnotherOfItsStream) {
  for (std::uint32_t seed = 0; seed < 20; ++seed) {
    Graph graph = layered(seed, 8, 5);
    graph.device.overheads.node_us = 0.2;
    for (Cost& cost : graph.costs) cost.share = cost.us / 20;
    for (const auto& [name, policy] : built_in_policies()) {
      const Assignments assignments = graph.assign(name, 4);
      const Prediction run = graph.play(assignments);
      std::vector<double> free_us(4, 0);
      for (const auto& [id, stream] : assignments) {
        const auto [start_us, end_us] = run.spans[id];
        EXPECT_GE(start_us, std::exchange(free_us[stream], end_us)) << name << " " << seed;
        EXPECT_GE(end_us - start_us, graph.costs[id].us - 1e-9) << name << " " << seed;
        for (const InstructionId source : graph.dependencies[id])
          EXPECT_GE(start_us, run.spans[source].end_us) << name << " " << seed;
      }
      EXPECT_EQ(run.total_us, std::ranges::max(free_us)) << name << " " << seed;
    }
  }
}

TEST(Simulator, LaunchesLimitTinyKernelsUnlessTheyAreReplayed) {
  Graph tiny{Dependencies(8), std::vector<Cost>(8, {1})};
  tiny.device.overheads = {.launch_us = 4};
  const Assignments spread = tiny.assign("round_robin", 8);
  EXPECT_DOUBLE_EQ(tiny.play(spread).total_us, 1);
  EXPECT_DOUBLE_EQ(tiny.play(spread, {.replays = false}).total_us, 33);
  EXPECT_LT(tiny.play(spread, {.replays = false, .units = 8}).total_us, 30);
}

TEST(Simulator, OnTheHostEachThreadRunsOneKernel) {
  const Graph four{
      Dependencies(4), std::vector<Cost>(4, {10}), {.is_host = true, .default_threads = 8}};
  const Assignments spread = four.assign("round_robin", 4);
  EXPECT_DOUBLE_EQ(four.play(spread, {.replays = false, .units = 4}).total_us, 10);
  EXPECT_DOUBLE_EQ(four.play(spread, {.replays = false, .units = 2}).total_us, 20);
  EXPECT_DOUBLE_EQ(four.play(spread).total_us, 40);
}

}  // namespace
}  // namespace braid::scheduler
