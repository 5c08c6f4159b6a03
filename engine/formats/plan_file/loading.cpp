#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/formats/plan_file/format.h>
#include <braid/engine/plan_file.h>
#include <braid/engine/runtime/backends.h>
#include <braid/engine/settings/saved.h>

namespace braid {

Plan plan_file::ready(const SavedPlan& saved, const Options& wanted) {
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
      {.allow_tf32 = options.precision == Precision::Tf32}, saved.provenance.choices);
  plan.target = saved.target;
  plan.costs = saved.costs;
  parts.arrange(std::move(plan), options, &saved.verified);
  return std::move(parts).seal();
}

std::vector<Plan> load_plans(const std::filesystem::path& path, const Options& options) {
  std::vector<Plan> plans;
  for (const plan_file::SavedPlan& saved : plan_file::read(path)) {
    plans.push_back(plan_file::ready(saved, options));
  }
  return plans;
}

std::size_t verify_plans(const std::filesystem::path& path) { return plan_file::read(path).size(); }

}  // namespace braid
