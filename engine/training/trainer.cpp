#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/trainer.h>
#include <braid/ir/link.h>
#include <braid/ir/require.h>
#include <braid/ir/training/parameters.h>
#include <braid/ir/training/prepare.h>

#include <algorithm>
#include <cmath>

namespace braid {
namespace {

std::int64_t count_non_finite(const Array& array) {
  const auto is_odd = [](auto value) { return !std::isfinite(value); };
  if (array.dtype() == DType::Float32)
    return std::ranges::count_if(array.elements<float>(), is_odd);
  return std::ranges::count_if(array.to_doubles(), is_odd);
}

training::Snapshot first_snapshot(const training::Step& step) {
  return step.snapshot(
      [&](std::string_view name) { return find_tensor(step.program(), Role::State, name)->value; });
}

training::Replica replica_of(const std::optional<Ranks>& ranks,
                             const std::optional<AllReduce>& all_reduce) {
  if (!ranks) return {};
  return {ranks->rank(), [all_reduce](const Value& bucket) { return all_reduce->mean(bucket); }};
}

std::string findings_in(const training::Snapshot& snapshot) {
  const auto entry = snapshot.find(training::tuning_key);
  if (entry == snapshot.end()) return {};
  const std::span bytes = entry->second.bytes();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

struct Trainer::Parts {
  Parts(const Program& forward, const training::Settings& settings, const Options& options,
        const training::Snapshot& start, const std::optional<Ranks>& ranks)
      : all_reduce(ranks ? std::make_optional<AllReduce>(*ranks, options.device) : std::nullopt),
        step(forward, settings, start, replica_of(ranks, all_reduce)),
        plan(Plan::Parts::compile(step.program(), options, findings_in(start)).seal()),
        instance(plan),
        clips(settings.max_gradient_norm.has_value()),
        runs(count_runs()) {}

  std::int64_t count_runs() { return instance.read_state(training::runs_state).to_integers()[0]; }

  void require_unspoilt() const {
    if (is_spoilt) fail<RunError>("an earlier step failed; start again from a snapshot");
  }

  std::vector<Array> run(const NamedArrays& inputs) {
    try {
      return all_reduce ? all_reduce->await(instance.run_async(inputs)) : instance.run(inputs);
    } catch (const RunError&) {
      is_spoilt = true;
      if (!all_reduce) is_spoilt = has_stepped();
      throw;
    }
  }

  /// Whether the last run went on to the updates. If the device is lost, it may have.
  bool has_stepped() {
    try {
      return count_runs() != runs;
    } catch (const RunError&) {
      return true;
    }
  }

  std::optional<AllReduce> all_reduce;
  training::Step step;
  Plan plan;
  Instance instance;
  bool clips;
  std::int64_t runs;
  bool is_spoilt = false;
};

Trainer::Trainer(const Program& forward, training::Settings settings, Options options,
                 const training::Snapshot& start, const std::optional<Ranks>& ranks) {
  if (options.precision == Precision::Float16) {
    fail<UnsupportedError>("gradients underflow in float16; train in bfloat16, tf32 or float32");
  }
  BRAID_REQUIRE(settings.until == Category::Optimisation,
                "a trainer takes whole steps; compile a training::Step to run a part");
  if (options.precision == Precision::BFloat16) {
    // The step narrows its own products, and keeps the master weights as they are.
    settings.compute = DType::BFloat16;
    options.precision = Precision::Float32;
  }
  if (ranks) options.device = ranks->own_device(options.device);
  BRAID_REQUIRE(!ranks || options.device != "cpu" || options.mode != Mode::Graph,
                "a graph cannot hold an all-reduce on the CPU; use the mode threads or auto");
  parts_ = std::make_unique<Parts>(forward, settings, options, start, ranks);
}

Trainer::Trainer(Trainer&& other) noexcept = default;
Trainer& Trainer::operator=(Trainer&& other) noexcept = default;
Trainer::~Trainer() = default;

Trainer::Result Trainer::step(NamedArrays batch, double learning_rate) {
  parts_->require_unspoilt();
  BRAID_REQUIRE(learning_rate >= 0 && std::isfinite(static_cast<float>(learning_rate)),
                "the learning rate cannot be {}", learning_rate);
  batch[std::string(training::learning_rate_input)] =
      Array::from_doubles({DType::Float32, {}}, {learning_rate});
  const std::vector<Array> outputs = parts_->run(batch);
  Result result{.loss = outputs[0].to_doubles()[0]};
  if (!std::isfinite(result.loss)) fail<RunError>("the loss is not finite ({})", result.loss);
  if (parts_->clips) {
    const double norm = outputs[1].to_doubles()[0];
    if (!std::isfinite(norm)) fail<RunError>("the gradients' norm is not finite ({})", norm);
    result.gradient_norm = norm;
  }
  ++parts_->runs;
  return result;
}

training::Snapshot Trainer::snapshot() {
  parts_->require_unspoilt();
  training::Snapshot snapshot = parts_->step.snapshot(
      [&](std::string_view name) { return parts_->instance.read_state(name); });
  std::optional<training::Snapshot> first;
  for (const auto& [name, value] : snapshot) {
    const std::int64_t count = count_non_finite(value);
    if (count == 0) continue;
    // A parameter may rule some choices out with infinities of its own.
    if (!first) first = first_snapshot(parts_->step);
    if (count > count_non_finite(first->at(name))) fail<RunError>("'{}' is not finite", name);
  }
  if (const std::string& findings = Plan::Parts::of(parts_->plan).provenance.findings;
      !findings.empty()) {
    Array text({DType::UInt8, {std::ssize(findings)}});
    std::ranges::copy(std::as_bytes(std::span(findings)), text.bytes().begin());
    snapshot[std::string(training::tuning_key)] = text;
  }
  return snapshot;
}

const Plan& Trainer::plan() const { return parts_->plan; }

const training::Census& Trainer::census() const { return parts_->step.census(); }

}  // namespace braid
