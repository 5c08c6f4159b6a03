#include "operators/reference.h"

#include <braid/ir/operator.h>
#include <braid/ir/operators/sample.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace braid::testing {
namespace {

/// A sum of products, plus addends.
class Dot {
 public:
  explicit Dot(const Problem& problem) : problem_(problem), dtype_(problem.widest_input()) {}

  void add(Number a, Number b = 1) {
    if (dtype_ < DType::Float16) bits_ += bits_of(a) * bits_of(b);
    total_ += a * b;
    magnitude_ += std::fabs(a * b);
    squares_ += a * b * a * b;
  }

  /// TF32 would exceed the float32 slack ten times over or more.
  [[nodiscard]] Expected finish(bool rectifies, Number roundoffs) const {
    Expected result = {is_floating(dtype_) ? total_ : from_bits(dtype_, bits_),
                       roundoffs * roundoff(dtype_) * magnitude_};
    if (problem_.allows_tf32) {
      result.slack += 0x1p-10L * (2 * std::fabs(total_) + 4 * std::sqrt(squares_));
    }
    if (!std::isfinite(total_)) result.slack = 0;
    if (rectifies && result.value < 0) result = {0, std::max(0.0L, result.value + result.slack)};
    return result;
  }

 private:
  const Problem& problem_;
  DType dtype_;
  Number total_ = 0, magnitude_ = 0, squares_ = 0;
  std::uint64_t bits_ = 0;
};

bool has_relu(const Problem& problem) { return !problem.instruction.epilogue.empty(); }

Results solve_product(const Problem& problem, bool rectifies) {
  const std::int64_t rows = problem.shape(0).end()[-2];
  const std::int64_t depth = problem.shape(0).back();
  const std::int64_t columns = problem.shape(1).back();
  const std::int64_t size =
      element_count({problem.shape(0).begin(), problem.shape(0).end() - 1}) * columns;
  Results results;
  for (std::int64_t i = 0; i < size; ++i) {
    const Number* a = problem.inputs[0].data() + i / columns * depth;
    const Number* b = problem.inputs[1].data() + i / columns / rows * depth * columns;
    Dot dot(problem);
    for (std::int64_t k = 0; k < depth; ++k) dot.add(a[k], b[k * columns + i % columns]);
    for (std::size_t addend = 2; addend < problem.inputs.size(); ++addend)
      dot.add(problem.inputs[addend][i]);
    results.push_back(dot.finish(rectifies, 16));
  }
  return results;
}

Results solve_matmul(const Problem& problem) {
  const auto gate = attribute<std::int64_t>(problem.instruction.attributes, "gate", 0);
  Results activated = solve_product(problem, has_relu(problem));
  if (gate == 0) return activated;
  const Results plain = solve_product(problem, false);
  const std::int64_t columns = problem.output().shape.back();
  Results results;
  for (std::int64_t i = 0; i < problem.output().size(); ++i) {
    const Expected& a = activated[i + (i / columns + gate - 1) * columns];
    const Expected& b = plain[i + (i / columns + 2 - gate) * columns];
    results.push_back({a.value * b.value,
                       a.slack * (std::fabs(b.value) + b.slack) + b.slack * std::fabs(a.value)});
  }
  return results;
}

/// A device may round a row, less a number up to four deviations from its mean, to the factors'
/// type.
std::vector<Results> solve_normed_matmul(const Problem& problem) {
  const std::int64_t depth = problem.shape(0)[1];
  const std::int64_t columns = problem.shape(1)[1];
  const DType dtype = problem.instruction.inputs[0].dtype;
  const Number coarse = dtype == DType::BFloat16 ? 0x1p-9L : dtype == DType::Float16 ? 0x1p-12L : 0;
  const Number precision = coarse + 16 * roundoff(DType::Float32);
  std::vector<Results> results(problem.instruction.outputs.size());
  for (auto first = problem.inputs[0].begin(); first != problem.inputs[0].end(); first += depth) {
    Elements row(first, first + depth);
    const Number mean = std::accumulate(row.begin(), row.end(), 0.0L) / depth;
    for (Number& x : row) x -= mean;
    const Number deviation =
        std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0L) / depth +
                  attribute(problem.instruction.attributes, "epsilon", 1e-5));
    for (Number& x : row) x /= deviation;
    for (std::int64_t column = 0; column < columns; ++column) {
      Number sum = problem.inputs[2][column], squares = 0;
      for (std::int64_t k = 0; k < depth; ++k) {
        const Number weight = problem.inputs[1][k * columns + column];
        sum += row[k] * weight;
        squares += (row[k] * row[k] + 1) * weight * weight;
      }
      const Number slack = precision * (4 * std::sqrt(squares) + 2 * std::fabs(sum));
      results[0].push_back({has_relu(problem) && sum < 0 ? 0 : sum, std::isnan(sum) ? 0 : slack});
    }
    for (std::int64_t k = 0; k < depth && results.size() > 1; ++k) {
      const Number scaled = row[k] * problem.inputs[3][k];
      results[1].push_back({scaled + problem.inputs[4][k],
                            std::isnan(scaled) ? 0 : precision * (2 * std::fabs(scaled) + 1)});
    }
  }
  return results;
}

