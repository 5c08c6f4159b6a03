#include <braid/cuda/kernel_timing.h>
#include <braid/cuda/runtime/graph.h>
#include <braid/cuda/runtime/memory.h>
#include <braid/ir/operator.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>
#include <braid/scheduler/memory_plan.h>

#include <algorithm>
#include <cmath>

namespace braid::cuda {
namespace {

/// Stand-ins for an instruction's operands, with their real alignment. They hold zeros, which are
/// valid as indices.
class Dummies {
 public:
  Dummies(const Instruction& instruction, std::size_t scratch_bytes, const Stream& stream) {
    std::size_t bytes = scheduler::alignment + scheduler::aligned(scratch_bytes);
    std::vector<std::size_t> offsets;
    for (const View& view : operands_of(instruction)) {
      offsets.push_back(bytes + view.offset * size_of(view.dtype));
      bytes += scheduler::aligned((std::max<std::int64_t>(last_offset(view), 0) + 1) *
                                  size_of(view.dtype));
    }
    memory_ = allocate_device(bytes);
    stream.clear(memory_.get(), bytes);
    for (const std::size_t offset : offsets) operands_.push_back(memory_.get() + offset);
  }

  [[nodiscard]] Arguments arguments() const {
    return {operands_, memory_.get() + scheduler::alignment,
            reinterpret_cast<scheduler::IndexFault*>(memory_.get())};
  }

 private:
  DeviceMemory memory_;
  std::vector<std::byte*> operands_;
};

double time_chains(const Kernel& kernel, const Instruction& instruction, std::span<Lane> lanes) {
  constexpr int links = 8;
  std::vector<Dummies> dummies;
  for (Lane& lane : lanes) {
    kernel.launch(
        lane, dummies.emplace_back(instruction, kernel.scratch_bytes, lane.stream()).arguments());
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
        kernel.launch(lanes[chain], dummies[chain].arguments());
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
