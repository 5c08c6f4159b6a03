#include <braid/cpu/simd/block_loops.h>
#include <braid/cpu/simd/conv_loops.h>
#include <braid/cpu/simd/row_loops.h>

#include <immintrin.h>

namespace braid::cpu::avx512 {
namespace {

struct Float32 {
  using Scalar = float;
  using Vector [[gnu::vector_size(64)]] = float;
  using Bits [[gnu::vector_size(64)]] = std::uint32_t;
  using Mask = __mmask16;

  static constexpr int tile_vectors = 4;
  static constexpr bool has_free_masks = true;

  static Mask mask(std::int64_t count) { return static_cast<Mask>((1U << count) - 1); }
  static Vector load(const std::byte* from, Mask mask) { return _mm512_maskz_loadu_ps(mask, from); }
  static void store(std::byte* to, Vector value, Mask mask) {
    _mm512_mask_storeu_ps(to, mask, value);
  }
  static Vector add(Vector a, Vector b) { return a + b; }
  // With a mask, because GCC 12 warns of an unset value in its own plain forms.
  static Vector larger(Vector a, Vector b) { return _mm512_maskz_max_ps(0xffff, a, b); }
  static Vector smaller(Vector a, Vector b) { return _mm512_maskz_min_ps(0xffff, a, b); }
  static int count_set(Bits bits) {
    return __builtin_popcount(_mm512_test_epi32_mask((__m512i)bits, (__m512i)bits));
  }
  static Vector multiply_add(Vector a, Vector b, Vector sum) { return _mm512_fmadd_ps(a, b, sum); }
};

struct Float64 {
  using Scalar = double;
  using Vector [[gnu::vector_size(64)]] = double;
  using Mask = __mmask8;

  static constexpr int tile_vectors = 4;
  static constexpr bool has_free_masks = true;

  static Mask mask(std::int64_t count) { return static_cast<Mask>((1U << count) - 1); }
  static Vector load(const std::byte* from, Mask mask) { return _mm512_maskz_loadu_pd(mask, from); }
  static void store(std::byte* to, Vector value, Mask mask) {
    _mm512_mask_storeu_pd(to, mask, value);
  }
  static Vector add(Vector a, Vector b) { return a + b; }
  static Vector multiply_add(Vector a, Vector b, Vector sum) { return _mm512_fmadd_pd(a, b, sum); }
};

struct Float16 {
  static __m512 load(const std::byte* from) {
    return _mm512_maskz_cvtph_ps(0xffff, _mm256_loadu_epi16(from));
  }
};

struct BFloat16 {
  static __m512 load(const std::byte* from) {
    return (__m512)((Float32::Bits)_mm512_maskz_cvtepu16_epi32(0xffff, _mm256_loadu_epi16(from))
                    << 16);
  }
};

/// Each lane of a factor holds two bfloat16 terms.
struct BFloat16Pairs : Float32 {
  static Vector multiply_add(Vector a, Vector b, Vector sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
  }
};

void interleave_pairs(Lines from, std::int64_t lines, std::int64_t length, std::byte* to,
                      std::int64_t to_stride) {
  constexpr std::int64_t lanes = 16;
  for (std::int64_t line = 0; line < lines; line += 2, to += to_stride) {
    for (std::int64_t first = 0; first < length; first += lanes) {
      const __mmask16 mask = Float32::mask(length - first < lanes ? length - first : lanes);
      const auto widened = [&](std::int64_t i) {
        const __m256i terms =
            _mm256_maskz_loadu_epi16(mask, from.data + i * from.stride + 2 * first);
        return (Float32::Bits)_mm512_maskz_cvtepu16_epi32(mask, terms);
      };
      Float32::store(to + 4 * first, (Float32::Vector)(widened(line) | widened(line + 1) << 16),
                     mask);
    }
  }
}

}  // namespace

constexpr RowLoops rows = row_loops<Float32>;
constexpr ConvLoops convs = conv_loops<Float32>;
constexpr BlockLoops float32 = floating_loops<Float32>;
constexpr BlockLoops float64 = floating_loops<Float64>;
constexpr BlockLoops bfloat16_pairs = {.tiles = BlockLoopsFor<BFloat16Pairs>::tiles,
                                       .transpose = BlockLoopsFor<Float32>::transpose,
                                       .interleave = interleave_pairs};
constexpr HalfLoops float16 = half_loops<Float32, Float16>;
constexpr HalfLoops bfloat16 = half_loops<Float32, BFloat16>;

}  // namespace braid::cpu::avx512