Results solve_attention(const Problem& problem) {
  const Attributes& attributes = problem.instruction.attributes;
  const std::int64_t queries = problem.shape(0).end()[-2];
  const std::int64_t depth = problem.shape(0).back();
  const std::int64_t keys = problem.shape(1).end()[-2];
  const std::int64_t width = problem.shape(2).back();
  // The weights are rounded to the values' type for the second product.
  const DType dtype = problem.instruction.inputs[2].dtype;
  const Number coarse = dtype == DType::BFloat16 ? 0x1p-8L : dtype == DType::Float16 ? 0x1p-11L : 0;
  const Number precision = 64 * roundoff(dtype) + (problem.allows_tf32 ? 0x1p-9L : coarse);

  const auto flag = [&](const char* name) {
    return attribute<std::int64_t>(attributes, name, 0) != 0;
  };

  const double cap = attribute(attributes, "softcap", 0.0);
  const bool has_hidden =
      problem.inputs.size() > 4 && problem.instruction.inputs[4].dtype == DType::Bool;

  Results results;
  for (std::int64_t row = 0; row < problem.output().size() / width; ++row) {
    const std::int64_t first_key = row / queries * keys;
    Elements weights(keys);
    Number total = 0;
    for (std::int64_t key = 0; key < keys; ++key) {
      Number score = 0;
      for (std::int64_t k = 0; k < depth; ++k)
        score +=
            problem.inputs[0][row * depth + k] * problem.inputs[1][(first_key + key) * depth + k];
      score *= attribute(attributes, "scale", 1.0);
      if (cap > 0) score = cap * std::tanh(score / cap);
      if (has_hidden && problem.inputs[4][row * keys + key] != 0) score = 0;
      if (problem.inputs.size() > 3) score += problem.inputs[3][row * keys + key];
      total += weights[key] = flag("causal") && key > row % queries ? 0 : std::exp(score);
    }
    const bool is_zeroed =
        flag("nan_to_zero") ? !std::isnormal(total) : flag("masked_to_zero") && total == 0;
    for (std::int64_t column = 0; column < width; ++column) {
      Expected& result = results.emplace_back();
      for (std::int64_t key = 0; key < keys; ++key) {
        const Number term = (is_zeroed ? 0 : weights[key] / total) *
                            problem.inputs[2][(first_key + key) * width + column];
        result.value += term;
        result.slack += total == 0 ? 0 : precision * std::fabs(term);
      }
    }
  }
  return results;
}

/// Input `input` of a cached attention, which has `rows` heads for each matrix.
Results rotate(const Problem& problem, std::size_t input, std::int64_t rows) {
  const Elements& heads = problem.inputs[input];
  Results results;
  for (const Number value : heads) results.push_back({value});
  if (problem.inputs.size() < 9) return results;
  const std::int64_t depth = problem.shape(input).back();
  const std::int64_t pairs = problem.shape(7).back();
  const bool is_interleaved =
      attribute<std::int64_t>(problem.instruction.attributes, "interleaved", 0) != 0;
  for (std::int64_t i = 0; i < std::ssize(heads) / depth * pairs; ++i) {
    const std::int64_t a = i / pairs * depth + i % pairs * (is_interleaved ? 2 : 1);
    const std::int64_t b = a + (is_interleaved ? 1 : pairs);
    const std::int64_t angle = i / pairs / rows * 2 * pairs + i % pairs;
    const Number slack = 4 * roundoff(DType::Float32) * (std::fabs(heads[a]) + std::fabs(heads[b]));
    results[a] = {heads[a] * problem.inputs[7][angle] - heads[b] * problem.inputs[8][angle], slack};
    results[b] = {
        heads[b] * problem.inputs[7][angle + pairs] + heads[a] * problem.inputs[8][angle + pairs],
        slack};
  }
  return results;
}

