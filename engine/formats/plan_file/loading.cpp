#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/formats/plan_file/format.h>
#include <braid/engine/plan_file.h>
#include <braid/engine/runtime/open_device.h>
#include <braid/engine/settings/saved.h>

#include <algorithm>

namespace braid {

Plan plan_file::ready(const SavedPlan& saved, const Options& wanted) {
  const Options options = settings::with_kernels_of(saved.options, wanted);
  check_options(options, saved.program);

  Plan::Parts parts{.options = saved.options,
                    .provenance = saved.provenance,
                    .specialisation = saved.specialisation,
                    .is_from_file = true,
                    .saved_mode = saved.options.mode,
                    .saved_threads = saved.options.threads};
  scheduler::LoweredPlan plan = scheduler::lower(
      saved.program, open_device(options.device),
      {.allow_tf32 = options.precision == Precision::Tf32}, saved.provenance.choices);
  plan.target = saved.target;
  plan.costs = saved.costs;
  plan.schedule = saved.schedule;

  // Another device's kernels may need more scratch than the file made room for.
  const std::vector<std::size_t> scratch_bytes = plan.scratch_bytes();
  const bool fits = std::ranges::equal(scratch_bytes, saved.scratch_bytes, std::less_equal{});
  plan.memory = fits ? saved.memory : plan_memory(plan.program, scratch_bytes, plan.schedule);
  parts.arrange(std::move(plan), options);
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
