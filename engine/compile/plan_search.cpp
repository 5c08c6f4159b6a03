#include <braid/cpu/device.h>
#include <braid/engine/compile/costs_lookup.h>
#include <braid/engine/compile/plan_search.h>
#include <braid/engine/compile/recording_target.h>
#include <braid/engine/compile/tuning/findings.h>
#include <braid/engine/compile/tuning/race.h>
#include <braid/engine/compile/tuning/tune.h>
#include <braid/engine/formats/costs_file.h>
#include <braid/ir/digest.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/pipeline.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>
#include <braid/scheduler/device/device_target.h>
#include <braid/scheduler/planning/weights.h>

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

namespace braid {
namespace {

passes::Settings pass_settings(const Options& options, scheduler::OpenSizes open_sizes) {
  using passes::fusion_names;
  for (const std::string& name : options.skip_passes) {
    BRAID_REQUIRE(std::ranges::count(fusion_names, name) > 0,
                  "there is no pass '{}'; the passes are {}", name, fmt::join(fusion_names, ", "));
  }
  passes::Settings settings{.has_open_sizes = open_sizes != scheduler::OpenSizes::None};
  for (std::size_t i = 0; options.fuse && i < fusion_names.size(); ++i) {
    if (std::ranges::count(options.skip_passes, fusion_names[i]) == 0) {
      settings.fusions.insert(static_cast<passes::Fusion>(i));
    }
  }
  if (options.precision == Precision::Float16) settings.narrow_to = DType::Float16;
  if (options.precision == Precision::BFloat16) settings.narrow_to = DType::BFloat16;
  return settings;
}

/// All of a program and its settings that the passes and the kernels' speeds can depend on.
std::string digest_of(const Program& program, const Options& options) {
  std::string text = fmt::format("{} {} {}", to_string(options.precision), bool{options.fuse},
                                 fmt::join(options.skip_passes, ","));
  for (const Instruction& instruction : program.instructions) {
    check_interrupt();
    (text += '\n') += signature_of(instruction);
    for_each_operand(instruction, [&](const View& view) {
      (text += ' ') += to_string(program.tensors[view.tensor].role);
      (text += ' ') += fmt::format_int(view.tensor).c_str();
    });
  }
  return digest(text);
}

/// Leaves out what is known to be for another precision, since TF32 has float32's signatures.
void keep_same_precision(SavedCosts& file, const Program& program, Options options) {
  const std::string_view wanted = to_string(options.precision);
  std::erase_if(file.programs, [&](const auto& entry) {
    return !entry.second.precision.empty() && entry.second.precision != wanted;
  });
  for (const Precision other :
       {Precision::Float32, Precision::Tf32, Precision::Float16, Precision::BFloat16}) {
    options.precision = other;
    if (to_string(other) != wanted) file.programs.erase(digest_of(program, options));
  }
}

/// A plan, and what was settled on the way to it.
struct Outcome {
  bool merges = true;
  tuning::TimedSchedule schedule;
  scheduler::LoweredPlan plan;
  std::set<std::string> accepted;
};

std::vector<std::string> choices_of(const scheduler::LoweredPlan& plan) {
  std::vector<std::string> choices;
  choices.reserve(plan.kernels.size());
  for (const auto& kernel : plan.kernels) choices.push_back(kernel ? kernel->choice : "");
  return choices;
}

class Planner {
 public:
  Planner(const std::shared_ptr<scheduler::Device>& device, const Options& options,
          CompileCache& cache, Provenance& provenance)
      : device_(device),
        options_(options),
        cache_(cache),
        settings_(pass_settings(options, cache.open_sizes)),
        provenance_(provenance) {}

  [[nodiscard]] scheduler::LoweredPlan ask_device(Program program) {
    const bool tunes = options_.tune && !device_->info().is_host;
    Outcome outcome = tunes ? tuned(program) : untuned(std::move(program));
    if (!tunes) provenance_.findings.clear();
    provenance_.accepted = std::move(outcome.accepted);
    provenance_.merges = outcome.merges;
    provenance_.tuned_streams = outcome.schedule.stream_limit;
    provenance_.tuned_assignments = std::move(outcome.schedule.assignments);
    provenance_.choices = choices_of(outcome.plan);
    provenance_.costs_measured = tunes;
    return std::move(outcome.plan);
  }

