#include "cli/accuracy.h"

#include <braid/engine/sensitivity.h>
#include <braid/ir/error.h>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace braid::apps {
namespace {

// An error may be this many times the largest deviation that rounding has been seen to cause.
constexpr double margin = 2;
constexpr std::uint32_t most_draws = 16;

// A few elements go further: among millions by chance, or because rounding takes them past a kink,
// as a relu's. Coarser rounding finds those.
constexpr int coarser_bits = 2;
constexpr std::uint32_t most_coarse_draws = 32;
constexpr std::size_t elements_per_outlier = 100;

// A reference is only noise if float32's rounding moves it by this many times its own size. A model
// that merely amplifies rounding gives another output of the same size.
constexpr double noise_ratio = 4;
constexpr std::uint32_t noise_draws = 4;

/// ONNX's rule for its own tests. Its absolute term would pass any output that is tiny throughout,
/// so there it shrinks with the output.
auto closeness_to(const std::vector<double>& all_expected) {
  constexpr double relative = 1e-3;
  double largest = 0;
  for (const double value : all_expected) {
    if (std::isfinite(value)) largest = std::max(largest, std::fabs(value));
  }
  const double absolute = largest > 0 ? std::min(1e-7, relative * largest) : 1e-7;
  return [absolute](double actual, double expected) {
    if (std::isnan(expected)) return std::isnan(actual);
    if (std::isinf(expected)) return actual == expected;
    return std::fabs(actual - expected) <= absolute + relative * std::fabs(expected);
  };
}

double norm_of(const std::vector<double>& values) {
  double norm = 0;
  for (const double value : values) norm = std::isfinite(value) ? std::hypot(norm, value) : norm;
  return norm;
}

template <class T, class Agree>
std::string first_difference(const std::vector<T>& actual, const std::vector<T>& expected,
                             Agree agree) {
  const auto [got, wanted] = std::ranges::mismatch(actual, expected, agree);
  if (got == actual.end()) return {};
  return fmt::format("element {} is {}, not {}", got - actual.begin(), *got, *wanted);
}

/// The errors of an output that misses ONNX's rule, against what rounding explains. That only grows
/// with each draw, so drawing can stop as soon as the output passes.
class Allowance {
 public:
  Allowance(const Array& actual, const Array& expected)
      : actual_(actual.to_doubles()),
        expected_(expected.to_doubles()),
        usual_(actual_.size()),
        utmost_(actual_.size()) {
    const auto is_close = closeness_to(expected_);
    for (std::size_t i = 0; i < actual_.size(); ++i)
      errors_.push_back(is_close(actual_[i], expected_[i]) ? 0
                                                           : std::fabs(actual_[i] - expected_[i]));
  }

  void widen(const std::vector<double>& deviations) {
    whole_ = std::max(whole_, margin * norm_of(deviations));
    cover(usual_, deviations, margin);
    cover(utmost_, deviations, margin * (1 << coarser_bits));
  }

  void widen_for_outliers(const std::vector<double>& coarse) { cover(utmost_, coarse, margin); }

  [[nodiscard]] bool holds_in_bulk() const {
    const std::size_t outliers = std::inner_product(errors_.begin(), errors_.end(), usual_.begin(),
                                                    std::size_t{0}, std::plus{}, std::greater{});
    return norm_of(errors_) <= whole_ && outliers <= 1 + errors_.size() / elements_per_outlier;
  }

  [[nodiscard]] bool has_strays() const {
    return !std::ranges::equal(errors_, utmost_, std::less_equal{});
  }

  /// On the relative L2 error.
  [[nodiscard]] double bound() const {
    const double norm = norm_of(expected_);
    const double allowed = norm > 0 ? whole_ / norm : whole_;
    return norm_of(errors_) < norm ? std::min(allowed, 1.0) : allowed;
  }

  /// Names the element that is furthest beyond its allowance. Empty if the output passes.
  [[nodiscard]] std::string fault() const {
    if (holds_in_bulk() && !has_strays()) return {};
    const std::vector<double>& allowed = holds_in_bulk() ? utmost_ : usual_;
    const auto excess = [&](std::size_t i) {
      return errors_[i] == 0 ? 0 : errors_[i] / allowed[i];
    };
    std::size_t worst = 0;
    for (std::size_t i = 1; i < errors_.size(); ++i) worst = excess(i) > excess(worst) ? i : worst;
    return fmt::format(
        "element {} is {}, not {}; rounding explains {:.1e} of that, and an error of "
        "{:.1e} overall",
        worst, actual_[worst], expected_[worst], allowed[worst], bound());
  }

 private:
  static void cover(std::vector<double>& allowed, const std::vector<double>& deviations,
                    double times) {
    for (std::size_t i = 0; i < allowed.size(); ++i)
      allowed[i] = std::max(allowed[i], times * deviations[i]);
  }

