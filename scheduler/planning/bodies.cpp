#include <braid/scheduler/device/error_context.h>
#include <braid/scheduler/planning/bodies.h>
#include <braid/scheduler/planning/policies/policies.h>

#include <algorithm>
#include <utility>

namespace braid::scheduler {

ControlKernel::ControlKernel(Bodies plans) : bodies(std::move(plans)) {
  constexpr double decision_us = 5;
  constexpr double typical_turns = 16;  // A guess, so that the plan starts a loop early.
  const bool is_loop = bodies.size() == 1;
  name = is_loop ? "loop" : "branch";
  needs_warm_up = false;
  for (const auto& body : bodies) {
    double work_us = decision_us;
    for (const Cost& cost : body->costs) {
      work_us += cost.us;
      share = std::max(share, cost.share);
    }
    cost_us = std::max(cost_us, is_loop ? typical_turns * work_us : work_us);
    scratch_bytes = std::max(scratch_bytes, alignment + body->memory.arena_bytes);
    needs_warm_up = needs_warm_up || std::ranges::any_of(body->kernels, [](const auto& kernel) {
                      return kernel && kernel->needs_warm_up;
                    });
  }
}

std::span<const std::shared_ptr<const VerifiedPlan>> bodies_of(const LoweredPlan& plan,
                                                               InstructionId id) {
  if (plan.program.instructions[id].bodies.empty()) return {};
  return dynamic_cast<const ControlKernel&>(*plan.kernels[id]).bodies;
}

void for_each_plan(const LoweredPlan& plan, const std::function<void(const LoweredPlan&)>& visit) {
  visit(plan);
  for (InstructionId id = 0; id < plan.kernels.size(); ++id) {
    for (const auto& body : bodies_of(plan, id)) for_each_plan(*body, visit);
  }
}

std::size_t most_streams(const LoweredPlan& plan) {
  std::size_t most = 0;
  for_each_plan(plan,
                [&](const LoweredPlan& each) { most = std::max(most, each.schedule.streams); });
  return most;
}

void lower_bodies(LoweredPlan& plan, const KernelOptions& options, PlacedWeights& weights) {
  for (InstructionId id = 0; id < plan.kernels.size(); ++id) {
    ControlKernel::Bodies bodies;
    for (const auto& program : plan.program.instructions[id].bodies) {
      LoweredPlan body =
          with_error_context([&] { return describe_instruction(plan.program, id); },
                             [&] { return lower(*program, plan.device, options, {}, &weights); });
      schedule(body, {.policy = serial_policy});
      bodies.push_back(verify(std::move(body)));
    }
    if (bodies.empty()) continue;
    plan.device->prepare_conditionals();
    plan.kernels[id] = std::make_shared<ControlKernel>(std::move(bodies));
  }
}

void schedule_bodies(LoweredPlan& plan, const Scheduling& scheduling) {
  for (InstructionId id = 0; id < plan.kernels.size(); ++id) {
    ControlKernel::Bodies bodies;
    for (const auto& earlier : bodies_of(plan, id)) {
      LoweredPlan body = *earlier;
      schedule(body, scheduling);
      bodies.push_back(verify(std::move(body)));
    }
    if (!bodies.empty()) plan.kernels[id] = std::make_shared<ControlKernel>(std::move(bodies));
  }
}

}  // namespace braid::scheduler