std::vector<Results> solve_cached_attention(const Problem& problem) {
  const Instruction& whole = problem.instruction;
  const Instruction attention{op::attention,
                              {whole.inputs[2], whole.inputs[0], whole.inputs[1], whole.inputs[6]},
                              {whole.outputs[2]},
                              whole.attributes};
  Problem rest{attention, {}, problem.allows_tf32};
  const auto store = [&](const Results& results) {
    Elements& stored = rest.inputs.emplace_back();
    for (const Expected& result : results)
      stored.push_back(cast_to(whole.inputs[0].dtype, result.value));
  };
  store(rotate(problem, 2, problem.shape(2).end()[-2]));

  const Results key = rotate(problem, 3, 1);
  const std::int64_t capacity = problem.shape(0).end()[-2];
  std::vector<Results> results(2);
  for (const std::size_t cache : {0, 1}) {
    const std::int64_t width = problem.shape(cache).back();
    for (const Number value : problem.inputs[cache]) results[cache].push_back({value});
    for (std::int64_t i = 0; i < std::ssize(problem.inputs[3 + cache]); ++i) {
      const auto position =
          (static_cast<std::int64_t>(problem.inputs[5][i / width]) + capacity) % capacity;
      results[cache][(i / width * capacity + position) * width + i % width] =
          cache == 0 ? key[i] : Expected{problem.inputs[4][i]};
    }
    store(results[cache]);
  }
  rest.inputs.push_back(problem.inputs[6]);
  results.push_back(solve_attention(rest));
  return results;
}

Number draw(const Elements& logits, const Elements& settings, sampling::Noise noise) {
  const auto nan = std::ranges::find_if(logits, [](Number logit) { return std::isnan(logit); });
  const auto largest = nan != logits.end() ? nan : std::ranges::max_element(logits);
  std::int64_t winner = largest - logits.begin();
  if (settings[0] <= 0 || !std::isfinite(*largest)) return winner;

  Elements kept = logits;
  std::ranges::sort(kept, std::greater());
  if (const auto k = static_cast<std::size_t>(std::max(settings[1], 0.0L));
      k > 0 && k < kept.size())
    std::erase_if(kept, [least = kept[k - 1]](Number logit) { return logit < least; });
  Elements mass = {0};
  for (const Number logit : kept)
    mass.push_back(mass.back() + std::exp((logit - *largest) / settings[0]));
  std::size_t count = 1;
  while (count < kept.size() && mass[count] < settings[2] * mass.back()) ++count;

  const auto score = [&](std::int64_t token) { return logits[token] / settings[0] + noise(token); };
  for (std::int64_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] >= kept[count - 1] && score(token) > score(winner)) winner = token;
  }
  return winner;
}

Results solve_sample(const Problem& problem) {
  const auto key = [&](int place) { return static_cast<std::int64_t>(problem.inputs[2][place]); };
  Results results;
  for (std::int64_t row = 0, length = problem.shape(0)[1]; row < problem.shape(0)[0]; ++row) {
    const auto first = problem.inputs[0].begin() + row * length;
    results.push_back({draw({first, first + length}, problem.inputs[1], {key(0), key(1), row})});
  }
  return results;
}

constexpr std::int64_t in_padding = -1;
constexpr std::int64_t beyond_padding = -2;

/// For each spatial position of the output and each tap, the spatial position in the input.
std::vector<Shape> windows_of(const Problem& problem, const Shape& window) {
  const Shape input(problem.shape(0).begin() + 2, problem.shape(0).end());
  const Shape output(problem.output().shape.begin() + 2, problem.output().shape.end());
  const auto setting = [&](const char* name, std::int64_t fallback) {
    return attribute(problem.instruction.attributes, name, Shape(input.size(), fallback));
  };
  const Shape strides = setting("strides", 1);
  const Shape dilations = setting("dilations", 1);
  const Shape before = setting("before", 0);
  const Shape after = setting("after", 0);
  std::vector<Shape> windows(element_count(output));
  for (std::int64_t i = 0; i < std::ssize(windows); ++i) {
    const Shape centre = index_at(output, i);
    for (std::int64_t tap = 0; tap < element_count(window); ++tap) {
      Shape at = index_at(window, tap);
      std::int64_t outside = 0;
      for (std::size_t d = 0; d < at.size(); ++d) {
        at[d] = centre[d] * strides[d] + at[d] * dilations[d] - before[d];
        if (at[d] < 0 || at[d] >= input[d]) outside = std::min(outside, in_padding);
        if (at[d] >= input[d] + after[d]) outside = beyond_padding;
      }
      windows[i].push_back(outside < 0 ? outside : position_at(input, at));
    }
  }
  return windows;
}

