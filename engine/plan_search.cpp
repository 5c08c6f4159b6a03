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

/// Siblings are either merged or left to overlap.
struct Choice {
  bool merges = true;
  std::size_t streams = 0;
};

class Planner {
 public:
  Planner(const std::shared_ptr<scheduler::Device>& device, const Options& options)
      : device_(device), options_(options), settings_(pass_settings(options)) {}

  [[nodiscard]] scheduler::Plan plan(Program program, const Choice& choice) const {
    passes::Settings settings = settings_;
    if (!choice.merges) settings.fusions.erase(passes::Fusion::Siblings);
    const scheduler::KernelOptions kernels{.allow_tf32 = options_.precision == Precision::Tf32,
                                           .tune = options_.tune};
    program = passes::optimize(std::move(program), settings,
                               scheduler::DeviceTarget(*device_, kernels), cpu::evaluator());
    return scheduler::make_plan(std::move(program), device_, choice.streams, kernels,
                                [&](std::size_t done, std::size_t all) {
                                  report(fmt::format("tuning kernel {} of {}", done, all));
                                });
  }

  /// It does not depend on the mode, streams or threads, so all of them get the same kernels.
  [[nodiscard]] Choice choose(const Program& program) const {
    const std::string question = describe(program);
    Choice best;
    if (std::istringstream(device_->recall(question)) >> best.merges >> best.streams) return best;

    double best_us = INFINITY;
    std::size_t merged_size = 0;
    for (const bool merges : {true, false}) {
      scheduler::Plan candidate = plan(program, {merges, 1});
      if (std::exchange(merged_size, candidate.kernels.size()) == candidate.kernels.size() &&
          !merges)
        break;
      for (std::size_t limit = 1;
           limit <= static_cast<std::size_t>(device_->info().default_streams); limit *= 2) {
        report(fmt::format("timing a plan with up to {} streams", limit));
        scheduler::reschedule(candidate, limit);
        // A plan that is more involved must win by more than the noise.
        if (const double time_us = median_replay_us(candidate); time_us < 0.99 * best_us) {
          best = {merges, limit};
          best_us = time_us;
        }
        if (candidate.schedule.streams < limit) break;
      }
    }
    device_->remember(question, fmt::format("{:d} {}", best.merges, best.streams));
    return best;
  }

 private:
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
  const Planner planner(device, options);
  Choice choice{.streams = static_cast<std::size_t>(options.streams)};
  if (options.tune && !device->info().is_host && !first_host_task(program)) {
    const Choice fastest = planner.choose(program);
    choice.merges = fastest.merges;
    if (may_choose_streams) choice.streams = fastest.streams;
  }
  scheduler::Plan plan = planner.plan(std::move(program), choice);
  if (options.memory_budget) fit_into(plan, *options.memory_budget);
  return plan;
}

}  // namespace braid
