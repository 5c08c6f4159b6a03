#include <algorithm>
#include <cmath>
#include <numeric>

#include "operators/reference.h"

namespace braid::testing {
namespace {

/// The row-major positions of each row's elements, in a tensor of that shape.
std::vector<Shape> rows_in(const Shape& shape, const Axes& axes) {
  View across;
  View along;
  std::int64_t stride = 1;
  const std::int64_t rank = std::ssize(shape);
  for (std::int64_t d = rank - 1; d >= 0; stride *= shape[d--]) {
    const bool chosen = std::ranges::count(axes, d) + std::ranges::count(axes, d - rank) > 0;
    View& part = chosen ? along : across;
    part.shape.insert(part.shape.begin(), shape[d]);
    part.strides.insert(part.strides.begin(), stride);
  }
  std::vector<Shape> rows;
  for (const std::int64_t start : places_of(across)) {
    along.offset = start;
    rows.push_back(places_of(along));
  }
  return rows;
}

Number magnitude_of(const Elements& x) {
  Number total = 0;
  for (const Number value : x) total += std::fabs(value);
  return total;
}

/// The running results of an elementwise operator, with `start` first.
Elements running(const std::string& opcode, Number start, const Elements& x, DType dtype) {
  // Integer rows are combined at full width.
  if (!is_floating(dtype) && dtype != DType::UInt64) dtype = DType::Int64;
  Elements totals = {start};
  for (const Number value : x) {
    totals.push_back(solve_scalar(opcode, {totals.back(), value}, dtype).value);
  }
  return totals;
}

Expected reduce(const std::string& opcode, const Elements& x, DType dtype) {
  if (opcode == "reduce_max") return {running("maximum", lowest(dtype), x, dtype).back()};
  if (opcode == "reduce_min") return {running("minimum", highest(dtype), x, dtype).back()};
  const auto count = static_cast<Number>(x.size());
  if (opcode == "reduce_prod") {
    const Number product = running("mul", 1, x, dtype).back();
    return {product, (8 + 4 * std::sqrt(count)) * roundoff(dtype) * std::fabs(product)};
  }
  const Expected sum = {running("add", 0, x, dtype).back(),
                        summing_error(x.size()) * roundoff(dtype) * magnitude_of(x)};
  if (opcode == "reduce_sum") return sum;
  if (!is_floating(dtype)) return solve_scalar("div", {sum.value, count}, dtype);
  return {sum.value / count, sum.slack / count};
}

Expected find_extreme(const Elements& x, bool largest) {
  auto found = std::ranges::find_if(x, [](Number value) { return std::isnan(value); });
  if (found == x.end()) found = largest ? std::ranges::max_element(x) : std::ranges::min_element(x);
  return {static_cast<Number>(found - x.begin())};
}

Results scan(const Elements& x, DType dtype) {
  const Elements totals = running("add", 0, x, dtype);
  Results results;
  Number magnitude = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    magnitude += std::fabs(x[i]);
    results.push_back({totals[i + 1], summing_error(i) * roundoff(dtype) * magnitude});
  }
  return results;
}

Results softmax(const Elements& x, DType dtype, bool logarithm) {
  const Number largest = running("maximum", -infinity, x, dtype).back();
  Number total = 0;
  for (const Number value : x) total += std::exp(value - largest);
  Results results;
  for (const Number value : x) {
    const Number log = value - largest - std::log(total);
    const Number error = (8 + summing_error(x.size()) + 4 * std::fabs(log)) * roundoff(dtype);
    const Number slack = std::isfinite(log) ? error * std::exp(log) + smallest_normal(dtype) : 0;
    results.push_back(logarithm ? Expected{log, error} : Expected{std::exp(log), slack});
  }
  return results;
}

Results standardize(const Problem& problem, const std::vector<Elements>& row) {
  const Elements& x = row[0];
  const auto count = static_cast<Number>(x.size());
  const bool centres = problem.instruction.opcode == op::layer_norm;
  const Number mean = centres ? std::accumulate(x.begin(), x.end(), 0.0L) / count : 0;
  const Number mean_error = centres ? magnitude_of(x) / count : 0;
  Number variance = 0;
  for (const Number value : x) variance += (value - mean) * (value - mean) / count;
  const Number deviation =
      std::sqrt(variance + attribute(problem.instruction.attributes, "epsilon", 1e-5));
  const Number error = summing_error(x.size()) * roundoff(problem.widest_input());
  Results results;
  for (std::size_t i = 0; i < x.size(); ++i) {
    const Number factor = (row.size() > 1 ? row[1][i] : 1) / deviation;
    const Number bias = row.size() > 2 ? row[2][i] : 0;
    const Number size = (std::fabs(x[i] - mean) + mean_error) * std::fabs(factor) + std::fabs(bias);
    results.push_back({(x[i] - mean) * factor + bias, error * size});
  }
  return results;
}

std::vector<Results> sort(const Elements& x, bool largest) {
  Shape order(x.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](std::int64_t i, std::int64_t j) {
    if (largest) std::swap(i, j);
    return !std::isnan(x[i]) && !(x[i] >= x[j]);
  });
  std::vector<Results> results(2);
  for (const std::int64_t i : order) {
    results[0].push_back({x[i]});
    results[1].push_back({static_cast<Number>(i)});
  }
  return results;
}

