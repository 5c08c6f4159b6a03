// Braid against the same kernels wired by hand as a CUDA graph, and what priority does for a small
// model on a busy GPU. Times run from the host's call until the work is done.

#include <braid/cuda/work.h>
#include <braid/engine/devices.h>
#include <braid/ir/layers.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <stdexcept>

#include "common/timing.h"

namespace {

using namespace braid;
using Times = std::vector<double>;  ///< In microseconds.

void check(cudaError_t status, const std::string& call) {
  if (status != cudaSuccess) throw std::runtime_error(call + ": " + cudaGetErrorString(status));
}

#define CHECK(call) check(call, #call)

template <class Function>
double time_of(const Function& function) {
  const apps::Stopwatch stopwatch;
  function();
  return stopwatch.microseconds();
}

double percentile(Times times, std::size_t percent) {
  std::sort(times.begin(), times.end());
  return times[times.size() * percent / 100];
}

/// A chain of dependent arithmetic that takes a GPU thread a few microseconds.
__host__ __device__ unsigned hashed(unsigned value) {
  for (int round = 0; round < 400; ++round) value = (value ^ (value >> 15)) * 2654435761U + 1;
  return value;
}

/// `x` has `rows` rows, each as long as the grid.
__global__ void hash_sum(unsigned* y, const unsigned* x, int rows, unsigned salt) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned sum = salt;
  for (int row = 0; row < rows; ++row) sum += x[row * gridDim.x * blockDim.x + i];
  y[i] = hashed(sum);
}

/// One kernel, then `branches` chains of `stages` kernels, then one that reads all their ends.
struct ForkJoin {
  static constexpr unsigned threads = 256;

  const char* name;
  int branches;
  int stages;
  unsigned blocks = 8;

  [[nodiscard]] std::int64_t length() const { return blocks * threads; }
  [[nodiscard]] TensorType type() const { return {DType::Int32, {length()}}; }
  [[nodiscard]] Array input() const { return Array::random(type(), /*seed=*/0, 0, 1e9); }

  /// Compares at least a thousand evenly spaced elements of `y` with the CPU's.
  void verify(const Array& x, const Array& y, const std::string& runner) const {
    for (std::int64_t i = 0; i < length(); i += length() / 1024 - 1) {
      const unsigned fork = hashed(x.elements<unsigned>()[i]);
      unsigned sum = 0;
      for (int branch = 0; branch < branches; ++branch) {
        unsigned value = fork;
        for (int stage = 0; stage < stages; ++stage) value = hashed(value + branch);
        sum += value;
      }
      if (y.elements<unsigned>()[i] == hashed(sum)) continue;
      throw std::runtime_error(runner + "'s " + name + " is wrong at " + std::to_string(i));
    }
  }
};

Program program_of(const ForkJoin& shape) {
  using cuda::in, cuda::out;
  const cuda::Grid grid{.blocks = shape.blocks, .threads = ForkJoin::threads};
  Builder builder;
  const Value x = builder.input("x", shape.type());
  const Value fork = builder.buffer(shape.type()), y = builder.buffer(shape.type());
  const Value ends = builder.buffer({DType::Int32, {shape.branches, shape.length()}});
  cuda::launch(builder, "fork", hash_sum, grid, out(fork), in(x), 1, 0);
  for (int branch = 0; branch < shape.branches; ++branch) {
    Value from = fork;
    for (int stage = 1; stage <= shape.stages; ++stage) {
      const Value to = stage < shape.stages ? builder.buffer(shape.type()) : ends.select(0, branch);
      cuda::launch(builder, "stage", hash_sum, grid, out(to), in(from), 1, branch);
      from = to;
    }
  }
  cuda::launch(builder, "join", hash_sum, grid, out(y), in(ends), shape.branches, 0);
  builder.output("y", y);
  return builder.finish();
}

