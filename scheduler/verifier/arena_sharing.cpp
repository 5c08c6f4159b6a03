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
struct Tenant {
  std::optional<TensorId> tensor;
  std::optional<std::size_t> offset;
  std::size_t bytes;
  std::map<std::size_t, std::pair<InstructionId, InstructionId>>
      users;  // First and last, by stream.
};

std::string describe(const Program& program, const Tenant& tenant) {
  if (tenant.tensor) return describe_tensor(program, *tenant.tensor);
  return "the scratch of " + describe_instruction(program, tenant.users.begin()->second.first);
}

/// In order of first use.
std::vector<Tenant> find_tenants(const Program& program, std::span<const std::size_t> scratch_bytes,
                                 const MemoryPlan& memory, const Timeline& timeline) {
  std::vector<Tenant> tenants;
  std::map<TensorId, std::size_t> tenant_of;
  for (const InstructionId id : timeline.launches()) {
    check_interrupt();
    const auto add_user = [&](Tenant& tenant) {
      tenant.users.try_emplace(timeline.stream_of(id), id, id).first->second.second = id;
    };
    for (const View& view : operands_of(program.instructions[id])) {
      const Tensor& tensor = program.tensors[view.tensor];
      if (tensor.role != Role::Temporary || tensor.on_host || view.size() == 0) continue;
      const auto [entry, is_new] = tenant_of.try_emplace(view.tensor, tenants.size());
      if (is_new)
        tenants.push_back({view.tensor, memory.tensors[view.tensor], tensor.type.bytes()});
      add_user(tenants[entry->second]);
    }
    if (scratch_bytes[id] > 0) {
      tenants.push_back({std::nullopt, memory.scratch[id], scratch_bytes[id]});
      add_user(tenants.back());
    }
  }
  return tenants;
}

void check_handover(const Program& program, const Timeline& timeline, const Tenant& leaving,
                    const Tenant& arriving) {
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
  const std::vector<Tenant> tenants = find_tenants(program, scratch_bytes, memory, timeline);

  // Who last held the bytes from each key up to the next. Order is transitive, so a newcomer needs
  // comparing only with them.
  std::map<std::size_t, const Tenant*> holders = {{0, nullptr}};
  const auto split_at = [&](std::size_t offset) {
    return holders.emplace(offset, std::prev(holders.upper_bound(offset))->second).first;
  };
  for (const Tenant& tenant : tenants) {
    check_interrupt();
    if (!tenant.offset || *tenant.offset % alignment != 0 || *tenant.offset > memory.arena_bytes ||
        tenant.bytes > memory.arena_bytes - *tenant.offset) {
      fail<VerificationError>("{} has no aligned place inside the arena",
                              describe(program, tenant));
    }
    const auto begin = split_at(*tenant.offset);
    const auto end = split_at(*tenant.offset + tenant.bytes);
    for (auto held = begin; held != end; ++held) {
      if (held->second != nullptr) check_handover(program, timeline, *held->second, tenant);
    }
    holders.erase(std::next(begin), end);
    begin->second = &tenant;
  }
}

}  // namespace braid::scheduler