  std::vector<double> actual_;
  std::vector<double> expected_;
  std::vector<double> errors_;  ///< 0 where ONNX's rule holds.
  double whole_ = 0;            ///< For their L2 norm.
  std::vector<double> usual_;   ///< For all elements but a few.
  std::vector<double> utmost_;  ///< For every element.
};

/// `allowances` are by the output's index.
void widen_as_needed(std::map<std::size_t, Allowance>& allowances, const Sensitivity& sensitivity) {
  const auto any = [&](auto test) {
    return std::ranges::any_of(allowances, [&](const auto& entry) { return test(entry.second); });
  };
  const auto fails_in_bulk = [](const Allowance& one) { return !one.holds_in_bulk(); };
  for (std::uint32_t draw = 0; draw < most_draws && any(fails_in_bulk); ++draw) {
    const auto deviations = sensitivity.deviations(draw);
    for (auto& [output, allowance] : allowances) allowance.widen(deviations[output]);
  }
  const auto may_yet_pass = [](const Allowance& one) {
    return one.holds_in_bulk() && one.has_strays();
  };
  for (std::uint32_t draw = 0; draw < most_coarse_draws && any(may_yet_pass); ++draw) {
    const auto deviations = sensitivity.deviations(most_draws + draw, coarser_bits);
    for (auto& [output, allowance] : allowances) allowance.widen_for_outliers(deviations[output]);
  }
}

/// Whether the true output is zero, as the mean of centred values is, and `expected` its rounding.
bool is_noise(const Array& expected, std::size_t output, const Sensitivity& in_float32) {
  const double size = norm_of(expected.to_doubles());
  for (std::uint32_t draw = 0; draw < noise_draws; ++draw) {
    if (norm_of(in_float32.deviations(draw)[output]) >= noise_ratio * size) return true;
  }
  return false;
}

/// By the rules that need nothing of the model.
Comparison compare(std::string name, const Array& got, const Array& wanted,
                   std::optional<double> tolerance) {
  Comparison result{std::move(name), relative_error(got, wanted)};
  // A half result may be judged against a float32 reference.
  const bool is_narrower =
      is_floating(got.dtype()) && size_of(got.dtype()) == 2 && wanted.dtype() == DType::Float32;
  if (got.shape() != wanted.shape() || (got.dtype() != wanted.dtype() && !is_narrower)) {
    result.fault = fmt::format("it is {}, not {}", to_string(got.type()), to_string(wanted.type()));
  } else if (!is_floating(got.dtype())) {
    result.fault = first_difference(got.to_integers(), wanted.to_integers(), std::equal_to{});
  } else if (tolerance) {
    result.bound = tolerance;
    if (result.relative_error > *tolerance)
      result.fault = fmt::format("its error is over {}", *tolerance);
  } else {
    const std::vector<double> expected = wanted.to_doubles();
    result.fault = first_difference(got.to_doubles(), expected, closeness_to(expected));
    // No sensitivity excuses a misplaced NaN.
    if (!result.fault.empty() && std::isfinite(result.relative_error)) result.bound = 0;
  }
  return result;
}

/// Nothing unless all its decisions can be settled by pinning inputs.
std::optional<Program> flat_program(const Model& model, const NamedArrays& inputs) {
  try {
    return model.program(inputs);
  } catch (const DependsOnDataError&) {
    return std::nullopt;
  }
}

/// On the relative L2 error, where the model's sensitivity cannot be measured.
double usual_tolerance(Precision precision, DType result) {
  if (precision == Precision::BFloat16 || result == DType::BFloat16) return 5e-2;
  return precision == Precision::Float32 && result != DType::Float16 ? 1e-3 : 1e-2;
}

}  // namespace

std::vector<Comparison> compare_outputs(const Model& model, const NamedArrays& inputs,
                                        const std::vector<Array>& actual,
                                        const std::vector<Array>& expected,
                                        const Judging& judging) {
  const auto& [precision, tolerance, has_earlier_state] = judging;
  const std::vector<std::string> names = model.output_names();
  std::vector<Comparison> comparisons;
  for (std::size_t i = 0; i < actual.size(); ++i)
    comparisons.push_back(compare(names[i], actual[i], expected[i], tolerance));
  const auto is_in_doubt = [](const Comparison& one) { return one.bound.has_value(); };
  if (tolerance || std::ranges::none_of(comparisons, is_in_doubt)) return comparisons;

  // The program has the first state, and so would measure another call.
  const std::optional<Program> program =
      has_earlier_state ? std::nullopt : flat_program(model, inputs);
  if (!program) {
    for (std::size_t i = 0; i < actual.size(); ++i) {
      if (!is_in_doubt(comparisons[i])) continue;
      comparisons[i] =
          compare(names[i], actual[i], expected[i], usual_tolerance(precision, actual[i].dtype()));
    }
    return comparisons;
  }

  std::map<std::size_t, Allowance> allowances;
  std::optional<Sensitivity> in_float32;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (!is_in_doubt(comparisons[i])) continue;
    // Nothing excuses a result that is no better than zeros, unless zeros are right.
    if (comparisons[i].relative_error >= 1) {
      if (!in_float32) in_float32.emplace(*program, inputs, Precision::Float32);
      if (!is_noise(expected[i], i, *in_float32)) comparisons[i].bound.reset();
    }
    if (comparisons[i].bound) allowances.try_emplace(i, actual[i], expected[i]);
  }
  if (allowances.empty()) return comparisons;

  widen_as_needed(allowances, Sensitivity(*program, inputs, precision));
  for (const auto& [output, allowance] : allowances) {
    comparisons[output].bound = allowance.bound();
    comparisons[output].fault = allowance.fault();
  }
  return comparisons;
}

double largest_error(const std::vector<Comparison>& comparisons) {
  double largest = 0;
  for (const Comparison& output : comparisons) largest = std::max(largest, output.relative_error);
  return largest;
}

std::string first_fault(const std::vector<Comparison>& comparisons) {
  for (const Comparison& output : comparisons) {
    if (!output.fault.empty()) return fmt::format("output '{}': {}", output.name, output.fault);
  }
  return {};
}

}  // namespace braid::apps