/// The same work with a stream for each branch, captured once.
class HandWired {
 public:
  HandWired(const ForkJoin& shape, const Array& x)
      : shape_(shape), streams_(shape.branches), events_(shape.branches) {
    for (auto& stream : streams_) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (auto& event : events_) CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    CHECK(cudaMalloc(&memory_, (StageRows + shape.stages * shape.branches) * x.bytes().size()));
    CHECK(cudaMemcpy(row(InputRow), x.bytes().data(), x.bytes().size(), cudaMemcpyHostToDevice));
    CHECK(cudaDeviceSynchronize());

    cudaGraph_t graph = nullptr;
    CHECK(cudaStreamBeginCapture(streams_[0], cudaStreamCaptureModeThreadLocal));
    issue();
    CHECK(cudaStreamEndCapture(streams_[0], &graph));
    CHECK(cudaGraphInstantiate(&executable_, graph, 0));
    CHECK(cudaGraphDestroy(graph));
  }

  HandWired(const HandWired&) = delete;
  HandWired& operator=(const HandWired&) = delete;

  ~HandWired() {
    cudaGraphExecDestroy(executable_);
    cudaFree(memory_);
    for (const auto event : events_) cudaEventDestroy(event);
    for (const auto stream : streams_) cudaStreamDestroy(stream);
  }

  /// It builds no message unless it fails, so that the peer pays for nothing but the two calls.
  void run() const {
    cudaError_t status = cudaGraphLaunch(executable_, streams_[0]);
    if (status == cudaSuccess) status = cudaStreamSynchronize(streams_[0]);
    if (status != cudaSuccess) check(status, "the hand-wired graph");
  }

  [[nodiscard]] Array output() const {
    const Array y(shape_.type());
    CHECK(cudaMemcpy(y.bytes().data(), row(OutputRow), y.bytes().size(), cudaMemcpyDeviceToHost));
    return y;
  }

 private:
  enum Row { InputRow, ForkRow, OutputRow, StageRows };

  [[nodiscard]] unsigned* row(int index) const { return memory_ + index * shape_.length(); }

  void launch(int branch, int to, int from, int rows) const {
    const cudaStream_t stream = streams_[branch];
    hash_sum<<<shape_.blocks, ForkJoin::threads, 0, stream>>>(row(to), row(from), rows, branch);
    CHECK(cudaGetLastError());
  }

  void issue() const {
    launch(0, ForkRow, InputRow, 1);
    CHECK(cudaEventRecord(events_[0], streams_[0]));
    for (int branch = 0; branch < shape_.branches; ++branch) {
      if (branch > 0) CHECK(cudaStreamWaitEvent(streams_[branch], events_[0]));
      int from = ForkRow;
      for (int stage = 0; stage < shape_.stages; ++stage) {
        const int to = StageRows + stage * shape_.branches + branch;
        launch(branch, to, from, 1);
        from = to;
      }
      if (branch == 0) continue;
      CHECK(cudaEventRecord(events_[branch], streams_[branch]));
      CHECK(cudaStreamWaitEvent(streams_[0], events_[branch]));
    }
    launch(0, OutputRow, StageRows + (shape_.stages - 1) * shape_.branches, shape_.branches);
  }

  ForkJoin shape_;
  std::vector<cudaStream_t> streams_;
  std::vector<cudaEvent_t> events_;
  unsigned* memory_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

void compare_with_hand(const ForkJoin& shape) {
  const Array x = shape.input();
  const HandWired hand(shape, x);
  const Plan plan = compile(program_of(shape));
  Instance instance(plan);
  instance.write_input("x", x);

  Times by_braid, by_hand;
  for (int run = -500; run < 5000; ++run) {
    const double braid_us = time_of([&] { instance.run_bound(); });
    const double hand_us = time_of([&] { hand.run(); });
    if (run < 0) continue;
    by_braid.push_back(braid_us);
    by_hand.push_back(hand_us);
  }
  shape.verify(x, instance.read_output("y"), "Braid");
  shape.verify(x, hand.output(), "the hand-wired graph");

  const double braid_us = percentile(by_braid, 50), hand_us = percentile(by_hand, 50);
  std::printf("%-24s %9zu %9.2f %9.2f %9.3f\n", shape.name, plan.summary().physical_streams,
              braid_us, hand_us, braid_us / hand_us);
}

/// Calls `function` while another thread runs `load` over and over.
template <class Function>
void beside(Instance& load, const Function& function) {
  std::packaged_task<void(std::stop_token)> task([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) load.run_bound();
  });
  std::future<void> outcome = task.get_future();
  {
    const std::jthread thread(std::move(task));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // Until the GPU is full.
    function();
  }
  outcome.get();
}

