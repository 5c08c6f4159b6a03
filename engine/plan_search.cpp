#include <braid/cpu/device.h>
#include <braid/engine/costs_file.h>
#include <braid/engine/plan_search.h>
#include <braid/engine/tuning/findings.h>
#include <braid/engine/tuning/tune.h>
#include <braid/ir/digest.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/pipeline.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>
#include <braid/scheduler/device_target.h>
#include <braid/scheduler/weights.h>

#include <fmt/format.h>

#include <algorithm>
#include <optional>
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

/// All of a program and its settings that the passes and the kernels' speeds can depend on.
std::string digest_of(const Program& program, const Options& options) {
  std::string text = fmt::format("{} {} {}", to_string(options.precision), bool{options.fuse},
                                 fmt::join(options.skip_passes, ","));
  for (const Instruction& instruction : program.instructions) {
    check_interrupt();
    text += "\n" + signature_of(instruction);
    for (const View& view : operands_of(instruction))
      text += fmt::format(" {} {}", to_string(program.tensors[view.tensor].role), view.tensor);
  }
  return digest(text);
}

/// Notes what a device accepts, or with no device answers from such notes.
class NotedTarget final : public passes::Target {
 public:
  NotedTarget(const passes::Target* device, bool is_gpu, std::set<std::string>& accepted)
      : device_(device), is_gpu_(is_gpu), accepted_(accepted) {}

  [[nodiscard]] bool is_gpu() const override { return is_gpu_; }

  [[nodiscard]] bool runs_compound(const Instruction& instruction) const override {
    return ask("compound ", &passes::Target::runs_compound, instruction);
  }

  [[nodiscard]] bool takes_layout(const Instruction& product) const override {
    return ask("layout ", &passes::Target::takes_layout, product);
  }

 private:
  using Question = bool (passes::Target::*)(const Instruction&) const;

  bool ask(const char* topic, Question question, const Instruction& instruction) const {
    const auto note = [&] { return digest(topic + signature_of(instruction)); };
    if (device_ == nullptr) return accepted_.contains(note());
    const bool accepts = (device_->*question)(instruction);
    if (accepts) accepted_.insert(note());
    return accepts;
  }

  const passes::Target* device_;
  bool is_gpu_;
  std::set<std::string>& accepted_;
};

/// A plan, and what was settled on the way to it.
struct Outcome {
  bool merges = true;
  tuning::Pace pace;
  scheduler::Plan plan;
  std::set<std::string> accepted;
};

std::vector<std::string> choices_of(const scheduler::Plan& plan) {
  std::vector<std::string> choices;
  choices.reserve(plan.kernels.size());
  for (const auto& kernel : plan.kernels) choices.push_back(kernel ? kernel->choice : "");
  return choices;
}

class Planner {
 public:
  Planner(const std::shared_ptr<scheduler::Device>& device, const Options& options,
          Provenance& provenance)
      : device_(device),
        options_(options),
        settings_(pass_settings(options)),
        provenance_(provenance) {}

  [[nodiscard]] scheduler::Plan ask_device(Program program) {
    const bool tunes = options_.tune && !device_->info().is_host;
    Outcome outcome = tunes ? tuned(program) : untuned(std::move(program));
    if (!tunes) provenance_.findings.clear();
    provenance_.accepted = std::move(outcome.accepted);
    provenance_.merges = outcome.merges;
    provenance_.tuned_streams = outcome.pace.stream_limit;
    provenance_.tuned_assignments = std::move(outcome.pace.assignments);
    provenance_.choices = choices_of(outcome.plan);
    provenance_.costs_measured = tunes;
    return std::move(outcome.plan);
  }

  [[nodiscard]] scheduler::Plan follow(Program program, SavedCosts saved) {
    provenance_ = std::move(saved.provenance);
    const NotedTarget target(nullptr, !saved.device.is_host, provenance_.accepted);
    Program optimized = optimize(std::move(program), provenance_.merges, target);
    BRAID_REQUIRE(std::ranges::equal(optimized.instructions, saved.signatures, {}, signature_of),
                  "{}: its costs are for other kernels than this program now has; save them again",
                  options_.costs.string());
    scheduler::Plan plan =
        scheduler::lower(std::move(optimized), device_, kernel_options(), provenance_.choices);
    plan.target = std::move(saved.device);
    plan.costs = std::move(saved.costs);
    return plan;
  }

