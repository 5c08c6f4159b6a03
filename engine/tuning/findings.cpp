#include <braid/engine/options.h>
#include <braid/engine/tuning/findings.h>

#include <nlohmann/json.hpp>

#include <algorithm>

namespace braid {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Assignment, instruction, stream)

namespace scheduler {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cost, us, share)
}  // namespace scheduler

namespace tuning {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Pace, stream_limit, assignments)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Findings, merges, program, pace, choices, costs)

std::string to_text(const Findings& findings) { return nlohmann::json(findings).dump(); }

std::optional<Findings> parse_findings(const std::string& text) {
  try {
    Findings findings = nlohmann::json::parse(text).get<Findings>();
    const auto is_sound = [](const scheduler::Cost& cost) {
      return cost.us >= 0 && cost.us <= 1e9 && cost.share >= 0 && cost.share <= 1;
    };
    if (findings.costs.size() != findings.choices.size() ||
        findings.pace.stream_limit > Options::most_streams ||
        !std::ranges::all_of(findings.costs, is_sound))
      return std::nullopt;
    return findings;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace tuning
}  // namespace braid
