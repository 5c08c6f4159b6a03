#include <braid/ir/element.h>
#include <braid/ir/region.h>
#include <braid/ir/training/optimiser.h>

#include <cmath>

namespace braid::training {
namespace {

bool is_adam(const Settings& settings) { return settings.optimiser != Optimiser::Sgd; }

/// With accumulation, the earlier runs' part of the mean and this run's.
Term gradient_of(const Settings& settings, const Trained& bucket) {
  if (settings.accumulation == 1) return *bucket.gradient;
  return bucket.kept.at("accumulated") +
         Term(*bucket.gradient) / static_cast<double>(settings.accumulation);
}

/// Scalars that all elements share. They are worked out once, in float64.
struct Coefficients {
  Coefficients(const Settings& settings, DType dtype, const Value& runs, const Value& learning_rate,
               const Value& is_sound, const std::optional<Value>& norm)
      : rate(learning_rate), is_due(is_sound) {
    const Term exact_rate = as(learning_rate, DType::Float64);
    const Term run = Term(runs) + 1;
    const auto period = static_cast<double>(settings.accumulation);
    if (period > 1)
      is_due = compute(call(op::bitwise_and, is_sound, equal(call(op::mod, run, period), 0)),
                       DType::Bool);
    if (norm) {
      const Term ratio = *settings.max_gradient_norm / (as(*norm, DType::Float64) + 1e-6);
      clip = compute(call(op::minimum, ratio, 1), dtype);
    }
    if (!is_adam(settings)) return;
    const Term step = as(call(op::maximum, run / period, 1), DType::Float64);
    rate = compute(exact_rate / (1 - call(op::pow, settings.beta1, step)), dtype);
    unbias = compute(1 / call(op::sqrt, 1 - call(op::pow, settings.beta2, step)), dtype);
    decay = compute(1 - exact_rate * settings.weight_decay, dtype);
  }