void compare_priorities() {
  const TensorType features{DType::Float32, {8, 256}};
  const nn::Sequential model{{nn::Linear(256, 256, /*seed=*/1), nn::ReLU{}, nn::Linear(256, 256, 2),
                              nn::ReLU{}, nn::Linear(256, 256, 3)}};
  Builder builder;
  builder.output("y", model(builder.input("x", features)));
  const Program program = builder.finish();
  const Array x = Array::random(features, /*seed=*/0);
  const Array expected = Instance(compile(program, {.device = "cpu"})).run({{"x", x}})[0];
  Instance high(compile(program, {.priority = Priority::High}));
  Instance low(compile(program, {.priority = Priority::Low}));

  const ForkJoin heavy{.name = "load", .branches = 4, .stages = 4, .blocks = 8192};
  const Array heavy_x = heavy.input();
  Instance load(compile(program_of(heavy), {.priority = Priority::Low}));
  load.write_input("x", heavy_x);
  load.run_bound();
  for (Instance* instance : {&high, &low}) {
    instance->write_input("x", x);
    instance->run_bound();
  }

  const auto sample = [&](Instance& instance, Times& times, double milliseconds) {
    for (const apps::Stopwatch turn; turn.milliseconds() < milliseconds;) {
      times.push_back(time_of([&] { instance.run_bound(); }));
    }
    const double error = relative_error(instance.read_output("y"), expected);
    if (!(error < 1e-4)) throw std::runtime_error("the model is off by " + std::to_string(error));
  };
  Times alone, ahead, level;
  for (int turn = 0; turn < 5; ++turn) {
    sample(high, alone, 100);
    beside(load, [&] {
      sample(high, ahead, 200);
      sample(low, level, 600);
    });
  }
  heavy.verify(heavy_x, load.read_output("y"), "Braid");

  const auto print = [](const char* name, const Times& times) {
    std::printf("%-24s %9zu %9.1f %9.1f\n", name, times.size(), percentile(times, 50),
                percentile(times, 99));
  };
  std::printf("\n%-24s %9s %9s %9s\n", "small model", "runs", "median us", "p99 us");
  print("alone", alone);
  print("High, beside a Low load", ahead);
  print("Low, beside a Low load", level);
}

/// Runs on host arrays, one at a time and with several in flight, whose copies overlap the others'
/// work.
void compare_in_flight() {
  constexpr int runs = 200;
  const ForkJoin shape{.name = "in flight", .branches = 4, .stages = 2, .blocks = 1024};
  const NamedArrays inputs = {{"x", shape.input()}};
  Instance instance(compile(program_of(shape)));
  const auto time_each = [&](std::size_t in_flight) {
    std::deque<std::future<std::vector<Array>>> futures;
    std::vector<Array> last;
    const apps::Stopwatch stopwatch;
    for (int started = 0; started < runs || !futures.empty();) {
      if (started < runs && futures.size() < in_flight) {
        futures.push_back(instance.run_async(inputs));
        ++started;
      } else {
        last = futures.front().get();
        futures.pop_front();
      }
    }
    const double each_us = stopwatch.microseconds() / runs;
    shape.verify(inputs.at("x"), last[0], "Braid");
    return each_us;
  };
  time_each(3);
  const double one_us = time_each(1);
  std::printf("\nrun_async, us for each run: %.1f with one in flight, %.1f with three\n", one_us,
              time_each(3));
}

}  // namespace

int main() try {
  const DeviceSurvey survey = survey_devices();
  if (!survey.why_no_gpu.empty()) {
    std::fprintf(stderr, "no GPU: %s\n", survey.why_no_gpu.c_str());
    return 77;
  }

  std::printf("%s\n\n", survey.devices[0].description.c_str());
  std::printf("%-24s %9s %9s %9s %9s\n", "medians", "streams", "Braid us", "hand us", "ratio");
  compare_with_hand({.name = "diamond", .branches = 2, .stages = 1});
  compare_with_hand({.name = "12-branch pipeline", .branches = 12, .stages = 4});
  compare_priorities();
  compare_in_flight();
} catch (const std::exception& error) {
  std::fprintf(stderr, "own_kernels: %s\n", error.what());
  return 1;
}
