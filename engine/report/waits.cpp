#include <braid/engine/report/wording.h>
#include <braid/ir/parse_number.h>
#include <braid/ir/region.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <set>

namespace braid::report {
namespace {

template <class Item>
bool has(const std::vector<Item>& items, const Item& item) {
  return std::ranges::find(items, item) != items.end();
}

template <class Test>
std::vector<InstructionId> with_name(const Program& program, Test test) {
  std::vector<InstructionId> found;
  for (InstructionId id = 0; id < program.instructions.size(); ++id) {
    if (test(program.instructions[id].name)) found.push_back(id);
  }
  return found;
}

}  // namespace

std::vector<Conflict> conflicts_between(const Instruction& earlier, const Instruction& later) {
  std::vector<Conflict> conflicts;
  const auto add = [&](const auto& before, const auto& after, Hazard hazard) {
    for (const View& a : before) {
      for (const View& b : after) {
        const Conflict conflict{a.tensor, hazard};
        if (a.tensor == b.tensor && !has(conflicts, conflict) && overlaps(a, b))
          conflicts.push_back(conflict);
      }
    }
  };
  add(earlier.outputs, later.inputs, Hazard::ReadAfterWrite);
  add(earlier.inputs, later.outputs, Hazard::WriteAfterRead);
  add(earlier.outputs, later.outputs, Hazard::WriteAfterWrite);
  return conflicts;
}

std::vector<Wait> waits_of(const Analysis& analysis, InstructionId id) {
  const std::vector<Instruction>& instructions = analysis.program().instructions;
  const Placement& placement = analysis.summary.placements[id];
  std::set<InstructionId> sources(placement.depends_on.begin(), placement.depends_on.end());
  sources.insert(placement.waits_for.begin(), placement.waits_for.end());
  if (const auto previous = analysis.previous[id]) sources.insert(*previous);

  std::vector<Wait> waits;
  for (const InstructionId source : sources) {
    Means means = has(placement.waits_for, source) ? Means::Event : Means::OtherWaits;
    if (analysis.summary.placements[source].physical_stream == placement.physical_stream)
      means = Means::Stream;
    waits.push_back({source, means, conflicts_between(instructions[source], instructions[id]),
                     has(instructions[id].after, source)});
  }
  std::ranges::stable_sort(waits, std::greater{},
                           [&](const Wait& wait) { return analysis.times[wait.source].end_us; });
  return waits;
}

std::vector<InstructionId> find_instructions(const Program& program, std::string_view word) {
  BRAID_REQUIRE(!word.empty(), "give an instruction's name, or its number, as in '#7'");
  const std::size_t count = program.instructions.size();
  const bool is_marked = word.starts_with('#');
  const auto number = parse_number<InstructionId>(word.substr(is_marked ? 1 : 0));
  const bool is_number = number && *number < count;
  // Each instruction must be within reach, whatever the others are called.
  if (is_number && is_marked) return {*number};

  auto found = with_name(program, [&](const std::string& name) { return name == word; });
  if (!found.empty()) return found;
  if (is_number) return {*number};
  found = with_name(program, [&](const auto& name) { return name.find(word) != name.npos; });
  BRAID_REQUIRE(!found.empty(),
                "none of the plan's {} instructions is called '{}'; a pass may have merged it into "
                "another",
                count, abridged(word));

  const std::string& first = program.instructions[found.front()].name;
  if (std::ranges::all_of(found, [&](auto id) { return program.instructions[id].name == first; }))
    return found;
  constexpr std::size_t most_listed = 8;
  std::string list;
  for (std::size_t i = 0; i < std::min(found.size(), most_listed); ++i)
    list += "\n  " + title_of(program, found[i]);
  fail("'{}' is part of the names of {} instructions; give more of one, or its number:{}{}",
       abridged(word), found.size(), list, found.size() > most_listed ? "\n  ..." : "");
}

}  // namespace braid::report
