#include <braid/ir/interrupt.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>
#include <braid/scheduler/device/device.h>
#include <braid/scheduler/verifier/checks.h>

#include <iterator>
#include <map>
#include <optional>

namespace braid::scheduler {
namespace {

/// A temporary, or else the scratch of its one user.
struct Allocation {
  std::optional<TensorId> tensor;
  std::optional<std::size_t> offset;
  std::size_t bytes;
  std::map<std::size_t, std::pair<InstructionId, InstructionId>>
      users;  // First and last, by stream.
};

std::string describe(const Program& program, const Allocation& allocation) {
  if (allocation.tensor) return describe_tensor(program, *allocation.tensor);
  return "the scratch of " + describe_instruction(program, allocation.users.begin()->second.first);
}

/// In order of first use.
std::vector<Allocation> find_allocations(const Program& program,
                                         std::span<const std::size_t> scratch_bytes,
                                         const MemoryPlan& memory, const Timeline& timeline) {
  std::vector<Allocation> allocations;
  std::map<TensorId, std::size_t> allocation_of;
  for (const InstructionId id : timeline.launches()) {
    check_interrupt();
    const auto add_user = [&](Allocation& allocation) {
      allocation.users.try_emplace(timeline.stream_of(id), id, id).first->second.second = id;
    };
    for_each_operand(program.instructions[id], [&](const View& view) {
      const Tensor& tensor = program.tensors[view.tensor];
      if (tensor.role != Role::Temporary || tensor.on_host || view.size() == 0) return;
      const auto [entry, is_new] = allocation_of.try_emplace(view.tensor, allocations.size());
      if (is_new)
        allocations.push_back({view.tensor, memory.tensors[view.tensor], tensor.type.bytes()});
      add_user(allocations[entry->second]);
    });
    if (scratch_bytes[id] > 0) {
      allocations.push_back({std::nullopt, memory.scratch[id], scratch_bytes[id]});
      add_user(allocations.back());
    }
  }
  return allocations;
}

void check_handover(const Program& program, const Timeline& timeline, const Allocation& leaving,
                    const Allocation& arriving) {
  for (const auto& old_users : leaving.users) {
    for (const auto& new_users : arriving.users) {
      const InstructionId last = old_users.second.second;
      const InstructionId first = new_users.second.first;
      if (timeline.precedes(last, first)) continue;
      if (last == first) {
        fail<VerificationError>("race on reused memory: {} shares bytes with {}, but {} uses both",
                                describe(program, arriving), describe(program, leaving),
                                describe_instruction(program, first));
      }
      fail<VerificationError>(
          "race on reused memory: {} shares bytes with {}, but {} can use them before {} is done",
          describe(program, arriving), describe(program, leaving),
          describe_instruction(program, first), describe_instruction(program, last));
    }
  }
}

}  // namespace

void check_arena_sharing(const Program& program, std::span<const std::size_t> scratch_bytes,
                         const MemoryPlan& memory, const Timeline& timeline) {
  if (memory.tensors.size() != program.tensors.size() ||
      memory.scratch.size() != program.instructions.size()) {
    fail<VerificationError>("the memory plan is for another program");
  }
  const std::vector<Allocation> allocations =
      find_allocations(program, scratch_bytes, memory, timeline);

  // Who last held the bytes from each key up to the next. Order is transitive, so a newcomer needs
  // comparing only with them.
  std::map<std::size_t, const Allocation*> holders = {{0, nullptr}};
  const auto split_at = [&](std::size_t offset) {
    return holders.emplace(offset, std::prev(holders.upper_bound(offset))->second).first;
  };
  for (const Allocation& allocation : allocations) {
    check_interrupt();
    if (!allocation.offset || *allocation.offset % alignment != 0 ||
        *allocation.offset > memory.arena_bytes ||
        allocation.bytes > memory.arena_bytes - *allocation.offset) {
      fail<VerificationError>("{} has no aligned place inside the arena",
                              describe(program, allocation));
    }
    const auto begin = split_at(*allocation.offset);
    const auto end = split_at(*allocation.offset + allocation.bytes);
    for (auto held = begin; held != end; ++held) {
      if (held->second != nullptr) check_handover(program, timeline, *held->second, allocation);
    }
    holders.erase(std::next(begin), end);
    begin->second = &allocation;
  }
}

}  // namespace braid::scheduler
