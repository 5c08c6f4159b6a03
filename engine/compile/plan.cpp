#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/compile/plan_search.h>
#include <braid/engine/runtime/backends.h>
#include <braid/engine/settings/names.h>
#include <braid/ir/operator.h>
#include <braid/ir/require.h>
#include <braid/scheduler/planning/policies/policies.h>

#include <tuple>
#include <utility>

namespace braid {
namespace {

/// A user's own policy takes the place of a built-in one of that name.
Policies::value_type find_policy(const Options& options) {
  Policies policies = options.custom_policies;
  policies.insert(scheduler::built_in_policies().begin(), scheduler::built_in_policies().end());
  auto found = policies.find(options.policy.empty() ? "default" : options.policy);
  if (found == policies.end()) {
    std::vector<std::string_view> names;
    for (const auto& entry : policies) names.push_back(entry.first);
    found = policies.find(names[choose_name("policy", options.policy, names)]);
  }
  BRAID_REQUIRE(found->second, "the policy '{}' has no function", found->first);
  return *found;
}

Mode resolve_mode(const Options& options, const Program& program, bool is_for_gpu) {
  if (options.check_writes) return Mode::Serial;
  if (options.mode != Mode::Auto) return options.mode;
  return is_for_gpu && !first_uncapturable(program) ? Mode::Graph : Mode::Threads;
}

}  // namespace

void check_options(const Options& options, const Program& program) {
  BRAID_REQUIRE(options.streams >= 0 && options.streams <= Options::most_streams,
                "streams must be from 1 to {}, or 0 for the default, not {}", Options::most_streams,
                options.streams);
  BRAID_REQUIRE(options.threads >= 0 && options.threads <= Options::most_threads,
                "threads must be from 1 to {}, or 0 for the default, not {}", Options::most_threads,
                options.threads);
  BRAID_REQUIRE(options.instances >= 0 && options.instances <= Options::most_instances,
                "instances must be from 1 to {}, or 0 for the default, not {}",
                Options::most_instances, options.instances);
  find_policy(options);
  BRAID_REQUIRE(!options.tune || options.costs.empty(),
                "a costs file fixes the kernels, so they cannot be tuned; give tune or costs");
  if (options.mode != Mode::Graph || options.check_writes) return;
  if (const std::optional<InstructionId> blocker = first_uncapturable(program)) {
    fail("{} cannot be captured in a graph; use the mode threads or auto",
         describe_instruction(program, *blocker));
  }
}

Plan::Parts Plan::Parts::compile(Program program, const Options& options, std::string findings) {
  validate(program);
  CompileCache cache;
  return compile(std::move(program), options, cache, std::move(findings));
}

/// The caller has validated the program.
Plan::Parts Plan::Parts::compile(Program program, const Options& options, CompileCache& cache,
                                 std::string findings) {
  check_options(options, program);

  Parts parts;
  parts.provenance.findings = std::move(findings);
  scheduler::LoweredPlan lowered = search_for_plan(std::move(program), open_device(options.device),
                                                   options, cache, parts.provenance);
  parts.arrange(std::move(lowered), options);
  return parts;
}

void Plan::Parts::arrange(scheduler::LoweredPlan lowered, Options wanted,
                          const scheduler::VerifiedSchedule* saved) {
  // The mode serial forced a saved plan's stream and policy, and would override new ones too.
  const bool leaves_serial = saved_mode == Mode::Serial &&
                             (wanted.streams > 1 || wanted.threads > 1 || !wanted.policy.empty());
  if (leaves_serial) is_from_file = false;
  if (wanted.mode == Mode::Auto && !leaves_serial) wanted.mode = saved_mode;
  if (wanted.threads == 0) wanted.threads = saved_threads;

  const scheduler::DeviceInfo& device = lowered.device->info();
  const Options earlier = std::exchange(options, wanted);
  asked = wanted;
  if (is_from_file && options.streams == 0) options.streams = earlier.streams;
  if (is_from_file && options.policy.empty()) options.policy = earlier.policy;
  options.device = device.name;
  const bool is_for_gpu = !device.is_host || !lowered.target.is_host;
  options.mode = resolve_mode(wanted, lowered.program, is_for_gpu);
  replays_stretches = is_for_gpu && wanted.mode == Mode::Auto && options.mode == Mode::Threads;
  if (options.streams == 0) options.streams = lowered.target.default_streams;
  if (options.threads == 0) options.threads = lowered.target.default_threads;
  fallback_threads = wanted.mode == Mode::Auto && options.mode == Mode::Graph ? options.threads : 0;
  if (options.mode != Mode::Threads) options.threads = 1;
  is_from_file = is_from_file && wanted.streams == 0 && wanted.policy.empty() &&
                 !wanted.memory_budget && options.mode != Mode::Serial;
  if (is_from_file) {
    schedule_bodies(lowered, {static_cast<std::size_t>(options.streams), {}, issuer()});
  } else {
    assign_streams(lowered);
  }
  plan = is_from_file && saved != nullptr ? verify(std::move(lowered), *saved)
                                          : verify(std::move(lowered));
}

void Plan::Parts::assign_streams(scheduler::LoweredPlan& lowered) {
  Policy policy;
  std::tie(options.policy, policy) = find_policy(options);
  // The scheduler suits its own to the device.
  if (options.policy == "default" && !options.custom_policies.contains("default")) policy = nullptr;
  if (options.mode == Mode::Serial) {
    options.streams = 1;
    options.policy = "serial";
    policy = scheduler::serial_policy;
  }
  const bool is_tuned = asked.streams == 0 && options.policy == "default" &&
                        options.mode == Mode::Graph && provenance.tuned_streams > 0;
  const std::size_t limit = is_tuned ? provenance.tuned_streams : options.streams;
  Policy first = policy;
  if (is_tuned && !options.custom_policies.contains("default") &&
      !provenance.tuned_assignments.empty()) {
    first = [&](const Workload&) { return provenance.tuned_assignments; };
  }
  schedule(lowered, {limit, first, issuer()});

  budget_us = 0;
  if (!options.memory_budget) return;
  const auto predict_us = [&] {
    return simulate(lowered.schedule, lowered.costs, lowered.target, issuer()).total_us;
  };
  const double unconstrained_us = predict_us();
  fit_in_budget(lowered, {limit, policy, issuer()}, *options.memory_budget);
  budget_us = predict_us() - unconstrained_us;
}

Plan Plan::Parts::seal() && {
  summary = std::make_shared<LazySummary>();
  return Plan(std::make_shared<const Parts>(std::move(*this)));
}

Plan compile(Program program, const Options& options) {
  return Plan::Parts::compile(std::move(program), options).seal();
}

Plan reschedule(const Plan& plan, const Options& options) {
  Plan::Parts parts = Plan::Parts::of(plan);
  Options wanted = parts.asked;
  wanted.mode = options.mode;
  wanted.streams = options.streams;
  wanted.threads = options.threads;
  wanted.policy = options.policy;
  wanted.custom_policies = options.custom_policies;
  wanted.memory_budget = options.memory_budget;
  wanted.priority = options.priority;
  check_options(wanted, plan.program());
  parts.arrange(*parts.plan, wanted);
  return std::move(parts).seal();
}

const Program& Plan::program() const { return parts_->plan->program; }

const Options& Plan::options() const { return parts_->options; }

}  // namespace braid