/// From one row of each input, at least one row's worth for each output.
std::vector<Results> solve_row(const Problem& problem, const std::vector<Elements>& row) {
  const std::string opcode(to_string(problem.instruction.opcode));
  const DType dtype = problem.widest_input();
  if (opcode.starts_with("reduce_")) return {{reduce(opcode, row[0], dtype)}};
  if (opcode.starts_with("arg_")) return {{find_extreme(row[0], opcode == "arg_max")}};
  if (attribute<std::int64_t>(problem.instruction.attributes, "masked_to_zero", 0) != 0 &&
      std::ranges::count(row[0], -infinity) == std::ssize(row[0])) {
    return {Results(row[0].size())};
  }
  if (opcode.ends_with("softmax")) return {softmax(row[0], dtype, opcode == "log_softmax")};
  if (opcode.ends_with("_norm")) return {standardize(problem, row)};
  if (opcode == "cumsum") return {scan(row[0], dtype)};
  return sort(row[0], attribute<std::int64_t>(problem.instruction.attributes, "largest", 1) == 1);
}

Results solve_nonzero(const Problem& problem) {
  Results positions;
  for (std::size_t at = 0; at < problem.inputs[0].size(); ++at) {
    if (problem.inputs[0][at] != 0) positions.push_back({static_cast<Number>(at)});
  }
  positions.resize(problem.output().size(), {-1});
  return positions;
}

Number intersection_over_union(const Number* a, const Number* b) {
  const Number common = std::max<Number>(std::min(a[2], b[2]) - std::max(a[0], b[0]), 0) *
                        std::max<Number>(std::min(a[3], b[3]) - std::max(a[1], b[1]), 0);
  const Number both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]);
  return common == 0 ? 0 : common / (both - common);
}

Results solve_suppression(const Problem& problem) {
  const Elements& scores = problem.inputs[1];
  const std::int64_t length = problem.shape(1).back();
  Results all;
  for (std::int64_t first = 0; first < std::ssize(scores); first += length) {
    const auto box = [&](std::int64_t at) { return &problem.inputs[0][4 * (first + at)]; };
    Shape order, chosen;
    for (std::int64_t at = 0; at < length; ++at) {
      if (!std::isnan(scores[first + at])) order.push_back(at);
    }
    std::ranges::stable_sort(order, std::greater(),
                             [&](std::int64_t at) { return scores[first + at]; });
    for (const std::int64_t at : order) {
      const auto hides_it = [&](std::int64_t other) {
        return intersection_over_union(box(at), box(other)) > problem.inputs[2][0];
      };
      if (std::ranges::none_of(chosen, hides_it)) chosen.push_back(at);
    }
    chosen.resize(problem.output().shape.back(), -1);
    for (const std::int64_t at : chosen) all.push_back({static_cast<Number>(at)});
  }
  return all;
}

}  // namespace

std::vector<Results> solve_rows(const Problem& problem) {
  if (problem.instruction.opcode == op::nonzero) return {solve_nonzero(problem)};
  if (problem.instruction.opcode == op::non_max_suppression) return {solve_suppression(problem)};
  const Attributes& attributes = problem.instruction.attributes;
  const Axes axes = attributes.contains("axis") ? Axes{attribute<std::int64_t>(attributes, "axis")}
                                                : attribute<Axes>(attributes, "axes");
  const std::vector<Shape> sources = rows_in(problem.shape(0), axes);
  const std::vector<Shape> targets = rows_in(problem.output().shape, axes);
  std::vector<Results> results(problem.instruction.outputs.size(),
                               Results(problem.output().size()));
  for (std::size_t i = 0; i < sources.size(); ++i) {
    std::vector<Elements> row(problem.inputs.size());
    for (std::size_t k = 0; k < row.size(); ++k) {
      for (const std::int64_t at : sources[i]) row[k].push_back(problem.inputs[k][at]);
    }
    const std::vector<Results> solved = solve_row(problem, row);
    for (std::size_t k = 0; k < results.size(); ++k) {
      for (std::size_t j = 0; j < targets[i].size(); ++j) results[k][targets[i][j]] = solved[k][j];
    }
  }
  return results;
}

}  // namespace braid::testing
