#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/compose/movement.h>
#include <braid/ir/compose/signal.h>
#include <braid/ir/precision.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>
#include <vector>

namespace braid::compose {
namespace {

using Complex = std::complex<double>;

/// Up to this length, one product beats the passes over memory that a factorisation needs.
constexpr std::int64_t longest_direct = 512;

/// Result k is the sum of x[j] exp(sign 2 pi i j k / length). The input may be shorter than
/// `length`, and is then followed by zeros.
struct Transform {
  std::int64_t length;
  std::int64_t bins;  ///< How many of the first results are wanted.
  double sign;
};

/// exp(sign 2 pi i turns / length), exact at the quarters so that real bins come out real.
Complex root(std::int64_t turns, std::int64_t length, double sign) {
  turns %= length;
  const Complex value = std::polar(
      1.0, sign * 2 * std::numbers::pi * static_cast<double>(turns) / static_cast<double>(length));
  return 4 * turns % length == 0 ? Complex(std::round(value.real()), std::round(value.imag()))
                                 : value;
}

/// [count, 2], in the type of `model`.
template <class Entry>
Value complex_list(const Value& model, std::int64_t count, const Entry& entry) {
  check_table_size(2 * static_cast<double>(count));
  std::vector<double> parts;
  parts.reserve(2 * count);
  for (std::int64_t i = 0; i < count; ++i) {
    const Complex value = entry(i);
    parts.push_back(value.real());
    parts.push_back(value.imag());
  }
  return model.builder().constant(Array::from_doubles({model.dtype(), {count, 2}}, parts));
}

/// `x` may be real.
Value times(const Value& x, const Value& factors) {
  if (x.size(-1) == 1) return x * factors;
  const Value a = x.select(-1, 0), b = x.select(-1, 1);
  const Value c = factors.select(-1, 0), d = factors.select(-1, 1);
  return stack({a * c - b * d, a * d + b * c}, x.rank() - 1);
}

/// Followed by zeros, or cut short.
Value with_length(const Value& x, std::int64_t length) {
  Shape after(x.rank(), 0);
  after.end()[-2] = length - x.size(-2);
  return pad(x, Shape(x.rank(), 0), after, scalar_like(x, 0));
}

Value transform(const Value& x, const Transform& wanted);

Value by_one_product(const Value& x, const Transform& wanted) {
  std::vector<Complex> roots(wanted.length);
  for (std::int64_t i = 0; i < wanted.length; ++i) roots[i] = root(i, wanted.length, wanted.sign);
  const std::int64_t parts = x.size(-1), terms = x.size(-2) * parts;
  const Value table = complex_list(x, terms * wanted.bins, [&](std::int64_t i) {
    const std::int64_t term = i / wanted.bins;
    const Complex value = roots[term / parts * (i % wanted.bins) % wanted.length];
    return term % parts == 0 ? value : value * Complex(0, 1);
  });
  const Shape batch = part(x.shape(), 0, x.rank() - 2);
  const std::vector<Value> factors = {x.reshape({element_count(batch), terms}),
                                      table.reshape({terms, 2 * wanted.bins})};
  return x.builder().call(op::matmul, factors, {full_precision_attribute(true)})[0].reshape(
      join({batch, {wanted.bins, 2}}));
}

/// Cooley and Tukey's method: `x` as a matrix is transformed along its columns, and then its rows.
Value by_factors(const Value& x, const Transform& wanted, std::int64_t rows) {
  const std::int64_t columns = wanted.length / rows;
  const Value matrix = split_axis(with_length(x, wanted.length), -2, rows);
  const Value first = transform(matrix.transpose(-3, -2), {rows, rows, wanted.sign});
  const Value twiddles = complex_list(x, wanted.length, [&](std::int64_t i) {
    return root(i / rows * (i % rows), wanted.length, wanted.sign);
  });
  const std::int64_t kept = (wanted.bins + rows - 1) / rows;
  const Value second = transform(times(first, split_axis(twiddles, 0, columns)).transpose(-3, -2),
                                 {columns, kept, wanted.sign});
  return second.transpose(-3, -2)
      .reshape(join({part(x.shape(), 0, x.rank() - 2), {kept * rows, 2}}))
      .slice(-2, 0, wanted.bins);
}

/// Bluestein's method, for any length: a convolution with a chirp, by transforms of a power of two.
Value by_convolution(const Value& x, const Transform& wanted) {
  const auto padded = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(2 * wanted.length));
  const auto chirp = [&](std::int64_t i) { return root(i * i, 2 * wanted.length, wanted.sign); };
  const Value filter = complex_list(x, padded, [&](std::int64_t i) {
    return std::conj(chirp(std::min(i, padded - i))) / static_cast<double>(padded);
  });
  const Transform forwards = {padded, padded, -1};
  const Value spectrum = transform(times(x, complex_list(x, x.size(-2), chirp)), forwards);
  const Value filtered =
      transform(times(spectrum, transform(filter, forwards)), {padded, wanted.bins, 1});
  return times(filtered, complex_list(x, wanted.bins, chirp));
}

Value transform(const Value& x, const Transform& wanted) {
  BRAID_REQUIRE(wanted.length > 0, "a Fourier transform cannot have the length {}", wanted.length);
  check_table_size(2 * static_cast<double>(wanted.length));
  if (wanted.length <= longest_direct) return by_one_product(x, wanted);
  // The largest factor up to the square root, which makes the two steps most alike.
  std::int64_t rows = 1;
  for (std::int64_t factor = 2; factor * factor <= wanted.length; ++factor) {
    if (wanted.length % factor == 0) rows = factor;
  }
  return rows > 1 ? by_factors(x, wanted, rows) : by_convolution(x, wanted);
}

void require_signal(const Value& x) {
  BRAID_REQUIRE(is_floating(x.dtype()) && x.rank() > 1 && (x.size(-1) == 1 || x.size(-1) == 2),
                "a signal must be floats with a last axis of 1 or 2, not {}",
                to_string(x.view().type()));
}

}  // namespace

Value dft(const Value& x, bool is_inverse) {
  require_signal(x);
  const std::int64_t length = x.size(-2);
  const Value sums = transform(widen(x), {length, length, is_inverse ? 1.0 : -1.0});
  return cast(is_inverse ? sums * (1 / static_cast<double>(length)) : sums, x.dtype());
}

Value real_dft(const Value& x) {
  const Value signal = x.unsqueeze(-1);
  require_signal(signal);
  return cast(transform(widen(signal), {x.size(-1), x.size(-1) / 2 + 1, -1}), x.dtype());
}

Value inverse_real_dft(const Value& x, std::int64_t length) {
  require_signal(x);
  BRAID_REQUIRE(length > 0, "a Fourier transform cannot have the length {}", length);
  const Value half = widen(x).slice(-2, 0, length / 2 + 1);
  // Each bin also stands for its mirror image, unless it is its own.
  const Value shares = complex_list(half, half.size(-2), [&](std::int64_t bin) {
    return (2 * bin % length == 0 ? 1.0 : 2.0) / static_cast<double>(length);
  });
  return cast(transform(half * shares.slice(1, 0, 1), {length, length, 1}).select(-1, 0),
              x.dtype());
}

}  // namespace braid::compose
