#include <braid/cuda/kernel_timing.h>
#include <braid/cuda/runtime/graph.h>
#include <braid/cuda/trial_operands.h>

#include <algorithm>
#include <cmath>

namespace braid::cuda {
namespace {

double time_chains(const Kernel& kernel, const Instruction& instruction, std::span<Lane> lanes) {
  constexpr int links = 8;
  std::vector<TrialOperands> operands;
  for (Lane& lane : lanes) {
    operands.emplace_back(instruction, kernel.scratch_bytes, lane.stream(),
                          TrialOperands::Fill::Zeros);
    kernel.launch(lane, operands.back().arguments());
    lane.stream().synchronize();
  }
  const Stream& origin = lanes[0].stream();
  const Graph graph(origin, [&] {
    Event fork;
    Event join;
    origin.record(fork);
    for (std::size_t chain = 0; chain < lanes.size(); ++chain) {
      if (chain > 0) lanes[chain].stream().wait(fork);
      for (int link = 0; link < links; ++link)
        kernel.launch(lanes[chain], operands[chain].arguments());
    }
    for (const Lane& lane : lanes.subspan(1)) {
      lane.stream().record(join);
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

double time_kernel(const Kernel& kernel, const Instruction& instruction, Workshop& workshop,
                   std::size_t chains) {
  double time_us = 0;
  workshop.with_lanes([&](std::span<Lane> lanes) {
    time_us = time_chains(kernel, instruction, lanes.first(chains));
  });
  return time_us;
}

}  // namespace braid::cuda
