#include <braid/engine/runtime/graph_budget.h>

namespace braid {
namespace {

constexpr std::size_t fewest_plans = 16;
constexpr std::size_t most_instructions = 2048;

// A capture costs as much as a few runs. With hundreds of sizes at random, these keep both the
// captures and the graphs to a few in a hundred. A cycle of 128 plans still counts as frequent.
constexpr std::uint64_t counted_runs = 4;
constexpr std::uint64_t frequent_within = 512;
constexpr std::uint64_t idle_after = 1024;

}  // namespace

GraphBudget::Verdict GraphBudget::note_run(Id plan, std::size_t instructions) {
  Usage& usage = plans_.try_emplace(plan, Usage{instructions}).first->second;
  usage.last_run = ++runs_;
  if (usage.is_whole) return {true};

  bool is_frequent = false;
  if (usage.runs++ % counted_runs == 0) {
    is_frequent = usage.runs > 1 && runs_ - usage.counted_since <= frequent_within;
    usage.counted_since = runs_;
  }
  if (!is_frequent && !has_room_for(instructions)) return {false};

  Verdict verdict{true};
  for (const Id other : std::vector(whole_)) {
    if (has_room_for(instructions)) break;
    if (runs_ - plans_.at(other).last_run <= idle_after) continue;
    forget(other);
    verdict.shortened.push_back(other);
  }
  usage.is_whole = true;
  whole_.push_back(plan);
  whole_instructions_ += instructions;
  return verdict;
}

void GraphBudget::forget(Id plan) {
  if (std::erase(whole_, plan) > 0) whole_instructions_ -= plans_.at(plan).instructions;
  plans_.erase(plan);
}

bool GraphBudget::has_room_for(std::size_t instructions) const {
  return whole_.size() < fewest_plans || whole_instructions_ + instructions <= most_instructions;
}

}  // namespace braid
