#include <braid/cuda/runtime/graph.h>
#include <braid/cuda/runtime/memory.h>
#include <braid/cuda/tuner.h>
#include <braid/ir/view.h>
#include <braid/scheduler/memory_plan.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>

namespace braid::cuda {
namespace {

std::optional<Timing> parse_timing(const std::optional<std::string>& text) {
  Timing timing;
  if (text && std::istringstream(*text) >> timing.candidate >> timing.microseconds) return timing;
  return std::nullopt;
}

Timing find_fastest(const Lowering& lowering, const std::vector<Candidate>& candidates) {
  Timing best{{}, INFINITY};
  const auto consider = [&](const Candidate& candidate) {
    const KernelPointer kernel = candidate.build();
    const double microseconds = kernel ? time_kernel(*kernel, lowering) : INFINITY;
    if (microseconds < best.microseconds) best = {candidate.name, microseconds};
  };
  std::ranges::for_each(worth_timing(candidates, 8), consider);
  if (best.candidate.empty()) consider(candidates.back());
  return best;
}

}  // namespace

std::string signature_of(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  std::string text = fmt::format("{} tf32={} constants={}", instruction.opcode,
                                 lowering.options.allow_tf32, lowering.options.constant_inputs);
  for (const View& view : operands_of(instruction)) {
    text += fmt::format(" {}{}+{}", to_string(view.type()), to_string(view.strides),
                        view.offset * size_of(view.dtype) % scheduler::alignment);
  }
  for (const auto& [name, value] : instruction.attributes) {
    text += " " + name + "=";
    std::visit(
        [&]<class T>(const T& content) {
          if constexpr (std::is_same_v<T, Shape>) {
            text += to_string(content);
          } else {
            text += fmt::to_string(content);
          }
        },
        value);
  }
  return text;
}

std::vector<Candidate> worth_timing(const std::vector<Candidate>& candidates,
                                    std::size_t most_of_a_kind) {
  std::vector<Candidate> chosen;
  std::map<std::string, std::size_t> counts;
  for (const Candidate& candidate : candidates) {
    const std::string kind = candidate.name.substr(0, candidate.name.find(':'));
    if (!candidate.is_last_resort && ++counts[kind] <= most_of_a_kind) chosen.push_back(candidate);
  }
  return chosen;
}

double time_kernel(const Kernel& kernel, const Lowering& lowering) {
  // One block holds a fault record, the scratch, and each operand with its real alignment.
  std::size_t bytes = scheduler::alignment + scheduler::aligned(kernel.scratch_bytes);
  std::vector<std::size_t> offsets;
  for (const View& view : operands_of(lowering.instruction)) {
    std::int64_t last = view.offset;
    for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
      last += std::max<std::int64_t>((view.shape[axis] - 1) * view.strides[axis], 0);
    }
    offsets.push_back(bytes + view.offset * size_of(view.dtype));
    bytes += scheduler::aligned((last + 1) * size_of(view.dtype));
  }

  double best = INFINITY;
  lowering.workshop.with_lane([&](Lane& lane) {
    constexpr int links = 8;
    constexpr int trials = 4;
    const DeviceMemory memory = allocate_device(bytes);
    std::vector<std::byte*> operands;
    operands.reserve(offsets.size());
    for (const std::size_t offset : offsets) operands.push_back(memory.get() + offset);
    const Arguments arguments{operands, memory.get() + scheduler::alignment,
                              reinterpret_cast<scheduler::IndexFault*>(memory.get())};
    const Stream& stream = lane.stream();
    stream.clear(memory.get(), bytes);  // Zero is a valid index, and never a slow number.
    kernel.launch(lane, arguments);
    const Graph chain(stream, [&] {
      for (int link = 0; link < links; ++link) kernel.launch(lane, arguments);
    });

    Event start(Event::Timing::On);
    Event stop(Event::Timing::On);
    for (int trial = 0; trial < trials; ++trial) {
      chain.launch(stream);  // Keeps the GPU busy while the timed launch is on its way.
      stream.record(start);
      chain.launch(stream);
      stream.record(stop);
      stream.synchronize();
      best = std::min(best, stop.microseconds_since(start) / links);
    }
  });
  return best;
}

KernelPointer Tuner::choose(const Lowering& lowering, const std::vector<Candidate>& candidates) {
  const std::string key = machine_ + signature_of(lowering);
  std::unique_lock table_lock(mutex_);
  Entry& entry = entries_[key];
  table_lock.unlock();

  const auto build = [&](const std::optional<Timing>& timing) -> KernelPointer {
    if (!timing) return nullptr;
    const auto chosen = std::ranges::find(candidates, timing->candidate, &Candidate::name);
    KernelPointer kernel = chosen == candidates.end() ? nullptr : chosen->build();
    if (kernel) kernel->cost_us = timing->microseconds;
    return kernel;
  };
  const std::scoped_lock lock(entry.mutex);
  if (!entry.best) entry.best = parse_timing(cache_.find(key));
  if (KernelPointer kernel = build(entry.best)) return kernel;
  entry.best = find_fastest(lowering, candidates);
  cache_.store(key, fmt::format("{} {}", entry.best->candidate, entry.best->microseconds));
  return build(entry.best);
}

}  // namespace braid::cuda
