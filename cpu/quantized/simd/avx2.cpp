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
  static constexpr bool has_quads = true;

  static Ints add_pairs(Ints a, Ints b, Ints sum) {
    return (Ints)_mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
  }
  static Ints add_quads(Ints a, Ints b, Ints sum) {
    return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
  }
#else
  static constexpr bool has_quads = false;

  static Ints add_pairs(Ints a, Ints b, Ints sum) {
    __m256i result = _mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)a, (__m256i)b));
    // Otherwise compilers reorder the additions, and run out of registers for the products.
    asm("" : "+x"(result));
    return (Ints)result;
  }
  template <bool is_signed>
  static Ints widen(const std::byte* from) {
    return (Ints)(is_signed ? _mm256_cvtepi8_epi16(load_piece(from))
                            : _mm256_cvtepu8_epi16(load_piece(from)));
  }
  static Ints broadcast_quad(const std::byte* from) {
    return (Ints)_mm256_set1_epi64x(Lanes<Simd>::load<long long>(from));
  }
  static Ints add_neighbours(Ints a, Ints b) {
    return (Ints)_mm256_permute4x64_epi64(_mm256_hadd_epi32((__m256i)a, (__m256i)b), 0xd8);
  }
#endif
};

}  // namespace

constexpr QuantizedLoops quantized = quantized_loops<Simd>;

}  // namespace braid::cpu::avx2
