#pragma once

#include <braid/engine/options.h>
#include <braid/ir/program.h>
#include <braid/scheduler/plan.h>

#include <memory>

namespace braid {

/// Runs the passes and the scheduler under resolved `options`. With tuning, it times a few whole
/// plans and keeps the fastest; `may_choose_streams` lets that lower the number of streams.
[[nodiscard]] scheduler::Plan find_plan(Program program,
                                        const std::shared_ptr<scheduler::Device>& device,
                                        const Options& options, bool may_choose_streams);

}  // namespace braid
