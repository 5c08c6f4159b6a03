#pragma once

#include <braid/engine/instance.h>
#include <braid/engine/runtime/interruptible_mutex.h>
#include <braid/scheduler/execution/plan_runner.h>

#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace braid {

/// A workspace on the plan's device, and of its priority.
[[nodiscard]] std::shared_ptr<scheduler::Workspace> workspace_for(const Plan& plan, bool is_shared);

/// A plan's runner, and the checks on a caller's arguments.
struct Instance::Parts {
  /// `inputs` are those of the first call, if that is a `run_on`.
  Parts(const Plan& source, std::shared_ptr<scheduler::Workspace> workspace,
        std::span<const CallerBuffer> inputs = {});

  /// Throws InputError, with the names that there are.
  [[nodiscard]] TensorId find(Role role, std::string_view name);

  /// In the program's order. Throws InputError unless they are just its inputs.
  [[nodiscard]] std::vector<Array> in_order(const NamedArrays& inputs);

  void run_on(std::span<const CallerBuffer> inputs, std::span<const CallerBuffer> outputs,
              CUstream_st* stream);

  Plan plan;
  scheduler::PlanRunner runner;
  std::map<Role, std::map<std::string_view, TensorId>> ids;
  std::vector<scheduler::ExternalBuffer> externals;  ///< Kept, so that calls need not allocate.
  InterruptibleMutex turn;
};

}  // namespace braid
