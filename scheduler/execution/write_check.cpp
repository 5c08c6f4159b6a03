#include <braid/ir/require.h>
#include <braid/ir/view.h>
#include <braid/scheduler/device/drain.h>
#include <braid/scheduler/execution/write_check.h>

#include <algorithm>
#include <optional>

namespace braid::scheduler {
namespace {

/// The arena, or a tensor outside it.
struct Area {
  std::optional<TensorId> tensor;
  const std::byte* address;
  std::vector<std::byte> bytes;
};

std::vector<Area> take_snapshot(const VerifiedPlan& plan, const Frame& frame, Stream& stream) {
  std::vector<Area> areas;
  const auto add = [&](std::optional<TensorId> tensor, const std::byte* address,
                       std::size_t bytes) {
    if (address == nullptr || bytes == 0) return;
    areas.push_back({tensor, address, std::vector<std::byte>(bytes)});
    stream.copy(areas.back().bytes.data(), address, bytes);
  };
  issue_or_drain(stream, [&] {
    add(std::nullopt, frame.arena(), plan.memory.arena_bytes);
    for (TensorId id = 0; id < plan.program.tensors.size(); ++id) {
      if (plan.memory.tensors[id]) continue;
      // With the padding, where a write just past the end lands.
      const std::size_t bytes = plan.program.tensors[id].type.bytes();
      add(id, frame.address_of(id), frame.is_borrowed(id) ? bytes : aligned(bytes));
    }
  });
  stream.synchronize();
  return areas;
}

/// Zeroes what the task may write, so that it compares equal.
void blank_declared(const VerifiedPlan& plan, InstructionId id, Area& area) {
  const auto blank = [&](std::size_t offset, std::size_t bytes) {
    std::fill_n(area.bytes.data() + offset, bytes, std::byte{});
  };
  for (const View& output : plan.program.instructions[id].outputs) {
    const std::optional<std::size_t> in_arena = plan.memory.tensors[output.tensor];
    if (area.tensor ? area.tensor != output.tensor : !in_arena) continue;
    const std::size_t width = size_of(output.dtype);
    for_each_run(output, [&](std::int64_t offset, std::int64_t length) {
      blank(in_arena.value_or(0) + offset * width, length * width);
    });
  }
  if (!area.tensor && plan.memory.scratch[id])
    blank(*plan.memory.scratch[id], plan.kernels[id]->scratch_bytes);
}

}  // namespace

void issue_checking_writes(const VerifiedPlan& plan, const Frame& frame, StreamSet& streams) {
  for (const Command& command : plan.schedule.commands) {
    const InstructionId id = command.subject;
    if (streams.needs_completion(command)) streams.origin().synchronize();
    if (!plan.program.instructions[id].device_task) {
      streams.issue(command, frame);
      continue;
    }
    std::vector<Area> before = take_snapshot(plan, frame, streams.origin());
    streams.issue(command, frame);
    std::vector<Area> after = take_snapshot(plan, frame, streams.origin());
    for (std::size_t i = 0; i < before.size(); ++i) {
      blank_declared(plan, id, before[i]);
      blank_declared(plan, id, after[i]);
      const auto changed = std::ranges::mismatch(before[i].bytes, after[i].bytes).in1;
      if (changed == before[i].bytes.end()) continue;
      fail<RunError>(
          "{} wrote byte {} of {}, which it did not declare",
          describe_instruction(plan.program, id), changed - before[i].bytes.begin(),
          before[i].tensor ? describe_tensor(plan.program, *before[i].tensor) : "the temporaries");
    }
  }
}

}  // namespace braid::scheduler
