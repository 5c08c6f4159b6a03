#include <braid/scheduler/planning/live_memory.h>
#include <braid/scheduler/planning/memory_plan.h>

#include <algorithm>
#include <deque>
#include <optional>

namespace braid::scheduler {
namespace {

/// A temporary or an instruction's scratch.
struct Claim {
  std::size_t bytes = 0;
  std::vector<InstructionId> users;  ///< In rising order.
  std::vector<InstructionId> writers;
};

/// In order of first use.
std::vector<Claim> find_claims(const Program& program, std::span<const std::size_t> scratch_bytes) {
  std::vector<Claim> claims;
  std::vector<std::optional<std::size_t>> claim_of(program.tensors.size());
  for (InstructionId id = 0; id < program.instructions.size(); ++id) {
    const auto use = [&](const View& view, bool writes) {
      if (!is_in_arena(program, view)) return;
      auto& claim = claim_of[view.tensor];
      if (!claim) {
        claim = claims.size();
        claims.push_back({aligned(program.tensors[view.tensor].type.bytes())});
      }
      claims[*claim].users.push_back(id);
      if (writes) claims[*claim].writers.push_back(id);
    };
    for (const View& view : program.instructions[id].inputs) use(view, false);
    for (const View& view : program.instructions[id].outputs) use(view, true);
    if (scratch_bytes[id] > 0) claims.push_back({aligned(scratch_bytes[id]), {id}, {id}});
  }
  return claims;
}

void append(std::vector<InstructionId>& list, const std::vector<InstructionId>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

}  // namespace

void limit_live_memory(const Program& program, std::span<const std::size_t> scratch_bytes,
                       std::size_t live_limit, Dependencies& dependencies) {
  const std::vector<Claim> claims = find_claims(program, scratch_bytes);
  std::deque<Claim> givers(claims.begin(), claims.end());
  std::ranges::stable_sort(givers, {}, [](const Claim& claim) { return claim.users.back(); });

  // A longer list is awaited once, by an instruction that then stands for it. That costs overlap,
  // but repeating it would take quadratic memory.
  constexpr std::size_t longest_repeated = 32;
  for (const Claim& claim : claims) {
    const InstructionId first = claim.users.front();
    const std::size_t unused = std::min(live_limit, claim.bytes);
    live_limit -= unused;
    std::size_t wanted = claim.bytes - unused;
    std::vector<InstructionId> awaited;
    // What no earlier work can give is taken beyond the limit. The claim is itself among the
    // givers, so they cannot run out.
    while (wanted > 0 && givers.front().users.back() < first) {
      Claim& giver = givers.front();
      append(awaited, giver.users);
      if (giver.users.size() > longest_repeated) giver.users = {first};
      const std::size_t given = std::min(wanted, giver.bytes);
      wanted -= given;
      if ((giver.bytes -= given) == 0) givers.pop_front();
    }
    append(dependencies[first], awaited);
    if (awaited.size() > longest_repeated) awaited = {first};
    for (const InstructionId id : claim.writers) {
      if (id != first) append(dependencies[id], awaited);
    }
  }
  for (std::vector<InstructionId>& sources : dependencies) {
    std::ranges::sort(sources);
    sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
  }
}

}  // namespace braid::scheduler
