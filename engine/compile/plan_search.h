#pragma once

#include <braid/engine/compile/compile_cache.h>
#include <braid/engine/compile/provenance.h>
#include <braid/engine/options.h>
#include <braid/ir/program.h>
#include <braid/scheduler/planning/lowered_plan.h>

#include <memory>

namespace braid {

/// Runs the passes and lowers the result, which still needs a schedule. With tuning, it keeps the
/// kernels with which the whole plan is fastest. They do not depend on the mode, streams,
/// threads or policy, so all of those give the same bits.
[[nodiscard]] scheduler::LoweredPlan search_for_plan(
    Program program, const std::shared_ptr<scheduler::Device>& device, const Options& options,
    CompileCache& cache, Provenance& provenance);

}  // namespace braid
