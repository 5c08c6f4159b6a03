// What one more size of an ONNX model costs to compile, on one thread, and what all sizes need
// together. Open sizes other than NAME are 1. The GPU is an H100 that is not there, so NVRTC and
// the libraries take no time.
//   sizes_benchmark MODEL NAME LOW HIGH [--gpu] [--float16] [--only-batch] [--sources]

#include <braid/cpu/device.h>
#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/compile/plan_search.h>
#include <braid/ir/onnx/import.h>
#include <braid/ir/onnx/reader.h>

#include <fmt/format.h>
#include <malloc.h>
#include <tbb/global_control.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>
#include <random>

#include "cuda/offline_device.h"

namespace {

using namespace braid;
using Clock = std::chrono::steady_clock;

constexpr std::array stages = {"import", "passes and kernels", "schedule and proof", "all"};
using Times = std::array<double, stages.size()>;

onnx_import::InputTypes types_for(const onnx_import::Graph& graph, std::string_view name,
                                  std::int64_t size) {
  onnx_import::InputTypes types;
  for (const onnx_import::Port& port : graph.inputs) {
    TensorType& type = types[port.name] = {port.dtype.value()};
    for (const onnx_import::DeclaredSize& axis : port.shape.value())
      type.shape.push_back(axis.fixed.value_or(axis.name == name ? size : 1));
  }
  return types;
}

struct Subject {
  onnx_import::Graph graph;
  std::shared_ptr<scheduler::Device> device;
  Options options;
  CompileCache cache;
  std::vector<Plan> plans;

  /// The steps of `Plan::Parts::compile`, in milliseconds.
  Times add_plan(const onnx_import::InputTypes& types) {
    const auto start = Clock::now();
    const auto elapsed = [&] {
      return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    };
    Program program = onnx_import::import_graph(graph, types, {}, cpu::evaluator()).program;
    const double imported = elapsed();
    validate(program);
    Plan::Parts parts;
    auto lowered = search_for_plan(std::move(program), device, options, cache, parts.provenance);
    const double searched = elapsed();
    parts.arrange(std::move(lowered), options);
    plans.push_back(std::move(parts).seal());
    const double all = elapsed();
    return {imported, searched - imported, all - searched, all};
  }
};

void print_times(std::vector<Times> all) {
  fmt::print("{:20}{:>10}{:>10}{:>10}\n", "ms for one more size", "median", "mean", "worst");
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    std::vector<double> times(all.size());
    std::ranges::transform(all, times.begin(), [&](const Times& one) { return one[stage]; });
    std::ranges::sort(times);
    fmt::print("{:20}{:10.2f}{:10.2f}{:10.2f}\n", stages[stage], times[times.size() / 2],
               std::reduce(times.begin(), times.end()) / times.size(), times.back());
  }
}

void print_kernels(const braid::testing::OfflineDevice& gpu, bool with_sources) {
  std::map<std::string, int> counts;
  for (const auto& [source, name] : gpu.sources) {
    ++counts[name];
    if (with_sources) fmt::print("// {}\n{}\n", name, source);
  }
  fmt::print("{} kernels to compile:", gpu.sources.size());
  for (const auto& [name, count] : counts) fmt::print(" {} {};", count, name);
  fmt::print("\n");
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> words(argv + 1, argv + argc);
  const auto flag = [&](const char* name) { return std::erase(words, name) > 0; };
  const auto gpu = flag("--gpu") ? std::make_shared<braid::testing::OfflineDevice>() : nullptr;
  const Options options{.precision = flag("--float16") ? Precision::Float16 : Precision::Float32};
  const auto open = flag("--only-batch") ? scheduler::OpenSizes::Batch : scheduler::OpenSizes::Any;
  const bool with_sources = flag("--sources");
  if (words.size() != 4 || std::stoll(words[2]) >= std::stoll(words[3]))
    throw InputError("give a model, the name of a size, and its lowest and highest values");

  const tbb::global_control one_thread(tbb::global_control::max_allowed_parallelism, 1);
  Subject subject{onnx_import::read_model(words[0], {}), gpu ? gpu : cpu::make_device(), options,
                  CompileCache(open)};
  const auto print_memory = [&](std::string_view what) {
    const auto heap = mallinfo2();
    const double device = gpu ? static_cast<double>(gpu->bytes_in_use) : 0;
    fmt::print("{}: {:.1f} MB on the host, {:.1f} MB of weights on the GPU\n", what,
               (static_cast<double>(heap.uordblks + heap.hblkhd) - device) / 1e6, device / 1e6);
  };
  const std::int64_t highest = std::stoll(words[3]);
  const Times first = subject.add_plan(types_for(subject.graph, words[1], highest));
  fmt::print("The largest size: {:.0f} ms, {} instructions\n", first.back(),
             subject.plans[0].program().instructions.size());
  print_memory("Its plan");
  std::vector<std::int64_t> sizes(highest - std::stoll(words[2]));
  std::iota(sizes.begin(), sizes.end(), std::stoll(words[2]));
  std::ranges::shuffle(sizes, std::mt19937_64(0));
  std::vector<Times> times;
  std::vector<std::int64_t> stalled;
  for (const std::int64_t size : sizes) {
    const std::size_t known = gpu ? gpu->sources.size() : 0;
    times.push_back(subject.add_plan(types_for(subject.graph, words[1], size)));
    if (gpu && gpu->sources.size() > known) stalled.push_back(size);
  }
  print_memory("All plans");
  print_times(times);
  if (!gpu) return 0;
  print_kernels(*gpu, with_sources);
  fmt::print("In a random order, {} more sizes wait for one: {}\n", stalled.size(),
             fmt::join(stalled, " "));
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
