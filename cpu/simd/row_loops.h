#pragma once

// The loops of RowLoops, for a `Simd` of floats: see simd.h.

#include <braid/cpu/simd/math.h>
#include <braid/cpu/simd/parts.h>

#include <cfloat>

namespace braid::cpu {

template <class Simd>
class RowLoopsFor {
 public:
  using Math = MathFor<Simd>;
  using Vector = typename Simd::Vector;

  template <Vector (*function)(Vector)>
  [[gnu::flatten]] static void apply(const void* a, const void* /*b*/, const void* /*c*/,
                                     void* result, std::int64_t count) {
    const auto* const x = static_cast<const float*>(a);
    auto* const y = static_cast<float*>(result);
    Parts::for_each(0, count, [&](auto part) { part.store(y, function(part.load(x))); });
  }

  [[gnu::flatten]] static void softmax(const SoftmaxRow& given) {
    const SoftmaxRow row = given;
    const auto score = [&](auto part) {
      const Vector scaled = part.load(row.x) * row.scale;
      return row.mask != nullptr ? scaled + part.load(row.mask) : scaled;
    };
    // A NaN need not win here: it spoils the total. Measured from the lowest finite number, a
    // masked row's terms are zeros instead of NaN.
    Vector largest = Math::all(row.masked_to_zero ? -FLT_MAX : -__builtin_inff());
    const auto larger = [](Vector a, Vector b) { return a > b ? a : b; };
    Parts::for_each(0, row.length, [&](auto part) {
      largest = larger(part.or_else(score(part), largest), largest);
    });
    largest = Parts::across_lanes(largest, larger);

    // The last part stays in a register, because it is slow to load what a masked store wrote.
    Vector last{};
    const auto total = static_cast<float>(sum(row.length, [&](auto part) {
      last = Math::exp_of_negative(part.or_else(score(part) - largest, Vector{}));
      if (part.is_whole && !row.logarithm) part.store(row.y, last);
      return last;
    }));
    if (row.logarithm) {
      const float shift = __builtin_logf(total);
      return Parts::for_each(0, row.length,
                             [&](auto part) { part.store(row.y, score(part) - largest - shift); });
    }
    const float factor = total == 0 ? 0 : 1 / total;
    Parts::for_each(0, row.length, [&](auto part) {
      part.store(row.y, (part.is_whole ? part.load(row.y) : last) * factor);
    });
  }

  /// Two passes, because the variance from a sum of squares cancels badly when the mean is large.
  [[gnu::flatten]] static void standardize(const NormRow& given) {
    const NormRow row = given;
    const auto mean_of = [&](auto term) {
      return sum(row.length, term) / static_cast<double>(row.length);
    };
    const float mean =
        row.centres ? static_cast<float>(mean_of([&](auto part) { return part.load(row.x); })) : 0;
    const auto centred = [&](auto part) { return part.load(row.x) - mean; };
    const double variance = mean_of([&](auto part) { return centred(part) * centred(part); });
    const auto factor = static_cast<float>(1 / __builtin_sqrt(variance + row.epsilon));
    Parts::for_each(0, row.length, [&](auto part) {
      Vector value = centred(part) * factor;
      if (row.scale != nullptr) value *= part.load(row.scale);
      if (row.bias != nullptr) value += part.load(row.bias);
      part.store(row.y, value);
    });
  }

  [[gnu::flatten]] static void pool(const PoolRun<float>& given) {
    const PoolRun<float> run = given;
    const auto fold = [&](Vector start, auto combine, auto finish) {
      // Several totals at a time, because each waits for the one before.
      const auto fold_parts = [&]<int count>(auto part, std::int64_t pixel, std::int64_t x_step,
                                             std::int64_t y_step) {
        Vector totals[count];  // NOLINT(modernize-avoid-c-arrays): see simd.h.
        repeat<count>([&](int i) { totals[i] = start; });
        for (std::int64_t tap = 0; tap < run.tap_count; ++tap) {
          const float* x = run.taps[tap] + pixel * run.step;
          repeat<count>([&](int i) { totals[i] = combine(totals[i], part.load(x + i * x_step)); });
        }
        float* y = run.y + pixel * run.y_stride;
        repeat<count>([&](int i) { part.store(y + i * y_step, finish(totals[i])); });
      };
      // They are of one pixel as far as its channels go, so that memory is read in order.
      const std::int64_t rest = run.channels / (4 * lanes) * (4 * lanes);
      for (std::int64_t pixel = 0; pixel < run.pixels; ++pixel) {
        for (std::int64_t first = 0; first < rest; first += 4 * lanes)
          fold_parts.template operator()<4>(typename Parts::Whole{first}, pixel, lanes, lanes);
      }
      Parts::for_each(rest, run.channels, [&](auto part) {
        std::int64_t pixel = 0;
        for (; pixel + 4 <= run.pixels; pixel += 4)
          fold_parts.template operator()<4>(part, pixel, run.step, run.y_stride);
        for (; pixel < run.pixels; ++pixel) fold_parts.template operator()<1>(part, pixel, 0, 0);
      });
    };
    if (run.averages)
      return fold(Vector{}, Simd::add, [&](Vector sum) { return sum / run.divisor; });
    const auto larger = [](Vector best, Vector x) {
      // A NaN stays once it is the best, and it gets there as all ones.
      // NOLINTNEXTLINE(misc-redundant-expression)
      return (Vector)((Bits)Simd::larger(x, best) | (Bits)(x != x));
    };
    fold(Math::all(run.lowest), larger, [](Vector best) { return best; });
  }

 private:
  using Bits = typename Simd::Bits;
  using Parts = PartsFor<Simd>;

  static constexpr std::int64_t lanes = Parts::lanes;

  /// In stages, so that the error does not grow with the length.
  template <class Term>
  static double sum(std::int64_t length, Term term) {
    constexpr std::int64_t stage = 64 * lanes;
    double total = 0;
    for (std::int64_t first = 0; first < length; first += stage) {
      Vector sums{};
      Parts::for_each(first, first + stage < length ? first + stage : length,
                      [&](auto part) { sums += part.or_else(term(part), Vector{}); });
      total += Parts::across_lanes(sums, Simd::add)[0];
    }
    return total;
  }
};

template <class Simd, class Loops = RowLoopsFor<Simd>, class Math = MathFor<Simd>>
constexpr RowLoops row_loops = {.softmax = Loops::softmax,
                                .standardize = Loops::standardize,
                                .pool = Loops::pool,
                                .exp = Loops::template apply<Math::exp>,
                                .tanh = Loops::template apply<Math::tanh>,
                                .erf = Loops::template apply<Math::erf>,
                                .sigmoid = Loops::template apply<Math::sigmoid>,
                                .silu = Loops::template apply<Math::silu>,
                                .gelu = Loops::template apply<Math::gelu>,
                                .gelu_tanh = Loops::template apply<Math::gelu_tanh>};

}  // namespace braid::cpu
