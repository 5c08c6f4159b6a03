// soak_callers RUNS DEVICE: eight callers share RUNS runs of an attention layer, in all modes and
// with each kind of call, while host and device memory are watched.

#include <braid/engine/instance.h>
#include <braid/ir/layers.h>
#include <braid/ir/require.h>

#include <unistd.h>

#ifdef BRAID_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

#include <array>
#include <fstream>
#include <future>

#include "robustness/heap.h"

namespace braid {
namespace {

constexpr int callers = 8;
constexpr int rounds = 10;
const TensorType sequence{DType::Float32, {1, 16, 128}};

struct Usage {
  std::int64_t heap = 0;
  std::int64_t resident = 0;
  std::int64_t device = 0;  ///< Of all processes on the GPU.
};

Usage measure_usage([[maybe_unused]] const Plan& plan) {
  Usage usage{testing::heap_bytes()};
  std::int64_t mapped = 0;
  std::ifstream("/proc/self/statm") >> mapped >> usage.resident;
  usage.resident *= sysconf(_SC_PAGESIZE);
#ifdef BRAID_WITH_CUDA
  if (const std::string& name = plan.options().device; name != "cpu") {
    std::size_t free = 0;
    std::size_t total = 0;
    BRAID_REQUIRE(cudaSetDevice(std::stoi(name.substr(name.find(':') + 1))) == cudaSuccess &&
                      cudaMemGetInfo(&free, &total) == cudaSuccess,
                  "cannot ask {} for its free memory", name);
    usage.device = static_cast<std::int64_t>(total - free);
  }
#endif
  return usage;
}

struct Example {
  NamedArrays inputs;
  Array output;
};

/// On a new instance. Gives the number of wrong results.
int make_calls(const Plan& plan, const std::vector<Example>& examples, int caller, int runs) {
  Instance instance(plan);
  const auto call = [&](int kind, const NamedArrays& inputs) {
    if (kind == 0) return instance.run(inputs)[0];
    if (kind == 1) return instance.run_async(inputs).get()[0];
    instance.write_input("x", inputs.at("x"));
    instance.run_bound();
    return instance.read_output("y");
  };
  int wrong = 0;
  for (int run = 0; run < runs; ++run) {
    const Example& example = examples[(caller + run) % examples.size()];
    wrong += call(run % 3, example.inputs) == example.output ? 0 : 1;
  }
  return wrong;
}

bool soak_callers(int runs, const std::string& device) {
  Builder builder;
  builder.output("y", nn::MultiHeadAttention(128, 8)(builder.input("x", sequence)));
  // Unfused, so that the heads stay apart on their streams.
  const Plan serial =
      compile(builder.finish(), {.device = device, .mode = Mode::Serial, .fuse = false});
  const std::array plans = {reschedule(serial, {.mode = Mode::Graph, .streams = 8}),
                            reschedule(serial, {.mode = Mode::Threads, .streams = 8, .threads = 2}),
                            serial};
  std::vector<Example> examples(11);
  for (std::size_t i = 0; i < examples.size(); ++i) {
    examples[i].inputs = {{"x", Array::random(sequence, i)}};
    examples[i].output = Instance(serial).run(examples[i].inputs)[0];
  }

  const int each = (runs + callers * rounds - 1) / (callers * rounds);
  int wrong = 0;
  std::vector<Usage> usages;
  for (int round = 1; round <= rounds; ++round) {
    constexpr unsigned patience_s = 300;
    alarm(patience_s);  // A hang ends the process.
    std::array<std::future<int>, callers> counts;
    for (int caller = 0; caller < callers; ++caller) {
      counts[caller] = std::async(std::launch::async, make_calls, plans[caller % plans.size()],
                                  std::cref(examples), caller, each);
    }
    for (std::future<int>& count : counts) wrong += count.get();
    const Usage& now = usages.emplace_back(measure_usage(serial));
    fmt::print("{:>7} runs, {} wrong; KiB in use: heap {}, resident {}, device {}\n",
               round * callers * each, wrong, now.heap >> 10, now.resident >> 10, now.device >> 10);
    std::fflush(stdout);
  }
  // Pools and libraries take the first rounds to settle.
  const Usage& settled = usages[2];
  const Usage& last = usages.back();
  const bool is_level = last.heap - settled.heap <= 2 << 20 &&
                        last.resident - settled.resident <= 32 << 20 &&
                        last.device - settled.device <= 2 << 20;
  fmt::print("on {}, memory {}\n", serial.options().device, is_level ? "is level" : "GROWS");
  return wrong == 0 && is_level;
}

}  // namespace
}  // namespace braid

int main(int argc, char** argv) try {
  const int runs = argc == 3 ? std::atoi(argv[1]) : 0;
  BRAID_REQUIRE(runs > 0, "usage: soak_callers RUNS DEVICE");
  return braid::soak_callers(runs, argv[2]) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
