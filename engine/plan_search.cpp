#include <braid/cpu/device.h>
#include <braid/engine/plan_search.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/pipeline.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>
#include <braid/scheduler/device_target.h>
#include <braid/scheduler/instance.h>

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>
#include <sstream>
#include <utility>

namespace braid {
namespace {

passes::Settings pass_settings(const Options& options) {
  using passes::fusion_names;
  for (const std::string& name : options.skip_passes) {
    BRAID_REQUIRE(std::ranges::count(fusion_names, name) > 0,
                  "there is no pass '{}'; the passes are {}", name, fmt::join(fusion_names, ", "));
  }
  passes::Settings settings;
  for (std::size_t i = 0; options.fuse && i < fusion_names.size(); ++i) {
    if (std::ranges::count(options.skip_passes, fusion_names[i]) == 0) {
      settings.fusions.insert(static_cast<passes::Fusion>(i));
    }
  }
  if (options.precision == Precision::Float16) settings.narrow_to = DType::Float16;
  if (options.precision == Precision::BFloat16) settings.narrow_to = DType::BFloat16;
  return settings;
}

double median_replay_us(const scheduler::Plan& plan) {
  scheduler::Instance instance(std::make_shared<scheduler::Plan>(plan),
                               scheduler::Submission::Replay);
  std::vector<double> times;
  double spent_us = 0;
  while (times.size() < 7 || (times.size() < 61 && spent_us < 20'000)) {
    const auto start = std::chrono::steady_clock::now();
    instance.rehearse();
    times.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
            .count());
    spent_us += times.back();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

using scheduler::Tuning;

struct Choice {
  Tuning tuning = Tuning::Off;
  bool merges = true;  ///< Otherwise siblings are left to overlap.
  std::size_t streams = 1;
};

class Planner {
 public:
  Planner(const std::shared_ptr<scheduler::Device>& device, const Options& options)
      : device_(device), options_(options), settings_(pass_settings(options)) {}

  [[nodiscard]] Program optimize(Program program, bool merges) const {
    passes::Settings settings = settings_;
    if (!merges) settings.fusions.erase(passes::Fusion::Siblings);
    const scheduler::DeviceTarget target(*device_, kernel_options(Tuning::Off));
    return passes::optimize(std::move(program), settings, target, cpu::evaluator());
  }

  [[nodiscard]] scheduler::Plan plan(Program optimized, const Choice& choice) const {
    const auto progress = [&](std::size_t done, std::size_t all) {
      report(fmt::format("tuning kernel {} of {}", done, all));
    };
    return scheduler::make_plan(std::move(optimized), device_, choice.streams,
                                kernel_options(choice.tuning), progress);
  }

  /// It does not depend on the mode, streams or threads, so all of them get the same kernels.
  [[nodiscard]] Choice choose(const Program& program) {
    const std::string question = describe(program);
    if (int tuning = 0;
        std::istringstream(device_->recall(question)) >> tuning >> best_.merges >> best_.streams) {
      return {static_cast<Tuning>(tuning), best_.merges, best_.streams};
    }
    const Program merged = optimize(program, true);
    for (const Tuning tuning : {Tuning::CostOnly, Tuning::Alone, Tuning::AmongRivals}) {
      if (tuning != Tuning::AmongRivals || best_.streams > 1)
        try_stream_limits(merged, {tuning, true});
    }
    const Program separate = optimize(program, false);
    if (separate.instructions.size() != merged.instructions.size())
      try_stream_limits(separate, {best_.tuning, false});
    device_->remember(question, fmt::format("{} {:d} {}", static_cast<int>(best_.tuning),
                                            best_.merges, best_.streams));
    return best_;
  }

 private:
  [[nodiscard]] scheduler::KernelOptions kernel_options(Tuning tuning) const {
    return {.allow_tf32 = options_.precision == Precision::Tf32, .tuning = tuning};
  }

  void try_stream_limits(const Program& optimized, Choice choice) {
    scheduler::Plan candidate = plan(optimized, choice);
    for (; std::cmp_less_equal(choice.streams, device_->info().default_streams);
         choice.streams *= 2) {
      report(fmt::format("timing a plan with up to {} streams", choice.streams));
      scheduler::reschedule(candidate, choice.streams);
      // A later plan is more involved, and must win by more than the noise.
      if (const double time_us = median_replay_us(candidate); time_us < 0.99 * best_us_) {
        best_ = choice;
        best_us_ = time_us;
      }
      if (candidate.schedule.streams < choice.streams) break;
    }
  }

  [[nodiscard]] std::string describe(const Program& program) const {
    std::string text = fmt::format("plan {} {} {}", to_string(options_.precision), options_.fuse,
                                   fmt::join(options_.skip_passes, ","));
    for (const Instruction& instruction : program.instructions) {
      text += "\n" + signature_of(instruction);
      for (const View& view : operands_of(instruction)) text += fmt::format(" {}", view.tensor);
    }
    return text;
  }

  void report(const std::string& step) const {
    if (options_.tune && options_.on_progress) options_.on_progress(step);
  }

  const std::shared_ptr<scheduler::Device>& device_;
  const Options& options_;
  passes::Settings settings_;
  Choice best_;
  double best_us_ = INFINITY;
};

/// Fewer streams mean less overlap, and so more chances to use bytes again.
void fit_into(scheduler::Plan& plan, std::size_t budget) {
  while (plan.memory.arena_bytes > budget) {
    BRAID_REQUIRE(plan.schedule.streams > 1,
                  "the memory budget is {} bytes, but even one stream needs {}", budget,
                  plan.memory.arena_bytes);
    scheduler::reschedule(plan, plan.schedule.streams * 3 / 4);
  }
}

}  // namespace

scheduler::Plan find_plan(Program program, const std::shared_ptr<scheduler::Device>& device,
                          const Options& options, bool may_choose_streams) {
  Planner planner(device, options);
  Choice choice{.tuning = options.tune ? Tuning::Alone : Tuning::Off};
  const bool searches = options.tune && !device->info().is_host &&
                        std::ranges::none_of(program.instructions, is_opaque);
  if (searches) choice = planner.choose(program);
  if (!searches || !may_choose_streams) choice.streams = options.streams;
  scheduler::Plan plan = planner.plan(planner.optimize(std::move(program), choice.merges), choice);
  if (options.memory_budget) fit_into(plan, *options.memory_budget);
  return plan;
}

}  // namespace braid