Results solve_conv(const Problem& problem) {
  const Shape& x = problem.shape(0);
  const Shape& w = problem.shape(1);
  const std::vector<Shape> windows = windows_of(problem, {w.begin() + 2, w.end()});
  const std::int64_t groups = attribute<std::int64_t>(problem.instruction.attributes, "groups", 1);
  const std::int64_t plane = element_count({x.begin() + 2, x.end()});
  const std::int64_t taps = std::ssize(windows[0]);
  const std::int64_t channels = w[1];
  const bool rectifies = has_relu(problem);
  Results results;
  for (std::int64_t image = 0; image < x[0]; ++image) {
    for (std::int64_t filter = 0; filter < w[0]; ++filter) {
      const std::int64_t first_channel = filter / (w[0] / groups) * channels;
      const Number* values = problem.inputs[0].data() + (image * x[1] + first_channel) * plane;
      const Number* weights = problem.inputs[1].data() + filter * channels * taps;
      for (const Shape& window : windows) {
        Dot dot(problem);
        for (std::int64_t tap = 0; tap < taps; ++tap) {
          const std::int64_t at = window[tap];
          for (std::int64_t c = 0; c < channels && at >= 0; ++c) {
            dot.add(values[c * plane + at], weights[c * taps + tap]);
          }
        }
        if (problem.inputs.size() > 2) dot.add(problem.inputs[2][filter]);
        if (problem.inputs.size() > 3) dot.add(problem.inputs[3][results.size()]);
        results.push_back(dot.finish(rectifies, 32));
      }
    }
  }
  return results;
}

Expected pool_window(const Problem& problem, const Number* plane, const Shape& window) {
  const Instruction& instruction = problem.instruction;
  const bool counts_padding = attribute<std::int64_t>(instruction.attributes, "count_padding", 0);
  std::int64_t best = -1;
  Number count = 0;
  Dot total(problem);
  for (const std::int64_t at : window) {
    if (at >= 0 || (at == in_padding && counts_padding)) ++count;
    if (at < 0) continue;
    total.add(plane[at]);
    if (best < 0 || (!std::isnan(plane[best]) && !(plane[at] <= plane[best]))) best = at;
  }
  if (instruction.opcode == op::arg_max_pool) return {static_cast<Number>(best)};
  if (instruction.opcode == op::max_pool) {
    return {best < 0 ? lowest(instruction.inputs[0].dtype) : plane[best]};
  }
  const Expected sum = total.finish(false, summing_error(window.size()));
  return {sum.value / count, sum.slack / count};
}

Results solve_pool(const Problem& problem) {
  const Shape& x = problem.shape(0);
  const auto windows =
      windows_of(problem, attribute<Shape>(problem.instruction.attributes, "window"));
  const std::int64_t plane = element_count({x.begin() + 2, x.end()});
  Results results;
  for (std::int64_t i = 0; i < x[0] * x[1]; ++i) {
    for (const Shape& window : windows) {
      results.push_back(pool_window(problem, problem.inputs[0].data() + i * plane, window));
    }
  }
  return results;
}

Results solve_concat(const Problem& problem) {
  const View& output = problem.output();
  const auto given = attribute<std::int64_t>(problem.instruction.attributes, "axis");
  const std::int64_t axis = given < 0 ? given + output.rank() : given;
  Results results(output.size());
  for (std::int64_t i = 0; i < std::ssize(results); ++i) {
    Shape index = index_at(output.shape, i);
    std::size_t part = 0;
    for (; index[axis] >= problem.shape(part)[axis]; ++part)
      index[axis] -= problem.shape(part)[axis];
    results[i] = {problem.inputs[part][position_at(problem.shape(part), index)]};
  }
  return results;
}