 private:
  [[nodiscard]] scheduler::KernelOptions kernel_options() const {
    return {.allow_tf32 = options_.precision == Precision::Tf32};
  }

  [[nodiscard]] Program optimize(Program program, bool merges, const passes::Target& target) const {
    passes::Settings settings = settings_;
    settings.edition = provenance_.edition;
    if (!merges) settings.fusions.erase(passes::Fusion::Siblings);
    return passes::optimize(std::move(program), settings, target, cpu::evaluator());
  }

  /// Only its program is set.
  [[nodiscard]] Outcome optimize(Program program, bool merges) const {
    Outcome outcome{.merges = merges};
    const scheduler::DeviceTarget target(*device_, kernel_options());
    outcome.plan.program = optimize(std::move(program), merges,
                                    NotedTarget(&target, target.is_gpu(), outcome.accepted));
    return outcome;
  }

  void lower(Outcome& outcome, std::span<const std::string> choices = {}) const {
    outcome.plan =
        scheduler::lower(std::move(outcome.plan.program), device_, kernel_options(), choices);
  }

  [[nodiscard]] Outcome untuned(Program program) const {
    Outcome outcome = optimize(std::move(program), true);
    lower(outcome);
    return outcome;
  }

  [[nodiscard]] Outcome tuned(const Program& program) {
    const std::string question = "tuned " + provenance_.source;
    std::string& findings = provenance_.findings;
    if (std::optional<Outcome> outcome = remake(program, findings)) return std::move(*outcome);
    findings = device_->recall(question);
    if (std::optional<Outcome> outcome = remake(program, findings)) return std::move(*outcome);

    Outcome outcome = search(program);
    const scheduler::Plan& plan = outcome.plan;
    findings = to_text(tuning::Findings{outcome.merges, identify(plan.program), outcome.pace,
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
    scheduler::Plan& plan = outcome.plan;
    if (identify(plan.program) != findings->program ||
        plan.program.instructions.size() != findings->choices.size())
      return std::nullopt;
    lower(outcome, findings->choices);
    for (InstructionId id = 0; id < plan.costs.size(); ++id) {
      // A user's own work has the cost that they give it now.
      if (!is_opaque(plan.program.instructions[id])) plan.costs[id] = findings->costs[id];
    }
    outcome.pace = findings->pace;
    try {
      static_cast<void>(scheduler::add_events(outcome.pace.assignments, plan.dependencies,
                                              outcome.pace.stream_limit));
    } catch (const InputError&) {
      // Programs that differ only in their offsets or explicit edges share their findings.
      outcome.pace.assignments.clear();
    }
    return outcome;
  }

  /// Tunes the program with its siblings merged, and with them left to overlap, unless that is the
  /// same or starts far behind. The device holds the weights of one at a time.
  [[nodiscard]] Outcome search(const Program& program) const {
    const tuning::Report report = [&](std::string_view step) {
      if (options_.on_progress) options_.on_progress(step);
    };
    const auto tune = [&](Outcome& outcome) {
      outcome.pace = tuning::tune(outcome.plan, kernel_options(), report);
    };
    Outcome merged = untuned(program);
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
    if (tuning::try_stream_limits(separate.plan, report).us < 1.1 * untuned_us) {
      tune(separate);
      if (separate.pace.us < 0.99 * merged.pace.us) return separate;
    }
    separate.plan.weights.clear();
    merged.plan.weights = scheduler::place_weights(merged.plan.program, *device_, kernel_options());
    return merged;
  }

  const std::shared_ptr<scheduler::Device>& device_;
  const Options& options_;
  passes::Settings settings_;
  Provenance& provenance_;
};

}  // namespace

scheduler::Plan search_for_plan(Program program, const std::shared_ptr<scheduler::Device>& device,
                                const Options& options, Provenance& provenance) {
  provenance.source = digest_of(program, options);
  Planner planner(device, options, provenance);
  if (options.costs.empty()) return planner.ask_device(std::move(program));
  return planner.follow(std::move(program), read_costs(options.costs, provenance.source));
}

}  // namespace braid
