#include <braid/engine/tuning/findings.h>

#include <nlohmann/json.hpp>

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
    return nlohmann::json::parse(text).get<Findings>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace tuning
}  // namespace braid
