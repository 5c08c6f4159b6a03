// How planning and verifying grow from 10,000 to 100,000 instructions: `compile` on the CPU device,
// with 16 streams. Each size runs in a process of its own, so that its peak memory can be read.
//   planning_benchmark [--no-fuse] [--policy NAME] [SHAPE...]

#include <braid/engine/plan.h>
#include <braid/ir/functions.h>

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <random>

#include "support/gpu_like_target.h"
#include "support/wide_programs.h"

namespace {

using namespace braid;
using testing::WideProgram;

// Products, which no pass can fuse with each other, so that the scheduler gets them all.
const TensorType square{DType::Float32, {8, 8}};

void finish_with(Builder& builder, const std::vector<Value>& ends) {
  for (std::size_t i = 0; i < ends.size(); ++i) builder.output(fmt::format("y{}", i), ends[i]);
}

Value fresh_weight(Builder& builder) {
  return builder.constant(Array::random(square, builder.program().tensors.size()));
}

void chain(Builder& builder, Value x, int count) {
  for (int i = 0; i < count; ++i) x = matmul(x, x);
  finish_with(builder, {x});
}

void fan_out(Builder& builder, Value x, int count) {
  x = matmul(x, x);
  std::vector<Value> branches;
  for (int i = 0; i < count / 2; ++i) {
    const Value inner = matmul(x, fresh_weight(builder));
    branches.push_back(matmul(inner, inner));
  }
  finish_with(builder, {concat(branches, 1)});
}

/// A fan-out that gives the passes work: half of it is the same, and the rest fuses.
void fusible_fan_out(Builder& builder, const Value& x, int count) {
  std::vector<Value> branches;
  for (int i = 0; i < count / 3; ++i) {
    branches.insert(branches.end(), {relu(x), tanh(x + fresh_weight(builder))});
  }
  finish_with(builder, {concat(branches, 0)});
}

/// Each reads its column of the layer before, and one from up to `reach` layers back.
void layered(Builder& builder, const Value& x, int count, std::size_t reach) {
  constexpr std::size_t width = 100;
  std::mt19937 random;
  std::vector<Value> all;
  while (all.size() < width) all.push_back(matmul(x, fresh_weight(builder)));
  while (std::ssize(all) < count) {
    const std::size_t earlier = all.size() / width * width;
    const Value other = all[earlier - 1 - random() % std::min(earlier, reach * width)];
    all.push_back(matmul(all[all.size() - width], other));
  }
  finish_with(builder, {all.end() - width, all.end()});
}

/// Sixteen chains whose every link reads one tensor, which is then overwritten.
void many_readers(Builder& builder, const Value& x, int count) {
  const Value shared = builder.mutable_buffer(square);
  builder.assign(shared, x);
  std::vector<Value> chains;
  while (chains.size() < 16) chains.push_back(matmul(x, fresh_weight(builder)));
  for (int i = 0; i < count; ++i) chains[i % 16] = matmul(chains[i % 16], shared);
  builder.assign(shared, x);
  chains.push_back(shared);
  finish_with(builder, chains);
}

/// Gives a program of about so many instructions.
using Maker = std::function<Program(int)>;

Maker from_square(const std::function<void(Builder&, const Value&, int)>& build) {
  return [=](int count) {
    Builder builder;
    build(builder, builder.input("x", square), count);
    return builder.finish();
  };
}

Maker wide(Program (WideProgram::*shape)(), int per_column) {
  return [=](int count) { return (WideProgram(count / per_column).*shape)(); };
}

struct Graph {
  std::string_view name;
  Maker make;
  bool has_gpu_passes = false;  ///< They are run first.
};

struct Sample {
  double seconds = INFINITY;
  double mebibytes = 0;
};

double peak_mebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

/// Processor time, of all threads together, which other work on the machine disturbs least.
Sample plan_once(const Graph& graph, int count, const Options& options) {
  const double idle = peak_mebibytes();
  Program program = graph.make(count);
  const std::clock_t start = std::clock();
  if (graph.has_gpu_passes) program = testing::optimized(program);
  const Plan plan = compile(std::move(program), options);
  return {static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC, peak_mebibytes() - idle};
}

Sample best_of_three(const Graph& graph, int count, const Options& options) {
  static auto* shared = static_cast<Sample*>(
      mmap(nullptr, sizeof(Sample), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  Sample best;
  for (int trial = 0; trial < 3; ++trial) {
    *shared = {};
    if (fork() == 0) {
      *shared = plan_once(graph, count, options);
      _exit(0);
    }
    wait(nullptr);
    if (shared->seconds < best.seconds) best = *shared;
  }
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  Options options{.device = "cpu", .streams = 16, .threads = 16};
  std::vector<std::string_view> chosen(argv + 1, argv + argc);
  options.fuse = std::erase(chosen, "--no-fuse") == 0;
  if (const auto flag = std::ranges::find(chosen, "--policy"); chosen.end() - flag >= 2) {
    options.policy = flag[1];
    chosen.erase(flag, flag + 2);
  }
  const std::vector<Graph> graphs = {
      {"chain", from_square(chain)},
      {"fan_out", from_square(fan_out)},
      {"fusible", from_square(fusible_fan_out)},
      {"layered", from_square([](Builder& builder, const Value& x, int count) {
         layered(builder, x, count, 2);
       })},
      {"far_reads", from_square([](Builder& builder, const Value& x, int count) {
         layered(builder, x, count, count);
       })},
      {"many_readers", from_square(many_readers)},
      {"split_concat", wide(&WideProgram::split_concat, 2)},
      {"columns", wide(&WideProgram::interleaved_columns, 3)},
      {"all_read_all", wide(&WideProgram::all_read_all, 2)},
      {"overwritten", wide(&WideProgram::all_read_all_and_overwritten, 3)},
      {"prefixes", wide(&WideProgram::growing_prefix, 2)},
      {"free_blocks", wide(&WideProgram::many_free_blocks, 2)},
      {"unlike", wide(&WideProgram::unlike_readers, 3), true}};

  fmt::print("{:14}{:>10}{:>10}{:>8}{:>12}{:>12}{:>8}\n", "shape", "10k, s", "100k, s", "growth",
             "10k, MiB", "100k, MiB", "growth");
  for (const Graph& graph : graphs) {
    if (!chosen.empty() && std::ranges::count(chosen, graph.name) == 0) continue;
    std::fflush(stdout);
    const Sample small = best_of_three(graph, 10'000, options);
    const Sample large = best_of_three(graph, 100'000, options);
    fmt::print("{:14}{:10.3f}{:10.3f}{:8.1f}{:12.0f}{:12.0f}{:8.1f}\n", graph.name, small.seconds,
               large.seconds, large.seconds / small.seconds, small.mebibytes, large.mebibytes,
               large.mebibytes / small.mebibytes);
  }
}
