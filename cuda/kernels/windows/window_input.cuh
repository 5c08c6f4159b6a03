#pragma once

// How pools and convolutions read their input. Needs: Input (a View along the
// channels), and `rectifies`, for a relu that comes first.

using Stored = Input::Element;

/// Halves and bytes go as whole registers. Otherwise the compiler takes them apart.
template <int PackSize>
constexpr bool is_in_words = sizeof(Stored) < 4 && PackSize * sizeof(Stored) % 4 == 0;

template <int PackSize>
using Words = Pack<uint32, PackSize * sizeof(Stored) / 4>;

/// Zeros unless `is_inside`, and then `first` may point anywhere.
template <int PackSize>
Pack<Stored, PackSize> load_channels(const Operands& operands, const Stored* first,
                                     bool is_inside) {
  Pack<Stored, PackSize> pack{};
  if constexpr (is_in_words<PackSize> && Input::is_packed<PackSize>) {
    Words<PackSize> words{};
    if (is_inside) words = *reinterpret_cast<const Words<PackSize>*>(first);
    pack = __builtin_bit_cast(Pack<Stored, PackSize>, words);
  } else if constexpr (Input::is_packed<PackSize>) {
    if (is_inside) pack = *reinterpret_cast<const Pack<Stored, PackSize>*>(first);
  } else if (is_inside) {
#pragma unroll
    for (int i = 0; i < PackSize; ++i) pack.elements[i] = first[i * Input::stride(operands)];
  }
  return pack;
}

/// Like `quick_maximum`, it may change the sign of a zero.
template <int PackSize>
Pack<Stored, PackSize> after_prologue(Pack<Stored, PackSize> pack) {
  if constexpr (rectifies && sizeof(Stored) == 2 && is_in_words<PackSize> && __CUDA_ARCH__ >= 800) {
    auto pairs = __builtin_bit_cast(Words<PackSize>, pack);
#pragma unroll
    for (uint32& pair : pairs.elements) {
      if constexpr (is_same<Stored, float16>) {
        asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0));
      } else {
        asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(0));
      }
    }
    pack = __builtin_bit_cast(Pack<Stored, PackSize>, pairs);
  } else if constexpr (rectifies) {
#pragma unroll
    for (Stored& element : pack.elements)
      element = convert<Stored>(quick_maximum(convert<float>(element), 0.F));
  }
  return pack;
}
