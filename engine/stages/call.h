#pragma once

#include <braid/engine/stages/plans.h>

#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace braid::stages {

/// Runs a plan on a buffer for each input and then each output, and waits for it.
using RunPlan = std::function<void(const std::shared_ptr<CachedPlan>& plan,
                                   std::span<const scheduler::ExternalBuffer> buffers)>;

/// Runs a graph from its first stage, on the names in `scope`, and gives its outputs. The calling
/// thread decides between the stages.
[[nodiscard]] std::vector<Item> run_stages(const onnx_import::Stage& first, Scope scope,
                                           Plans& plans, Memory& memory, const RunPlan& run_plan);

}  // namespace braid::stages
