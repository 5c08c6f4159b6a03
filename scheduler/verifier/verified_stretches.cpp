#include <braid/ir/operator.h>
#include <braid/ir/require.h>
#include <braid/scheduler/verifier/verified_stretches.h>
#include <braid/scheduler/verifier/verifier.h>

#include <map>
#include <utility>

namespace braid::scheduler {
namespace {

using Kind = Command::Kind;

/// Spells out each graph as commands, with the stream that launches it for its origin, and with
/// events of its own.
class Expansion {
 public:
  Expansion(const Program& program, const StretchSchedule& cut)
      : program_(program), whole_{cut.outer.streams, cut.outer.events} {
    const std::size_t instructions = program.instructions.size();
    for (const Command& command : cut.outer.commands) {
      const bool is_launch = command.kind == Kind::Launch;
      const std::size_t subjects =
          is_launch ? instructions + cut.stretches.size() : cut.outer.events;
      if (command.stream >= cut.outer.streams || command.subject >= subjects)
        fail<VerificationError>("a command's stream or subject is not there");
      if (is_launch && command.subject >= instructions) {
        add(cut.stretches[command.subject - instructions], command.stream);
      } else {
        whole_.commands.push_back(command);
      }
    }
  }

  [[nodiscard]] const Schedule& whole() const { return whole_; }

 private:
  void add(const Stretch& stretch, std::size_t origin) {
    for (const auto& [kind, stream, subject] : stretch.schedule.commands) {
      if (kind == Kind::Launch && subject < program_.instructions.size() &&
          is_uncapturable(program_.instructions[subject]))
        fail<VerificationError>("{} is in a graph", describe_instruction(program_, subject));
      whole_.commands.push_back({kind,
                                 stream == stretch.origin ? origin : side_stream(origin, stream),
                                 kind == Kind::Launch ? subject : whole_.events + subject});
    }
    whole_.events += stretch.schedule.events;
  }

  /// A stream runs one whole graph after another, so their sharing side streams claims no more.
  std::size_t side_stream(std::size_t origin, std::size_t stream) {
    const auto [entry, is_new] = side_streams_.try_emplace({origin, stream}, whole_.streams);
    if (is_new) ++whole_.streams;
    return entry->second;
  }

  const Program& program_;
  Schedule whole_;
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> side_streams_;
};

}  // namespace

VerifiedStretches::VerifiedStretches(const VerifiedPlan& plan, StretchSchedule schedule)
    : schedule_(std::move(schedule)) {
  verify(plan.program, plan.scratch_bytes(), Expansion(plan.program, schedule_).whole(),
         plan.memory);
}

}  // namespace braid::scheduler
