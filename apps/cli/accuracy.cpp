#include "cli/accuracy.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace braid::apps {
namespace {

/// Rounding builds up through a model's layers, but not in a test of one operator.
bool has_weights(const Program& program) {
  constexpr std::int64_t fewest_weights = 1024;
  std::int64_t weights = 0;
  for (const Tensor& tensor : program.tensors) {
    if (tensor.role == Role::Constant && is_floating(tensor.type.dtype))
      weights += tensor.value.size();
  }
  return weights >= fewest_weights;
}

std::optional<double> default_bound(const Plan& plan) {
  const Precision precision = plan.options().precision;
  const auto uses = [&](DType dtype) {
    return std::ranges::any_of(plan.program().tensors,
                               [&](const Tensor& tensor) { return tensor.type.dtype == dtype; });
  };
  const bool is_deep = has_weights(plan.program());
  if (precision == Precision::BFloat16 || uses(DType::BFloat16)) return is_deep ? 2e-1 : 2e-2;
  if (precision != Precision::Float32 || uses(DType::Float16)) return is_deep ? 1e-1 : 2e-3;
  return is_deep ? std::optional(1e-3) : std::nullopt;
}

/// ONNX's rule for its own tests.
bool is_close(double actual, double expected) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::fabs(actual - expected) <= 1e-7 + 1e-3 * std::fabs(expected);
}

template <class T, class Agree>
std::string first_difference(const std::vector<T>& actual, const std::vector<T>& expected,
                             Agree agree) {
  const auto [got, wanted] = std::ranges::mismatch(actual, expected, agree);
  if (got == actual.end()) return {};
  return fmt::format("element {} is {}, not {}", got - actual.begin(), *got, *wanted);
}

}  // namespace

std::vector<Comparison> compare_outputs(const Plan& plan, const std::vector<Array>& actual,
                                        const std::vector<Array>& expected,
                                        std::optional<double> tolerance) {
  const Program& program = plan.program();
  std::vector<Comparison> comparisons;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const Array& got = actual[i];
    const Array& wanted = expected[i];
    Comparison result{program.tensors[program.outputs[i]].name, relative_error(got, wanted)};
    // A half result may be judged against a float32 reference.
    const bool is_narrower =
        is_floating(got.dtype()) && size_of(got.dtype()) == 2 && wanted.dtype() == DType::Float32;
    if (got.shape() != wanted.shape() || (got.dtype() != wanted.dtype() && !is_narrower)) {
      result.fault =
          fmt::format("it is {}, not {}", to_string(got.type()), to_string(wanted.type()));
    } else if (!is_floating(got.dtype())) {
      result.fault = first_difference(got.to_integers(), wanted.to_integers(), std::equal_to{});
    } else {
      result.bound = tolerance ? tolerance : default_bound(plan);
      if (!tolerance)
        result.fault = first_difference(got.to_doubles(), wanted.to_doubles(), is_close);
      if (result.bound && result.relative_error <= *result.bound) {
        result.fault.clear();
      } else if (result.bound && (tolerance || !result.fault.empty())) {
        result.fault = fmt::format("its error is over {}", *result.bound);
      }
    }
    comparisons.push_back(std::move(result));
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
