// The controller's cost for each empty instruction, beside oneTBB's flow graph with the same nodes,
// edges and threads. Only runs are timed: both sides build their graph beforehand.

#include <braid/ir/builder.h>
#include <braid/scheduler/execution/plan_runner.h>

#include <benchmark/benchmark.h>
#include <tbb/flow_graph.h>
#include <tbb/info.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <deque>
#include <random>

#include "benchmarks/idle_device.h"
#include "support/make_plan.h"

namespace braid::scheduler {
namespace {

constexpr std::size_t node_count = 1000;
constexpr std::size_t stream_limit = 8;

Dependencies chain() {
  Dependencies graph(node_count);
  for (InstructionId id = 1; id < node_count; ++id) graph[id] = {id - 1};
  return graph;
}

/// One source, one sink, and all the other nodes side by side between them.
Dependencies fan_out() {
  Dependencies graph(node_count);
  for (InstructionId id = 1; id + 1 < node_count; ++id) {
    graph[id] = {0};
    graph.back().push_back(id);
  }
  return graph;
}

/// Each node follows one to three of the 32 before it.
Dependencies random_graph(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  Dependencies graph(node_count);
  for (InstructionId id = 1; id < node_count; ++id) {
    for (std::size_t edges = 1 + random() % 3; edges > 0; --edges) {
      graph[id].push_back(id - 1 - random() % std::min<std::size_t>(id, 32));
    }
  }
  return graph;
}

std::shared_ptr<const VerifiedPlan> plan_for(const Dependencies& graph) {
  Builder builder;
  const Value input = builder.input("x", {DType::Float32, {1}});
  for (InstructionId id = 0; id < graph.size(); ++id) {
    builder.call("copy", {input});
    for (const InstructionId source : graph[id]) builder.order(source, id);
  }
  return testing::make_plan(builder.finish(), std::make_shared<IdleDevice>(), stream_limit);
}

void report_cost(benchmark::State& state) {
  using benchmark::Counter;
  state.counters["per_node"] =
      Counter(node_count, Counter::kIsIterationInvariantRate | Counter::kInvert);
}

void time_controller(benchmark::State& state, const std::shared_ptr<const VerifiedPlan>& plan) {
  PlanRunner runner(plan, Submission::Units, state.range(0));
  while (state.KeepRunning()) runner.run_bound();
  if (std::ranges::count(runner.submitters(), std::thread::id{}) > 0) {
    state.SkipWithError("an instruction was never launched");
  }
  report_cost(state);
  state.counters["streams"] = static_cast<double>(plan->schedule.streams);
  state.counters["events"] = static_cast<double>(plan->schedule.events);
}

/// It gets the plan's edges, so that it too is spared those that others imply.
template <class Policy>
void time_flow_graph(benchmark::State& state, const std::shared_ptr<const VerifiedPlan>& plan) {
  using Message = tbb::flow::continue_msg;
  tbb::task_arena(static_cast<int>(state.range(0))).execute([&] {
    tbb::flow::graph graph;
    std::deque<tbb::flow::continue_node<Message, Policy>> nodes;
    for (const auto& sources : plan->dependencies) {
      auto& node = nodes.emplace_back(graph, [](Message message) noexcept { return message; });
      for (const InstructionId source : sources) tbb::flow::make_edge(nodes[source], node);
    }
    while (state.KeepRunning()) {
      nodes.front().try_put({});
      graph.wait_for_all();
    }
  });
  report_cost(state);
}

void compare_on(const std::string& name, const Dependencies& graph) {
  const auto plan = plan_for(graph);
  for (int threads = 1; threads <= std::min(4, tbb::info::default_concurrency()); threads *= 2) {
    const auto add = [&](const char* runner, auto time) {
      benchmark::RegisterBenchmark((name + "/" + runner).c_str(), time, plan)
          ->ArgName("threads")
          ->Arg(threads)
          ->UseRealTime();
    };
    add("controller", time_controller);
    add("flow_graph", time_flow_graph<tbb::flow::queueing>);
    add("flow_graph_lightweight", time_flow_graph<tbb::flow::lightweight>);
  }
}

}  // namespace
}  // namespace braid::scheduler

int main(int argc, char** argv) {
  using namespace braid::scheduler;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  compare_on("chain", chain());
  compare_on("fan_out", fan_out());
  for (const std::uint64_t seed : {1, 2}) {
    compare_on("random_" + std::to_string(seed), random_graph(seed));
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