  [[nodiscard]] scheduler::LoweredPlan follow(Program program, SavedCosts file) {
    const bool is_same = file.programs.contains(provenance_.source);
    if (!is_same) keep_same_precision(file, program, options_);
    const SavedProgram& saved =
        is_same ? file.programs.at(provenance_.source) : find_closest(program, file);

    SavedTarget target(file.device, target_);
    target.add(saved, !is_same);
    Program optimized =
        optimize(std::move(program), saved.merges, RecordingTarget(target, provenance_.accepted));
    const CostsLookup lookup(saved, optimized);
    scheduler::LoweredPlan plan = scheduler::lower(std::move(optimized), device_, kernel_options_,
                                                   lookup.choices(), cache_.weights.get());
    plan.costs = lookup.costs(plan, file.device);
    plan.target = file.device;

    const std::size_t lacking = plan.costs.size() - lookup.found();
    provenance_.findings.clear();
    provenance_.merges = saved.merges;
    // The limit may have been tuned for another model, which only shares a few kernels.
    provenance_.tuned_streams = is_same || lacking < lookup.found() ? saved.tuned_streams : 0;
    provenance_.choices = lookup.choices();
    provenance_.costs_measured = saved.costs_measured && lacking == 0;
    provenance_.costs_lacking = lacking;
    if (lacking > 0 && options_.on_warning) {
      options_.on_warning(fmt::format(
          "{} lacks {} of the {} kernels, so their costs are estimates; to measure them, run "
          "`braid bench --save-costs` on its device",
          options_.costs.string(), lacking, plan.costs.size()));
    }
    return plan;
  }

 private:
  [[nodiscard]] Program optimize(Program program, bool merges, const passes::Target& target) const {
    passes::Settings settings = settings_;
    if (!merges) settings.fusions.erase(passes::Fusion::Siblings);
    return passes::optimize(std::move(program), settings, target, cpu::evaluator());
  }

  /// Only its program is set.
  [[nodiscard]] Outcome optimize(Program program, bool merges) const {
    Outcome outcome{.merges = merges};
    outcome.plan.program =
        optimize(std::move(program), merges, RecordingTarget(target_, outcome.accepted));
    return outcome;
  }

  /// The saved program that has the most of this one's kernels.
  [[nodiscard]] const SavedProgram& find_closest(const Program& program,
                                                 const SavedCosts& file) const {
    // With the answers of all, the passes need not run once for each.
    SavedTarget target(file.device, target_);
    for (const auto& [source, saved] : file.programs) target.add(saved, true);
    const SavedProgram* closest = nullptr;
    std::tuple<std::size_t, std::size_t, std::ptrdiff_t, double> best;
    for (const bool merges : {true, false}) {
      std::optional<Program> optimized;
      for (const auto& [source, saved] : file.programs) {
        if (saved.merges != merges) continue;
        if (!optimized) optimized = optimize(program, merges, target);
        const CostsLookup lookup(saved, *optimized);
        if (lookup.found() == 0 && 2 * lookup.alike() < optimized->instructions.size()) continue;
        // Of two with the same kernels that do not record their precision, TF32's is the faster.
        double total_us = 0;
        for (const SavedKernel& kernel : saved.kernels) total_us += kernel.cost.us;
        const std::tuple rank{lookup.found(), lookup.alike(), -std::ssize(saved.kernels),
                              options_.precision == Precision::Tf32 ? -total_us : total_us};
        if (closest != nullptr && rank <= best) continue;
        closest = &saved;
        best = rank;
      }
    }
    BRAID_REQUIRE(closest != nullptr,
                  "{}: it has no costs for this model with these sizes, precision and passes; add "
                  "them with `braid bench --save-costs`",
                  options_.costs.string());
    return *closest;
  }

  void lower(Outcome& outcome, std::span<const std::string> choices = {}) const {
    outcome.plan = scheduler::lower(std::move(outcome.plan.program), device_, kernel_options_,
                                    choices, cache_.weights.get());
  }

  [[nodiscard]] Outcome untuned(Program program) const {
    Outcome outcome = optimize(std::move(program), true);
    lower(outcome);
    return outcome;
  }

  [[nodiscard]] Outcome tuned(const Program& program) {
    const std::string question =
        (settings_.has_open_sizes ? "tuned with open sizes " : "tuned ") + provenance_.source;
    std::string& findings = provenance_.findings;
    if (std::optional<Outcome> outcome = remake(program, findings)) return std::move(*outcome);
    findings = device_->recall(question);
    if (std::optional<Outcome> outcome = remake(program, findings)) return std::move(*outcome);

    Outcome outcome = search(program);
    const scheduler::LoweredPlan& plan = outcome.plan;
    findings = to_text(tuning::Findings{outcome.merges, identify(plan.program), outcome.schedule,
                                        choices_of(plan), plan.costs});
    device_->remember(question, findings);
    return outcome;
  }

