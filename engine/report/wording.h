#pragma once

// The phrases that the forms of a report share. None holds a control character.

#include <braid/engine/printable.h>
#include <braid/engine/report/analysis.h>

#include <string>
#include <string_view>

namespace braid::report {

/// `printable`, and short enough for a line or two.
[[nodiscard]] std::string abridged(std::string_view text);

[[nodiscard]] std::string in_time_units(double us);
[[nodiscard]] std::string in_binary_units(std::size_t bytes);

/// "1 event", "2 events"
[[nodiscard]] std::string counted(std::size_t count, std::string_view noun);

/// "#7 matmul 'head0/query'"
[[nodiscard]] std::string title_of(const Program& program, InstructionId id);

/// "'x' (float32[4, 8])", or "tensor 3 (float32[4, 8])"
[[nodiscard]] std::string tensor_title(const Program& program, TensorId id);

/// "cuda:0 (NVIDIA H100), mode graph, float32, policy P"
[[nodiscard]] std::string settings_of(const Analysis& analysis);

/// "estimated costs", or "measured costs for NVIDIA H100" if that is not the plan's device
[[nodiscard]] std::string costs_of(const PlanSummary& summary);

/// What limits a plan, and what to do about it.
struct Verdict {
  std::string_view key;
  std::string cause;
  std::string advice;
};

[[nodiscard]] Verdict verdict_on(const Analysis& analysis);

[[nodiscard]] std::string reason_for(const Program& program, const Wait& wait);
[[nodiscard]] std::string means_of(const Analysis& analysis, const Wait& wait);

}  // namespace braid::report
