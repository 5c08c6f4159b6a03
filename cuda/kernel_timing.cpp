#include <braid/cuda/kernel_timing.h>
#include <braid/cuda/runtime/graph.h>
#include <braid/cuda/trial_operands.h>

#include <algorithm>
#include <cmath>

namespace braid::cuda {
namespace {

double time_chains(const Kernel& kernel, const Instruction& instruction,
                   std::span<StreamContext> streams) {
  constexpr int links = 8;
  std::vector<TrialOperands> operands;
  for (StreamContext& stream_context : streams) {
    operands.emplace_back(instruction, kernel.scratch_bytes, stream_context.stream(),
                          TrialOperands::Fill::Zeros);
    kernel.launch(stream_context, operands.back().arguments());
    stream_context.stream().synchronize();
  }
  const Stream& origin = streams[0].stream();
  const Graph graph(origin, [&] {
    Event fork;
    Event join;
    origin.record(fork);
    for (std::size_t chain = 0; chain < streams.size(); ++chain) {
      if (chain > 0) streams[chain].stream().wait(fork);
      for (int link = 0; link < links; ++link)
        kernel.launch(streams[chain], operands[chain].arguments());
    }
    for (const StreamContext& stream_context : streams.subspan(1)) {
      stream_context.stream().record(join);
      origin.wait(join);
    }
  });

  double best = INFINITY;
  Event start(Event::Timing::On);
  Event stop(Event::Timing::On);
  for (int trial = 0; trial < 4; ++trial) {
    graph.launch(origin);  // Keeps the GPU busy while the timed launch is on its way.
    origin.record(start);
    graph.launch(origin);
    origin.record(stop);
    origin.synchronize();
    best = std::min(best, stop.microseconds_since(start) / links);
  }
  return best;
}

}  // namespace

double time_kernel(const Kernel& kernel, const Instruction& instruction, JitContext& jit,
                   std::size_t chains) {
  double time_us = 0;
  jit.with_streams([&](std::span<StreamContext> streams) {
    time_us = time_chains(kernel, instruction, streams.first(chains));
  });
  return time_us;
}

}  // namespace braid::cuda
