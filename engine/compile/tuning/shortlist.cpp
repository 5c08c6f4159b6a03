#include <braid/engine/compile/tuning/shortlist.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/ir/parallel_for.h>

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <tuple>

namespace braid::tuning {
namespace {

using scheduler::KernelOptions;

std::vector<Shortlist> group_alike(const scheduler::LoweredPlan& plan,
                                   const std::vector<KernelOptions>& options) {
  std::vector<Shortlist> lists;
  std::map<std::tuple<std::string, std::uint64_t, bool>, std::size_t> list_of;
  for (InstructionId id = 0; id < plan.kernels.size(); ++id) {
    const Instruction& instruction = plan.program.instructions[id];
    // A user's own work may do anything, so it is never run just to be timed.
    if (!plan.kernels[id] || is_opaque(instruction)) continue;
    const auto [entry, is_new] = list_of.try_emplace(
        {signature_of(instruction), options[id].constant_inputs, options[id].is_factor_rounded},
        lists.size());
    if (is_new) lists.push_back({.default_kernel = {plan.kernels[id]}});
    lists[entry->second].instructions.push_back(id);
  }
  return lists;
}

/// Besides the default, for the first instruction and for the one with the most concurrent kernels.
std::set<std::string> other_choices(const Shortlist& list, const scheduler::LoweredPlan& plan,
                                    const std::vector<KernelOptions>& options) {
  const auto concurrency_of = [&](InstructionId id) { return options[id].concurrent_kernels; };
  std::set<std::string> choices;
  for (const InstructionId id : std::set{list.instructions.front(),
                                         std::ranges::max(list.instructions, {}, concurrency_of)}) {
    for (std::string& choice :
         plan.device->worth_timing(plan.program.instructions[id], options[id]))
      choices.insert(std::move(choice));
  }
  choices.erase(list.default_kernel.kernel->choice);
  return choices;
}

/// Among its neighbours a kernel can make up a few microseconds, or a good part of a short time.
void keep_the_promising(std::vector<TimedKernel>& candidates) {
  const auto score = [](const TimedKernel& candidate) {
    return candidate.alone_us + candidate.kernel->hold_up_us;
  };
  std::ranges::stable_sort(candidates, {}, score);
  const double best_us = score(candidates.front());
  const double limit_us = best_us + std::min(0.6 * best_us, 3 + 0.03 * best_us);
  std::erase_if(candidates, [&](const TimedKernel& other) { return score(other) > limit_us; });
}

}  // namespace

std::vector<Shortlist> make_shortlists(const scheduler::LoweredPlan& plan,
                                       const KernelOptions& options, const Report& report) {
  const std::vector<KernelOptions> each = scheduler::options_for_each(plan, options);
  std::vector<Shortlist> lists = group_alike(plan, each);

  struct Entry {
    Shortlist* list;
    std::string choice;
    TimedKernel candidate;
  };
  std::vector<Entry> entries;
  for (Shortlist& list : lists) {
    entries.push_back({&list, list.default_kernel.kernel->choice, list.default_kernel});
    check_interrupt();
    for (const std::string& choice : other_choices(list, plan, each))
      entries.push_back({&list, choice});
  }

  std::mutex reporting;
  std::size_t done = 0;
  parallel_for(entries.size(), [&](std::size_t index) {
    check_interrupt();
    auto& [list, choice, candidate] = entries[index];
    const InstructionId id = list->instructions.front();
    KernelOptions own = each[id];
    own.choice = choice;
    if (!candidate.kernel) candidate.kernel = scheduler::lower_one(plan, id, own);
    // A choice that turns out not to apply gives some other kernel.
    if (candidate.kernel->choice == choice)
      candidate.alone_us = time_one(plan, id, *candidate.kernel, 1);
    const std::scoped_lock lock(reporting);
    report(fmt::format("timing kernel {} of {}", ++done, entries.size()));
  });
  for (const auto& [list, choice, candidate] : entries) {
    if (candidate.kernel->choice == choice) list->candidates.push_back(candidate);
  }
  for (Shortlist& list : lists) {
    list.default_kernel = list.candidates.front();
    keep_the_promising(list.candidates);
  }
  std::ranges::stable_sort(lists, std::greater{}, [](const Shortlist& list) {
    return list.candidates.front().alone_us * static_cast<double>(list.instructions.size());
  });
  return lists;
}

void adopt(scheduler::LoweredPlan& plan, const Shortlist& list, const TimedKernel& candidate) {
  for (const InstructionId id : list.instructions) {
    plan.kernels[id] = candidate.kernel;
    plan.costs[id] = scheduler::Cost{candidate.alone_us, candidate.kernel->share}.rounded();
  }
}

void descend(scheduler::LoweredPlan& plan, std::span<const Shortlist> lists,
             const std::function<double()>& time_plan_us,
             const std::function<bool(std::size_t)>& may_go_on) {
  constexpr double least_gain_us = 0.1;
  for (std::size_t done = 0; done < lists.size() && may_go_on(done); ++done) {
    const Shortlist& list = lists[done];
    const InstructionId first = list.instructions.front();
    const auto time_with = [&](const TimedKernel& candidate) {
      adopt(plan, list, candidate);
      return time_plan_us();
    };
    TimedKernel best{plan.kernels[first], plan.costs[first].us};
    const TimedKernel holder = best;
    double best_us = 0;
    for (const TimedKernel& candidate : list.candidates) {
      if (candidate.kernel == holder.kernel || !may_go_on(done)) continue;
      if (best_us == 0) best_us = time_with(best);
      if (time_with(candidate) > best_us - least_gain_us) continue;
      // Both again, since the clocks drift, and the least of many times is a lucky one.
      best_us = time_with(best);
      if (const double time_us = time_with(candidate); time_us <= best_us - least_gain_us) {
        best = candidate;
        best_us = time_us;
      }
    }
    adopt(plan, list, best);
  }
}

}  // namespace braid::tuning
