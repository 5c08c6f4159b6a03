#pragma once

// How pools and convolutions read their input. Needs: WindowAxis, Input (a View along the
// channels), and `rectifies`, for a relu that comes first.

using Stored = Input::Element;

/// The inputs that so many neighbouring outputs span.
constexpr Index reach_of(WindowAxis axis, Index outputs) {
  return (outputs - 1) * axis.stride + (axis.window - 1) * axis.dilation + 1;
}

/// Halves go in pairs, as whole registers. Otherwise the compiler takes them apart.
template <int Lanes>
constexpr bool is_paired = sizeof(Stored) == 2 && Lanes % 2 == 0;

template <int Lanes>
using Pairs = Pack<uint32, Lanes / 2>;

/// Zeros unless `is_inside`, and then `first` may point anywhere.
template <int Lanes>
Pack<Stored, Lanes> load_channels(const Stored* first, bool is_inside) {
  Pack<Stored, Lanes> pack{};
  if constexpr (is_paired<Lanes> && Input::is_packed<Lanes>) {
    Pairs<Lanes> pairs{};
    if (is_inside) pairs = *reinterpret_cast<const Pairs<Lanes>*>(first);
    pack = __builtin_bit_cast(Pack<Stored, Lanes>, pairs);
  } else if constexpr (Input::is_packed<Lanes>) {
    if (is_inside) pack = *reinterpret_cast<const Pack<Stored, Lanes>*>(first);
  } else if (is_inside) {
#pragma unroll
    for (int i = 0; i < Lanes; ++i) pack.lane[i] = first[i * Input::Inner::stride];
  }
  return pack;
}

/// Like `quick_maximum`, it may change the sign of a zero.
template <int Lanes>
Pack<Stored, Lanes> after_prologue(Pack<Stored, Lanes> pack) {
  if constexpr (rectifies && is_paired<Lanes> && __CUDA_ARCH__ >= 800) {
    auto pairs = __builtin_bit_cast(Pairs<Lanes>, pack);
#pragma unroll
    for (uint32& pair : pairs.lane) {
      if constexpr (is_same<Stored, float16>) {
        asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0));
      } else {
        asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(0));
      }
    }
    pack = __builtin_bit_cast(Pack<Stored, Lanes>, pairs);
  } else if constexpr (rectifies) {
#pragma unroll
    for (Stored& lane : pack.lane) lane = convert<Stored>(quick_maximum(convert<float>(lane), 0.F));
  }
  return pack;
}
