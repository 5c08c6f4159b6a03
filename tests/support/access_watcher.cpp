#include "support/access_watcher.h"

#include <braid/ir/view.h>

#include <algorithm>

namespace braid::testing {
namespace {

template <class Bytes>
bool share_a_byte(const Bytes& first, const Bytes& second) {
  for (auto a = first.begin(), b = second.begin(); a != first.end() && b != second.end();) {
    if (a->first < b->second && b->first < a->second) return true;
    ++(a->first < b->first ? a : b);
  }
  return false;
}

}  // namespace

void AccessWatcher::watch_explicit_edges(const Program& program) {
  for (const Instruction& instruction : program.instructions) {
    for (const InstructionId earlier : instruction.after) {
      must_follow_.emplace(instruction.name, program.instructions[earlier].name);
    }
  }
}

void AccessWatcher::observe(const Moment& moment, const Instruction& instruction,
                            const scheduler::Arguments& arguments, std::size_t scratch_bytes) {
  Observation now{moment, instruction.name};
  const std::vector<View> operands = operands_of(instruction);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const auto width = static_cast<std::int64_t>(size_of(operands[i].dtype));
    for_each_run(operands[i], [&](std::int64_t offset, std::int64_t length) {
      const std::byte* begin = arguments.operands[i] + (offset - operands[i].offset) * width;
      (i < instruction.inputs.size() ? now.reads : now.writes)
          .emplace_back(begin, begin + length * width);
    });
  }
  if (scratch_bytes > 0)
    now.writes.emplace_back(arguments.scratch, arguments.scratch + scratch_bytes);
  std::ranges::sort(now.reads);
  std::ranges::sort(now.writes);

  for (const Observation& earlier : seen_) {
    if (!earlier.moment.is_before(moment.clock) &&
        (share_a_byte(earlier.writes, now.reads) || share_a_byte(earlier.writes, now.writes) ||
         share_a_byte(earlier.reads, now.writes))) {
      reports.push_back("nothing orders '" + earlier.name + "' and '" + now.name + "'");
    }
  }
  const auto edges = must_follow_.equal_range(now.name);
  for (auto edge = edges.first; edge != edges.second; ++edge) {
    const auto earlier = std::ranges::find(seen_, edge->second, &Observation::name);
    if (earlier == seen_.end() || !earlier->moment.is_before(moment.clock)) {
      reports.push_back("'" + now.name + "' does not wait for '" + edge->second + "'");
    }
  }
  if (!run_start_.empty() && !run_start_[0].is_before(moment.clock)) {
    reports.push_back("'" + now.name + "' does not wait for the start of the run");
  }
  seen_.push_back(std::move(now));
}

void AccessWatcher::end_run(const Moment& moment, bool has_work_left) {
  const auto is_joined = [&](const Observation& seen) {
    return seen.moment.is_before(moment.clock);
  };
  if (has_work_left || !std::ranges::all_of(seen_, is_joined)) {
    reports.emplace_back("the end of the run does not wait for all of its work");
  }
  seen_.clear();
  run_start_ = {moment};
}

}  // namespace braid::testing
