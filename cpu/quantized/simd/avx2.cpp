// Compiled twice: for AVX2 alone, and with AVX-VNNI.

#include <braid/cpu/quantized/simd/table.h>

#include <immintrin.h>

#ifdef __AVXVNNI__
namespace braid::cpu::avx_vnni {
#else
namespace braid::cpu::avx2 {
#endif
namespace {

struct Simd {
  using Scalar = std::int32_t;
  using Ints [[gnu::vector_size(32)]] = std::int32_t;
  using Words [[gnu::vector_size(32)]] = std::uint32_t;
  using Shorts [[gnu::vector_size(32)]] = std::int16_t;
  using Floats [[gnu::vector_size(32)]] = float;

  static __m128i load_piece(const std::byte* from) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from));
  }
  static Ints load_pieces(const std::byte* from, std::int64_t stride) {
    return (Ints)_mm256_set_m128i(load_piece(from + stride), load_piece(from));
  }
  static Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm256_fmadd_ps(a, b, sum); }

#ifdef __AVXVNNI__
  static constexpr bool saturates = false;

  static Ints add_pairs(Ints a, Ints b, Ints sum) {
    return (Ints)_mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
  }
  static Ints add_quads(Ints a, Ints b, Ints sum) {
    return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
  }
#else
  static constexpr bool saturates = true;

  static Ints add_pairs(Ints a, Ints b, Ints sum) {
    sum = (Ints)((Words)sum + (Words)_mm256_madd_epi16((__m256i)a, (__m256i)b));
    // Otherwise compilers reorder the additions, and run out of registers for the products.
    asm("" : "+x"(sum));
    return sum;
  }
  static Ints add_quads(Ints a, Ints b, Ints sum) {
    return add_pairs((Ints)_mm256_maddubs_epi16((__m256i)a, (__m256i)b), Ints{} + 0x10001, sum);
  }
  static Ints add_two_quads(Ints a, Ints b, Ints c, Ints d, Ints sum) {
    const __m256i both = _mm256_add_epi16(_mm256_maddubs_epi16((__m256i)a, (__m256i)b),
                                          _mm256_maddubs_epi16((__m256i)c, (__m256i)d));
    return add_pairs((Ints)both, Ints{} + 0x10001, sum);
  }

  /// Four weights meet in 16 bits. Those of the sign that weighs more add up to half of this size.
  static bool could_overflow(Ints b, Ints d) {
    const __m256i ones = _mm256_set1_epi8(1);
    const auto sum = [&](Ints x) { return (Shorts)_mm256_maddubs_epi16(ones, (__m256i)x); };
    const auto magnitudes = [&](Ints x) {
      return (Shorts)_mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)x), ones);
    };
    const Shorts size =
        magnitudes(b) + magnitudes(d) + (Shorts)_mm256_abs_epi16((__m256i)(sum(b) + sum(d)));
    return _mm256_movemask_epi8((__m256i)(size > 256)) != 0;
  }

  /// 255 times 128 fits, and so does -128 times 256.
  template <class Byte>
  static bool could_saturate(Ints a, Ints b) {
    const auto sizes = [](Ints weights) {
      const __m256i ones = _mm256_set1_epi8(1);
      return std::is_signed_v<Byte> ? _mm256_abs_epi16(_mm256_maddubs_epi16(ones, (__m256i)weights))
                                    : _mm256_maddubs_epi16((__m256i)weights, ones);
    };
    const __m256i most = _mm256_set1_epi16(std::is_signed_v<Byte> ? 128 : 256);
    return _mm256_movemask_epi8(_mm256_cmpgt_epi16(_mm256_max_epi16(sizes(a), sizes(b)), most)) !=
           0;
  }
#endif
};

}  // namespace

constexpr QuantizedLoops quantized = quantized_loops<Simd>;

}  // namespace braid::cpu::avx2
