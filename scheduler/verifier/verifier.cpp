#include <braid/ir/require.h>
#include <braid/scheduler/verifier/checks.h>
#include <braid/scheduler/verifier/verifier.h>

namespace braid::scheduler {
namespace {

void check_order(const Program& program, const Timeline& timeline) {
  check_races(program, timeline);
  for (InstructionId id = 0; id < program.instructions.size(); ++id) {
    for (const InstructionId earlier : program.instructions[id].after) {
      if (timeline.precedes(earlier, id)) continue;
      fail<VerificationError>("{} is declared to come after {}, but does not wait for it",
                              describe_instruction(program, id),
                              describe_instruction(program, earlier));
    }
  }
  for (const InstructionId id : timeline.launches()) {
    if (!timeline.follows_start(id)) {
      fail<VerificationError>("{} can start before the run does",
                              describe_instruction(program, id));
    }
    if (!timeline.precedes_end(id)) {
      fail<VerificationError>("the run can end before {} does", describe_instruction(program, id));
    }
  }
}

}  // namespace

void verify(const Program& program, std::span<const std::size_t> scratch_bytes,
            const Schedule& schedule, const MemoryPlan& memory) {
  const Timeline timeline(program, schedule);
  check_order(program, timeline);
  check_arena_sharing(program, scratch_bytes, memory, timeline);
}

void verify_order(const Program& program, const Schedule& schedule) {
  check_order(program, Timeline(program, schedule));
}

}  // namespace braid::scheduler
