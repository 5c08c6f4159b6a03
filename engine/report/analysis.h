#pragma once

#include <braid/engine/report.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace braid::report {

struct Interval {
  double start_us = 0;
  double end_us = 0;

  [[nodiscard]] double length_us() const { return end_us - start_us; }
};

/// Whichever sets the highest floor under the time of a run, unless a memory budget costs much.
enum class Limit : std::uint8_t { Chain, Capacity, Launch, Threads, Streams, Waits, Saved, Memory };

/// What else decides a plan's limit.
struct Circumstances {
  bool is_for_cpu = false;    ///< There a kernel runs on the thread that launches it.
  bool is_from_file = false;  ///< The schedule is a file's, whose reasons are not known.
};

[[nodiscard]] Limit limit_of(const PlanSummary& summary, const Options& options,
                             Circumstances circumstances = {});

/// A GPU starts a kernel while the one before it still runs, and then holds it back. This moves
/// that time from the span to its `early_us`, so that the spans of a stream do not overlap. It
/// leaves them in order of time.
void settle_early_starts(std::vector<KernelSpan>& kernels, const PlanSummary& summary);

/// What all the forms of a report share.
struct Analysis {
  Analysis(const Plan& source, Measurement measured);

  [[nodiscard]] const Program& program() const { return named_program; }
  [[nodiscard]] std::size_t size() const { return times.size(); }
  [[nodiscard]] bool is_traced() const {
    return !measurement.kernels.empty() || !measurement.launches.empty();
  }

  /// As traced, or else its cost, which is its time with the device to itself.
  [[nodiscard]] double duration_us(InstructionId id) const {
    return is_traced() ? times[id].length_us() : summary.placements[id].cost_us;
  }

  /// Against one stream, given any number of streams, and events that cost nothing.
  [[nodiscard]] double best_speedup() const;
  [[nodiscard]] double predicted_speedup() const;

  Plan plan;
  Program named_program;  ///< The plan's, with each instruction's `name_in_reports`.
  PlanSummary summary;
  Measurement measurement;

  // These are traced if there is a trace, and otherwise predicted.
  std::vector<Interval> times;  ///< From the start of the first instruction.
  double origin_us = 0;         ///< When that was, by the measurement's clock.
  double span_us = 0;
  double busy_us = 0;  ///< The sum of `times`.
  std::vector<InstructionId> critical_path;
  std::vector<bool> is_critical;
  double critical_us = 0;

  std::vector<std::optional<InstructionId>> previous;  ///< On the same physical stream.
};

// Why an instruction starts when it does.

enum class Hazard : std::uint8_t { ReadAfterWrite, WriteAfterRead, WriteAfterWrite };

struct Conflict {
  TensorId tensor;
  Hazard hazard;
  bool operator==(const Conflict&) const = default;
};

/// What keeps an instruction behind another.
enum class Means : std::uint8_t {
  Stream,      ///< They share a physical stream.
  Event,       ///< It waits for an event that was recorded after the other.
  OtherWaits,  ///< The events that it or its stream waits for anyway imply it.
};

/// One earlier instruction that an instruction waits for, and why.
struct Wait {
  InstructionId source;
  Means means;
  std::vector<Conflict> conflicts;
  bool is_explicit = false;

  /// Otherwise only the schedule made it wait.
  [[nodiscard]] bool is_needed() const { return is_explicit || !conflicts.empty(); }
};

[[nodiscard]] std::vector<Conflict> conflicts_between(const Instruction& earlier,
                                                      const Instruction& later);

/// Its dependencies, its events and the one before it on its stream. The last to end comes first.
[[nodiscard]] std::vector<Wait> waits_of(const Analysis& analysis, InstructionId id);

/// The instructions that a user's word means. Throws InputError if there are none, or if it is only
/// a part of several names.
[[nodiscard]] std::vector<InstructionId> find_instructions(const Program& program,
                                                           std::string_view word);

}  // namespace braid::report

struct braid::Report::Parts : report::Analysis {
  using Analysis::Analysis;
};