Results solve_pad(const Problem& problem) {
  const Shape zeros(problem.shape(0).size(), 0);
  const Shape before = attribute(problem.instruction.attributes, "before", zeros);
  const Shape between = attribute(problem.instruction.attributes, "between", zeros);
  Results results(problem.output().size(), {problem.inputs[1][0]});
  for (std::int64_t i = 0; i < std::ssize(problem.inputs[0]); ++i) {
    Shape index = index_at(problem.shape(0), i);
    for (std::size_t d = 0; d < index.size(); ++d)
      index[d] = before[d] + index[d] * (between[d] + 1);
    results[position_at(problem.output().shape, index)] = {problem.inputs[0][i]};
  }
  return results;
}

/// The position in the data for the shared position `shared` and element `i` of each index.
std::int64_t indexed(const Problem& problem, std::size_t first_index, std::int64_t shared,
                     std::int64_t i) {
  std::int64_t position = shared;
  for (std::size_t k = first_index; k < problem.inputs.size(); ++k) {
    const std::int64_t size = *(problem.shape(0).end() - (problem.inputs.size() - k));
    position = position * size + (static_cast<std::int64_t>(problem.inputs[k][i]) + size) % size;
  }
  return position;
}

Results solve_gather(const Problem& problem) {
  Results results(problem.output().size());
  for (std::int64_t i = 0; i < std::ssize(results); ++i) {
    results[i] = {problem.inputs[0][indexed(problem, 1, i, i)]};
  }
  return results;
}

/// No slack: the order is fixed, so every rounding is.
Results solve_scatter(const Problem& problem) {
  const auto reduction =
      attribute<std::string>(problem.instruction.attributes, "reduction", "none");
  const DType dtype = problem.output().dtype;
  Results results;
  for (const Number value : problem.inputs[0]) results.push_back({value});
  for (std::int64_t i = 0; i < std::ssize(problem.inputs[1]); ++i) {
    Number& target = results[indexed(problem, 2, i / problem.shape(1).back(), i)].value;
    const Number update = problem.inputs[1][i];
    target = reduction == "none"
                 ? update
                 : cast_to(dtype, solve_scalar(reduction, {target, update}, dtype).value);
  }
  return results;
}

}  // namespace

DType Problem::widest_input() const {
  return std::ranges::max(instruction.inputs, {}, &View::dtype).dtype;
}

std::vector<Results> solve(const Problem& problem) {
  // clang-format off
  switch (family_of(problem.instruction)) {
    case Family::Elementwise: return solve_elementwise(problem);
    case Family::Concat: return {solve_concat(problem)};
    case Family::Pad: return {solve_pad(problem)};
    case Family::Matmul: return {solve_matmul(problem)};
    case Family::NormedMatmul: return solve_normed_matmul(problem);
    case Family::Attention: return {solve_attention(problem)};
    case Family::CachedAttention: return solve_cached_attention(problem);
    case Family::Sample: return {solve_sample(problem)};
    case Family::Conv: return {solve_conv(problem)};
    case Family::IntegerMatmul:
    case Family::IntegerConv: return {solve_integer_product(problem)};
    case Family::BlockMatmul: return {solve_block_matmul(problem)};
    case Family::Pool: return {solve_pool(problem)};
    case Family::RoiAlign: return {solve_roi_align(problem)};
    case Family::Gather: return {solve_gather(problem)};
    case Family::Scatter: return {solve_scatter(problem)};
    default: return solve_rows(problem);
  }
  // clang-format on
}

Shape index_at(const Shape& shape, std::int64_t position) {
  Shape index(shape.size());
  for (std::size_t d = shape.size(); d-- > 0; position /= shape[d]) index[d] = position % shape[d];
  return index;
}

std::int64_t position_at(const Shape& shape, const Shape& index) {
  std::int64_t position = 0;
  for (std::size_t d = 0; d < shape.size(); ++d) position = position * shape[d] + index[d];
  return position;
}

std::vector<std::int64_t> places_of(const View& view) {
  std::vector<std::int64_t> places = {view.offset};
  for (std::size_t d = 0; d < view.shape.size(); ++d) {
    const std::int64_t size = view.shape[d];
    std::vector<std::int64_t> longer(places.size() * size);
    for (std::int64_t i = 0, count = std::ssize(longer); i < count; ++i) {
      longer[i] = places[i / size] + i % size * view.strides[d];
    }
    places = std::move(longer);
  }
  return places;
}

Number summing_error(std::size_t count) {
  return 8 + std::min(std::sqrt(static_cast<Number>(count)), 32.0L);
}

}  // namespace braid::testing
