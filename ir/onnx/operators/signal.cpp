// Fourier transforms, their windows, and the mel scale.

#include <braid/ir/compose/signal.h>
#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/operators/common.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace braid::onnx_import {
namespace {

std::optional<std::int64_t> optional_integer(const Call& call, std::size_t index) {
  return call.has_input(index) ? std::optional(call.known_integer(call.input(index)))
                               : std::nullopt;
}

/// Of [..., n, 1 or 2].
Value spectrum_of(const Value& x, bool is_one_sided) {
  if (!is_one_sided) return dft(x, false);
  return x.size(-1) == 1 ? real_dft(x.select(-1, 0))
                         : dft(x, false).slice(-2, 0, x.size(-2) / 2 + 1);
}

Items lower_dft(const Call& call) {
  const std::int64_t rank = call.input(0).rank();
  const std::int64_t axis = normalize_axis(
      call.opset() < 20 ? call.integer("axis", 1) : optional_integer(call, 2).value_or(-2), rank);
  BRAID_REQUIRE(axis < rank - 1, "the last axis has the parts of a number, and no transform");
  Value x = move_axis(call.input(0), axis, -2);
  const std::optional<std::int64_t> length = optional_integer(call, 1);
  BRAID_REQUIRE(length.value_or(1) > 0, "a Fourier transform cannot have the length {}", *length);
  if (call.flag("inverse") && call.flag("onesided")) {
    const Value signal = inverse_real_dft(x, length.value_or(2 * (x.size(-2) - 1)));
    return {move_axis(signal.unsqueeze(-1), -2, axis)};
  }
  Shape missing(rank, 0);
  missing[rank - 2] = length.value_or(x.size(-2)) - x.size(-2);
  x = pad(x, Shape(rank, 0), missing, scalar_like(x, 0));
  return {move_axis(call.flag("inverse") ? dft(x, true) : spectrum_of(x, call.flag("onesided")), -2,
                    axis)};
}

Items lower_stft(const Call& call) {
  // PyTorch's exporter leaves out the last axis of a real signal.
  const Value signal = call.input(0).rank() == 2 ? call.input(0).unsqueeze(2) : call.input(0);
  require_rank(signal, 3, "the signal");
  const std::optional<Value> window = call.optional_input(2);
  const std::int64_t step = call.known_integer(call.input(1));
  const std::int64_t length =
      optional_integer(call, 3).value_or(window ? window->view().size() : signal.size(1));
  BRAID_REQUIRE(step > 0 && length > 0 && length <= signal.size(1),
                "a signal of {} has no frames of {} that are {} apart", signal.size(1), length,
                step);
  // The frames are a view in which they overlap.
  View view = signal.slice(1, 0, signal.size(1) - length + 1, step).view();
  view.shape.insert(view.shape.begin() + 2, length);
  view.strides.insert(view.strides.begin() + 2, signal.view().strides[1]);
  Value frames(call.builder(), view);
  if (window) {
    require_shape(*window, {length}, "the window");
    frames = widen(frames) * window->unsqueeze(1);
  }
  return {cast(spectrum_of(frames, call.flag("onesided", true)), signal.dtype())};
}

Value table_of(const Call& call, const Shape& shape, const std::vector<double>& entries) {
  const DType dtype = dtype_of(call.integer("output_datatype", 1));
  return call.builder().constant(Array::from_doubles({dtype, shape}, entries));
}

/// a - b cos(angle) + c cos(2 angle), over one turn.
Items cosine_window(const Call& call, double a, double b, double c) {
  const std::int64_t size = call.known_integer(call.input(0));
  BRAID_REQUIRE(size >= 0, "a window cannot have the size {}", size);
  check_table_size(static_cast<double>(size));
  const auto period = static_cast<double>(call.flag("periodic", true) ? size : size - 1);
  std::vector<double> entries(size);
  for (std::int64_t i = 0; i < size; ++i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i) / period;
    entries[i] = a - b * std::cos(angle) + c * std::cos(2 * angle);
  }
  return {table_of(call, {size}, entries)};
}

Items lower_blackman_window(const Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }
Items lower_hann_window(const Call& call) { return cosine_window(call, 0.5, 0.5, 0); }

Items lower_hamming_window(const Call& call) {
  const bool is_old = call.opset() < 29;
  return cosine_window(call, call.number("alpha", is_old ? 25.0 / 46 : 0.54),
                       call.number("beta", is_old ? 21.0 / 46 : 0.46), 0);
}

/// Triangles whose corners are whole bins, spaced as ONNX's reference spaces them.
Items lower_mel_weight_matrix(const Call& call) {
  const auto integer = [&](std::size_t index) { return call.known_integer(call.input(index)); };
  const auto mel_of = [&](std::size_t index) {
    return std::log1p(call.known(call.input(index).reshape({})).to_doubles()[0] / 700);
  };
  const std::int64_t bands = integer(0), length = integer(1), rate = integer(2);
  BRAID_REQUIRE(bands >= 0 && length > 0 && rate > 0,
                "there cannot be {} bands of a transform of {} at a rate of {}", bands, length,
                rate);
  const std::int64_t bins = length / 2 + 1;
  check_table_size(static_cast<double>(bins) * static_cast<double>(bands));
  const double low = mel_of(3), step = (mel_of(4) - low) / static_cast<double>(bands + 2);
  const auto corner = [&](std::int64_t i) {
    const double hertz = 700 * std::expm1(low + static_cast<double>(i) * step);
    const double bin =
        std::floor((static_cast<double>(length) + 1) * hertz / static_cast<double>(rate));
    BRAID_REQUIRE(step >= 0 && bin >= 0 && bin < static_cast<double>(bins),
                  "the edges must go upwards, from 0 to half the sample rate");
    return static_cast<std::int64_t>(bin);
  };
  std::vector<double> weights(bins * bands);
  for (std::int64_t band = 0; band < bands; ++band) {
    const std::int64_t left = corner(band), centre = corner(band + 1), right = corner(band + 2);
    for (std::int64_t bin = left; bin <= right; ++bin) {
      const std::int64_t foot = bin < centre ? left : right;
      weights[bin * bands + band] = bin == centre
                                        ? 1
                                        : static_cast<double>(std::abs(bin - foot)) /
                                              static_cast<double>(std::abs(centre - foot));
    }
  }
  return {table_of(call, {bins, bands}, weights)};
}

}  // namespace

OperatorRules signal_rules() {
  const AttributeRule dtype = element_type("output_datatype");
  return {
      {"BlackmanWindow", 17, 1, lower_blackman_window, {dtype, "periodic"}},
      {"DFT", 17, 3, lower_dft, {before_opset(20, "axis"), "inverse", "onesided"}},
      {"HammingWindow", 17, 1, lower_hamming_window, {"alpha", "beta", dtype, "periodic"}},
      {"HannWindow", 17, 1, lower_hann_window, {dtype, "periodic"}},
      {"MelWeightMatrix", 17, 5, lower_mel_weight_matrix, {dtype}},
      {"STFT", 17, 4, lower_stft, {"onesided"}},
  };
}

}  // namespace braid::onnx_import
