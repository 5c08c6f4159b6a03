#include <braid/engine/compile/tuning/findings.h>
#include <braid/engine/options.h>

#include <nlohmann/json.hpp>

#include <algorithm>

namespace braid {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Assignment, instruction, stream)

namespace scheduler {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cost, us, share)
}  // namespace scheduler

namespace tuning {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TimedSchedule, stream_limit, assignments)
namespace {

/// Checkpoints store findings, so their keys must not change.
constexpr const char* schedule_key = "pace";

/// The library would cast any other number, even one that does not fit.
bool holds_only_counts(const nlohmann::json& schedule) {
  const auto is_whole = [](const nlohmann::json& assignment) {
    return assignment.at("instruction").is_number_unsigned() &&
           assignment.at("stream").is_number_unsigned();
  };
  const nlohmann::json& assignments = schedule.at("assignments");
  return schedule.at("stream_limit").is_number_unsigned() &&
         std::all_of(assignments.begin(), assignments.end(), is_whole);
}

}  // namespace

std::string to_text(const Findings& findings) {
  const nlohmann::json root = {{"merges", findings.merges},
                               {"program", findings.program},
                               {schedule_key, findings.schedule},
                               {"choices", findings.choices},
                               {"costs", findings.costs}};
  return root.dump();
}

std::optional<Findings> parse_findings(const std::string& text) {
  try {
    const nlohmann::json root = nlohmann::json::parse(text);
    if (!holds_only_counts(root.at(schedule_key))) return std::nullopt;
    Findings findings;
    root.at("merges").get_to(findings.merges);
    root.at("program").get_to(findings.program);
    root.at(schedule_key).get_to(findings.schedule);
    root.at("choices").get_to(findings.choices);
    root.at("costs").get_to(findings.costs);
    const auto is_sound = [](const scheduler::Cost& cost) {
      return cost.us >= 0 && cost.us <= 1e9 && cost.share >= 0 && cost.share <= 1;
    };
    if (findings.costs.size() != findings.choices.size() ||
        findings.schedule.stream_limit > Options::most_streams ||
        !std::ranges::all_of(findings.costs, is_sound))
      return std::nullopt;
    return findings;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace tuning
}  // namespace braid
