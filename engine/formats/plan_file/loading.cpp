#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/formats/plan_file/saved_plans.h>
#include <braid/engine/plan_file.h>
#include <braid/engine/runtime/backends.h>
#include <braid/engine/runtime/signature.h>
#include <braid/engine/settings/saved.h>
#include <braid/ir/parallel_for.h>

namespace braid {

Plan plan_file::ready(const SavedPlan& saved, const Options& wanted, CompileCache& cache) {
  const Options options = settings::with_kernels_of(saved.options, wanted);
  check_options(options, saved.program());

  Plan::Parts parts{.options = saved.options,
                    .provenance = saved.provenance,
                    .specialisation = saved.specialisation,
                    .is_from_file = true,
                    .saved_mode = saved.options.mode,
                    .saved_threads = saved.options.threads};
  scheduler::LoweredPlan plan = scheduler::lower(
      saved.program(), open_device(options.device),
      {.allow_tf32 = options.precision == Precision::Tf32, .open_sizes = cache.open_sizes},
      saved.provenance.choices, cache.weights.get());
  plan.target = saved.target;
  plan.costs = saved.costs;
  parts.arrange(std::move(plan), options, &saved.verified);
  return std::move(parts).seal();
}

std::vector<Plan> load_plans(const std::filesystem::path& path, const Options& options) {
  const plan_file::SavedPlans saved(path, {});
  CompileCache cache(Signature(saved.inputs(), {}).open_sizes());
  std::vector<Plan> plans;
  for (const plan_file::StoredPlan& stored : saved.plans())
    plans.push_back(plan_file::ready(*stored.load(), options, cache));
  return plans;
}

std::size_t verify_plans(const std::filesystem::path& path) {
  const std::vector<plan_file::StoredPlan> plans = plan_file::read(path).plans;
  parallel_for(plans.size(), [&](std::size_t index) { plans[index].load(); });
  return plans.size();
}

}  // namespace braid
