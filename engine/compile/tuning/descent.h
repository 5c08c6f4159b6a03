#pragma once

#include <braid/engine/compile/tuning/shortlist.h>

#include <functional>
#include <span>

namespace braid::tuning {

/// Alone, a kernel has the card and the cache to itself, and nothing starts early beside it. So for
/// each list in turn this tries the candidates in `plan` itself, and keeps the one with which
/// `time_plan_us` is least. It stops early if `may_go_on`, told how many lists are done, says no.
void descend(scheduler::LoweredPlan& plan, std::span<const Shortlist> lists,
             const std::function<double()>& time_plan_us,
             const std::function<bool(std::size_t done)>& may_go_on);

}  // namespace braid::tuning