  [[nodiscard]] std::string identify(const Program& optimized) const {
    return digest(device_->info().description + digest_of(optimized, options_));
  }

  /// Nothing unless `text` has findings for what the passes now give, on this kind of device.
  [[nodiscard]] std::optional<Outcome> remake(const Program& program,
                                              const std::string& text) const {
    const std::optional<tuning::Findings> findings = tuning::parse_findings(text);
    if (!findings) return std::nullopt;
    Outcome outcome = optimize(program, findings->merges);
    scheduler::LoweredPlan& plan = outcome.plan;
    if (identify(plan.program) != findings->program ||
        plan.program.instructions.size() != findings->choices.size())
      return std::nullopt;
    lower(outcome, findings->choices);
    for (InstructionId id = 0; id < plan.costs.size(); ++id) {
      // A user's own work has the cost that they give it now.
      if (!is_opaque(plan.program.instructions[id])) plan.costs[id] = findings->costs[id];
    }
    outcome.schedule = findings->schedule;
    try {
      static_cast<void>(scheduler::add_events(outcome.schedule.assignments, plan.dependencies,
                                              outcome.schedule.stream_limit));
    } catch (const InputError&) {
      // Programs that differ only in their offsets or explicit edges share their findings.
      outcome.schedule.assignments.clear();
    }
    return outcome;
  }

  /// Tunes the program with its siblings merged, and with them left to overlap, unless that is the
  /// same or starts far behind. The device holds the weights of one at a time. Where sizes are open
  /// they are always merged, so that all plans have the same weights.
  [[nodiscard]] Outcome search(const Program& program) const {
    const tuning::Report report = [&](std::string_view step) {
      if (options_.on_progress) options_.on_progress(step);
    };
    const auto tune = [&](Outcome& outcome) {
      outcome.schedule = tuning::tune(outcome.plan, kernel_options_, report);
    };
    Outcome merged = untuned(program);
    if (settings_.has_open_sizes) {
      tune(merged);
      return merged;
    }
    Outcome separate = optimize(program, false);
    if (separate.plan.program.instructions.size() == merged.plan.program.instructions.size() ||
        std::ranges::any_of(program.instructions, is_opaque)) {
      tune(merged);
      return merged;
    }
    const double untuned_us = tuning::try_stream_limits(merged.plan, report).us;
    tune(merged);
    merged.plan.weights.clear();
    lower(separate);
    const bool is_close = tuning::try_stream_limits(separate.plan, report).us < 1.1 * untuned_us;
    if (is_close) tune(separate);
    separate.plan.weights.clear();
    // Their times were taken seconds apart, so a lead must hold in a race too.
    const bool is_faster =
        is_close && separate.schedule.us < 0.99 * merged.schedule.us &&
        tuning::race([&] { return time_alone_us(separate); }, [&] { return time_alone_us(merged); },
                     /*turns=*/3)
            .is_won();
    Outcome best = std::move(is_faster ? separate : merged);
    place_weights(best);
    return best;
  }

  void place_weights(Outcome& outcome) const {
    outcome.plan.weights = cache_.weights->place(outcome.plan.program, device_, kernel_options_);
  }

  /// Of a tuned plan, whose weights are on the device only meanwhile.
  [[nodiscard]] double time_alone_us(Outcome& outcome) const {
    place_weights(outcome);
    const double us = tuning::time_schedule(outcome.plan, outcome.schedule).us;
    outcome.plan.weights.clear();
    return us;
  }

  const std::shared_ptr<scheduler::Device>& device_;
  const Options& options_;
  CompileCache& cache_;
  passes::Settings settings_;
  Provenance& provenance_;
  scheduler::KernelOptions kernel_options_{.allow_tf32 = options_.precision == Precision::Tf32,
                                           .open_sizes = cache_.open_sizes};
  scheduler::DeviceTarget target_{*device_, kernel_options_, options_.threads};
};

}  // namespace

scheduler::LoweredPlan search_for_plan(Program program,
                                       const std::shared_ptr<scheduler::Device>& device,
                                       const Options& options, CompileCache& cache,
                                       Provenance& provenance) {
  provenance.source = digest_of(program, options);
  Planner planner(device, options, cache, provenance);
  if (options.costs.empty()) return planner.ask_device(std::move(program));
  return planner.follow(std::move(program), read_costs(options.costs));
}

}  // namespace braid
