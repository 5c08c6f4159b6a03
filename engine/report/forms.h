#pragma once

// Each form of a report. Report says what they hold.

#include <braid/engine/report/analysis.h>

#include <span>
#include <string>

namespace braid::report {

[[nodiscard]] std::string overview_text(const Analysis& analysis);
[[nodiscard]] std::string overview_json(const Analysis& analysis);
[[nodiscard]] std::string waits_text(const Analysis& analysis, std::span<const InstructionId> ids);
[[nodiscard]] std::string waits_json(const Analysis& analysis, std::span<const InstructionId> ids);
[[nodiscard]] std::string html_page(const Analysis& analysis);
[[nodiscard]] std::string dot_graph(const Analysis& analysis);
[[nodiscard]] std::string chrome_trace_json(const Analysis& analysis);

}  // namespace braid::report
