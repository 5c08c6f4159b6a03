#include <braid/engine/compile/tuning/shortlist.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/scheduler/parallel_for.h>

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
    if (is_new) lists.push_back({.favourite = {plan.kernels[id]}});
    lists[entry->second].instructions.push_back(id);
  }
  return lists;
}

/// Besides the favourite, for the first of the instructions and for the one with the most rivals.
std::set<std::string> other_choices(const Shortlist& list, const scheduler::LoweredPlan& plan,
                                    const std::vector<KernelOptions>& options) {
  const auto rivals_of = [&](InstructionId id) { return options[id].rivals; };
  std::set<std::string> choices;
  for (const InstructionId id :
       std::set{list.instructions.front(), std::ranges::max(list.instructions, {}, rivals_of)}) {
    for (std::string& choice :
         plan.device->worth_timing(plan.program.instructions[id], options[id]))
      choices.insert(std::move(choice));
  }
  choices.erase(list.favourite.kernel->choice);
  return choices;
}

/// Among its neighbours a kernel can make up a few microseconds, or a good part of a short time.
void keep_the_promising(std::vector<Contender>& contenders) {
  const auto score = [](const Contender& contender) {
    return contender.alone_us + contender.kernel->hold_up_us;
  };
  std::ranges::stable_sort(contenders, {}, score);
  const double best_us = score(contenders.front());
  const double limit_us = best_us + std::min(0.6 * best_us, 3 + 0.03 * best_us);
  std::erase_if(contenders, [&](const Contender& other) { return score(other) > limit_us; });
}

}  // namespace

std::vector<Shortlist> draw_up_shortlists(const scheduler::LoweredPlan& plan,
                                          const KernelOptions& options, const Report& report) {
  const std::vector<KernelOptions> each = scheduler::options_for_each(plan, options);
  std::vector<Shortlist> lists = group_alike(plan, each);

  struct Entry {
    Shortlist* list;
    std::string choice;
    Contender contender;
  };
  std::vector<Entry> entries;
  for (Shortlist& list : lists) {
    entries.push_back({&list, list.favourite.kernel->choice, list.favourite});
    check_interrupt();
    for (const std::string& choice : other_choices(list, plan, each))
      entries.push_back({&list, choice});
  }

  std::mutex reporting;
  std::size_t done = 0;
  scheduler::parallel_for(entries.size(), [&](std::size_t index) {
    check_interrupt();
    auto& [list, choice, contender] = entries[index];
    const InstructionId id = list->instructions.front();
    KernelOptions own = each[id];
    own.choice = choice;
    if (!contender.kernel) contender.kernel = scheduler::lower_one(plan, id, own);
    // A choice that turns out not to apply gives some other kernel.
    if (contender.kernel->choice == choice)
      contender.alone_us = time_one(plan, id, *contender.kernel, 1);
    const std::scoped_lock lock(reporting);
    report(fmt::format("timing kernel {} of {}", ++done, entries.size()));
  });
  for (const auto& [list, choice, contender] : entries) {
    if (contender.kernel->choice == choice) list->contenders.push_back(contender);
  }
  for (Shortlist& list : lists) {
    list.favourite = list.contenders.front();
    keep_the_promising(list.contenders);
  }
  std::ranges::stable_sort(lists, std::greater{}, [](const Shortlist& list) {
    return list.contenders.front().alone_us * static_cast<double>(list.instructions.size());
  });
  return lists;
}

void adopt(scheduler::LoweredPlan& plan, const Shortlist& list, const Contender& contender) {
  for (const InstructionId id : list.instructions) {
    plan.kernels[id] = contender.kernel;
    plan.costs[id] = scheduler::Cost{contender.alone_us, contender.kernel->share}.rounded();
  }
}

}  // namespace braid::tuning