  Term rate, is_due;
  std::optional<Term> clip, unbias, decay;
};

/// The next value of each kind but "accumulated".
std::map<std::string, Term> next_values(const Settings& settings, const Coefficients& shared,
                                        const Trained& bucket, Term gradient) {
  Term weight = bucket.kept.at("parameters");
  if (shared.clip) gradient = gradient * *shared.clip;
  if (settings.weight_decay != 0 && settings.optimiser == Optimiser::AdamW) {
    weight = weight * *shared.decay;
  } else if (settings.weight_decay != 0) {
    gradient = gradient + weight * settings.weight_decay;
  }
  if (is_adam(settings)) {
    const Term old = bucket.kept.at("first_moment");
    const Term first = old + (gradient - old) * (1 - settings.beta1);
    const Term second = Term(bucket.kept.at("second_moment")) * settings.beta2 +
                        gradient * gradient * (1 - settings.beta2);
    const Term spread = call(op::sqrt, second) * *shared.unbias + settings.epsilon;
    return {{"parameters", weight - shared.rate * (first / spread)},
            {"first_moment", first},
            {"second_moment", second}};
  }
  if (settings.momentum == 0) return {{"parameters", weight - shared.rate * gradient}};
  const Term velocity = Term(bucket.kept.at("momentum")) * settings.momentum + gradient;
  return {{"parameters", weight - shared.rate * velocity}, {"momentum", velocity}};
}

/// The number of indices outside [low, high), with one axis.
Value count_outside(const Value& indices, std::int64_t low, std::int64_t high) {
  const Term index = as(indices, DType::Int64);
  const Term is_outside =
      call(op::bitwise_or, index < static_cast<double>(low), static_cast<double>(high - 1) < index);
  const Value flags = compute(as(is_outside, DType::Float32), DType::Float32);
  return (flags.rank() == 0 ? flags : sum(flags, all_axes(flags.rank()), DType::Float32))
      .reshape({1});
}

Term is_finite(const Term& x) { return call(op::abs, x) < HUGE_VAL; }

}  // namespace

void check_settings(const Settings& settings) {
  for (const auto& [name, value] : {std::pair("momentum", settings.momentum),
                                    {"beta1", settings.beta1},
                                    {"beta2", settings.beta2}}) {
    BRAID_REQUIRE(value >= 0 && value < 1, "{} must be at least 0 and below 1, not {}", name,
                  value);
  }
  for (const auto& [name, value] :
       {std::pair("epsilon", settings.epsilon),
        {"max_gradient_norm", settings.max_gradient_norm.value_or(1)}}) {
    BRAID_REQUIRE(value > 0 && std::isfinite(value), "{} must be finite and above 0, not {}", name,
                  value);
  }
  BRAID_REQUIRE(settings.weight_decay >= 0 && std::isfinite(settings.weight_decay),
                "weight_decay must be finite and at least 0, not {}", settings.weight_decay);
  BRAID_REQUIRE(settings.accumulation >= 1 && settings.accumulation <= INT32_MAX,
                "accumulation must be from 1 to 2^31 - 1, not {}", settings.accumulation);
  BRAID_REQUIRE(settings.compute == DType::Float32 || settings.compute == DType::BFloat16,
                "training computes in float32 or bfloat16, not {}", to_string(settings.compute));
  BRAID_REQUIRE(settings.until != Category::Inference,
                "a step reaches at least the loss; for inference, compile the forward program");
}

std::vector<std::string> kept_kinds(const Settings& settings) {
  std::vector<std::string> kinds = {"parameters"};
  if (settings.until != Category::Optimisation) return kinds;
  if (is_adam(settings)) {
    kinds.insert(kinds.end(), {"first_moment", "second_moment"});
  } else if (settings.momentum != 0) {
    kinds.emplace_back("momentum");
  }
  if (settings.accumulation > 1) kinds.emplace_back("accumulated");
  return kinds;
}

Term unless_failing(const Program& forward, const Value& loss) {
  std::vector<Value> counts;
  for (const Instruction& instruction : forward.instructions) {
    const std::size_t first_index = traits_of(instruction).first_index;
    if (first_index == 0) continue;
    const std::vector<View>& inputs = instruction.inputs;
    for (std::size_t i = first_index; i < inputs.size(); ++i) {
      const Tensor& tensor = forward.tensors[inputs[i].tensor];
      if (tensor.role == Role::Constant || tensor.is_mutable || inputs[i].size() == 0) continue;
      const std::int64_t size = inputs[0].shape[inputs[0].shape.size() - inputs.size() + i];
      counts.push_back(count_outside({loss.builder(), footprint(inputs[i])},
                                     attribute(instruction, attr::from_end) ? -size : 0, size));
    }
  }
  if (counts.empty()) return loss;
  const Value total = counts.size() == 1 ? counts[0] : sum(concat(counts, 0), {0}, DType::Float32);
  return where(equal(total, 0), loss, HUGE_VAL);
}

Value gradient_norm(const Settings& settings, const std::vector<Trained>& buckets) {
  std::vector<Value> totals;
  DType widest = DType::Float32;
  for (const Trained& bucket : buckets) {
    const DType dtype = bucket.gradient->dtype();
    const Term gradient = gradient_of(settings, bucket);
    totals.push_back(sum(compute(gradient * gradient, dtype), {0}, dtype));
    widest = arithmetic_type(widest, dtype);
  }
  return compute(call(op::sqrt, sum(concat(totals, 0), {0}, widest).select(0, 0)), widest);
}

void optimise(const Settings& settings, const std::vector<Trained>& buckets, const Value& runs,
              const Value& learning_rate, const Value& loss, const std::optional<Value>& norm) {
  Builder& builder = runs.builder();
  const Value is_sound =
      compute(norm ? call(op::bitwise_and, is_finite(loss), is_finite(*norm)) : is_finite(loss),
              DType::Bool);
  const Value increment = cast(is_sound, runs.dtype());
  std::map<DType, Coefficients> coefficients;
  for (const Trained& bucket : buckets) {
    const DType dtype = bucket.gradient->dtype();
    coefficients.try_emplace(dtype, settings, dtype, runs, learning_rate, is_sound, norm);
  }
  for (std::size_t i = 0; i < buckets.size(); ++i) {
    const Trained& bucket = buckets[i];
    const Coefficients& shared = coefficients.at(bucket.gradient->dtype());
    const Term gradient = gradient_of(settings, bucket);
    std::vector<std::pair<Value, Term>> changes;
    for (const auto& [kind, next] : next_values(settings, shared, bucket, gradient)) {
      const Value& kept = bucket.kept.at(kind);
      const Term value = where(shared.is_due, next, kept);
      changes.emplace_back(kept, value);
      if (kind == "parameters" && bucket.working.dtype() != kept.dtype())
        changes.emplace_back(bucket.working, value);
    }
    if (settings.accumulation > 1) {
      const Value& sum = bucket.kept.at("accumulated");
      changes.emplace_back(sum, where(shared.is_due, 0, where(is_sound, gradient, sum)));
    }
    const Builder::Scope scope(builder, fmt::format("bucket{}", i));
    update(changes);
  }
  builder.call_into(op::add, {runs, increment}, {runs});
}

}  // namespace braid::training
