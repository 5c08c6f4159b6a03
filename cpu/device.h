#pragma once

#include <braid/ir/evaluator.h>
#include <braid/scheduler/device/device.h>

#include <memory>

namespace braid::cpu {

/// The host's processor. A stream runs each kernel at once, on the thread that submits it, so all
/// parallelism comes from the plan.
[[nodiscard]] std::shared_ptr<scheduler::Device> make_device();

/// Runs instructions with the same kernels.
[[nodiscard]] const Evaluator& evaluator();

}  // namespace braid::cpu
