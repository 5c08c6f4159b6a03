#include <braid/engine/compile/tuning/race.h>
#include <braid/engine/compile/tuning/tune.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/scheduler/verifier/verified_plan.h>

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>

namespace braid::tuning {
namespace {

using scheduler::LoweredPlan;

/// So that one runner can try them all.
scheduler::TunablePlan with_room_for_candidates(LoweredPlan plan,
                                                const std::vector<Shortlist>& lists) {
  std::vector<std::size_t> scratch_bytes = plan.scratch_bytes();
  for (const Shortlist& list : lists) {
    for (const TimedKernel& candidate : list.candidates) {
      for (const InstructionId id : list.instructions)
        scratch_bytes[id] = std::max(scratch_bytes[id], candidate.kernel->scratch_bytes);
    }
  }
  plan.memory = plan_memory(plan.program, scratch_bytes, plan.schedule);
  return {std::move(plan), std::move(scratch_bytes)};
}

void choose_among_neighbours(LoweredPlan& plan, const std::vector<Shortlist>& lists,
                             Time::time_point deadline, const Report& report) {
  scheduler::TunablePlan trial = with_room_for_candidates(plan, lists);
  scheduler::PlanRunner runner(trial.verified(), scheduler::Submission::Replay);
  descend(
      plan, lists,
      [&] {
        trial.take_kernels_of(plan);
        runner.notice_new_kernels();
        return median_run_us(runner, std::chrono::microseconds(1500));
      },
      [&](std::size_t done) {
        report(fmt::format("trying kernels in the plan: {} of {} kinds done", done, lists.size()));
        return Time::now() < deadline;
      });
}

/// A kernel's share is how much each further copy of it slows the others.
scheduler::Cost measure_cost(const LoweredPlan& plan, InstructionId id) {
  const double alone_us = time_one(plan, id, *plan.kernels[id], 1);
  // A long kernel needs only a few copies, which spares memory.
  const std::size_t copies = alone_us < 50 ? scheduler::Device::most_copies : 3;
  const double contended_us = time_one(plan, id, *plan.kernels[id], copies);
  const double share = (contended_us / alone_us - 1) / static_cast<double>(copies - 1);
  return scheduler::Cost{alone_us, std::clamp(share, 0.0, 1.0)}.rounded();
}

void measure_costs(LoweredPlan& plan, const std::vector<Shortlist>& lists, const Report& report) {
  for (const Shortlist& list : lists) {
    report("timing kernels side by side");
    check_interrupt();
    // The default kernels of alike instructions can differ, with their places in the graph.
    std::map<std::string, scheduler::Cost> costs;
    for (const InstructionId id : list.instructions) {
      const auto [entry, is_new] = costs.try_emplace(plan.kernels[id]->choice);
      if (is_new) entry->second = measure_cost(plan, id);
      plan.costs[id] = entry->second;
    }
  }
}

void adopt_best_alone(LoweredPlan& plan, const std::vector<Shortlist>& lists) {
  for (const Shortlist& list : lists) adopt(plan, list, list.candidates.front());
}

TimedSchedule tune_as_a_whole(LoweredPlan& plan, const std::vector<Shortlist>& lists,
                              const Report& report) {
  const TimedSchedule best_alone = try_stream_limits(plan, report);
  for (const Shortlist& list : lists) adopt(plan, list, list.default_kernel);
  TimedSchedule timed = try_stream_limits(plan, report);
  if (best_alone.us < timed.us) {
    adopt_best_alone(plan, lists);
    timed = best_alone;
  }

  // The best kernels depend on the schedule, and the best schedule on the kernels.
  const Time::time_point deadline = Time::now() + std::chrono::seconds(7);
  const auto choose_kernels = [&] {
    apply_schedule(plan, timed);
    choose_among_neighbours(plan, lists, deadline, report);
    timed = time_schedule(plan, std::move(timed));
  };
  choose_kernels();
  if (Time::now() > deadline) return timed;
  if (TimedSchedule other = try_stream_limits(plan, report); other.us < timed.us)
    timed = std::move(other);
  timed = try_variations(plan, std::move(timed));
  choose_kernels();
  return timed;
}

}  // namespace

TimedSchedule tune(LoweredPlan& plan, const scheduler::KernelOptions& options,
                   const Report& report) {
  const std::vector<Shortlist> lists = make_shortlists(plan, options, report);
  LoweredPlan untuned = plan;
  adopt_best_alone(plan, lists);
  TimedSchedule timed;
  if (std::ranges::none_of(plan.program.instructions, is_opaque)) {
    timed = tune_as_a_whole(plan, lists, report);
    report("timing the tuned plan against the default one");
    timed = keep_the_faster(plan, std::move(timed), std::move(untuned), time_us);
  }
  measure_costs(plan, lists, report);
  return timed;
}

}  // namespace braid::tuning
