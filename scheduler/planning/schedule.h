#pragma once

#include <braid/scheduler/planning/dependencies.h>
#include <braid/scheduler/policy.h>

#include <cstdint>
#include <vector>

namespace braid::scheduler {

/// One step of a schedule: on a stream, launch an instruction, record an event or wait for one.
struct Command {
  enum class Kind : std::uint8_t { Launch, Record, Wait };

  Kind kind;
  std::size_t stream;
  std::size_t subject;  ///< The instruction to launch, or the event.

  bool operator==(const Command&) const = default;
};

/// What each physical stream does. A run starts where stream 0 starts and ends where it ends: the
/// other streams fork from it and join it through events, so that any schedule can be captured.
struct Schedule {
  std::size_t streams = 1;
  std::size_t events = 0;

  /// In an order in which one thread can issue them, the most urgent first. Each event is recorded
  /// once, before any wait for it.
  std::vector<Command> commands;
};

/// Streams are dealt out to the execution units in turn.
[[nodiscard]] inline std::size_t unit_of_stream(std::size_t stream, std::size_t units) {
  return stream % units;
}

/// One stream, in program order.
[[nodiscard]] Schedule serial_schedule(std::size_t instructions);

/// Adds the events that `assignments` need, none of them implied by the others. Streams that have
/// no work are left out. Throws InputError unless the assignments suit the dependencies and the
/// limit.
[[nodiscard]] Schedule add_events(Assignments assignments, const Dependencies& dependencies,
                                  std::size_t stream_limit);

/// For each command, whether it is the first of some waits that by themselves put its stream after
/// all that the stream has done so far.
[[nodiscard]] std::vector<bool> find_fresh_starts(const Schedule& schedule);

}  // namespace braid::scheduler
