#include <braid/cpu/quantized/simd/table.h>

#include <immintrin.h>

namespace braid::cpu::avx512_vnni {
namespace {

struct Simd {
  using Scalar = std::int32_t;
  using Ints [[gnu::vector_size(64)]] = std::int32_t;
  using Words [[gnu::vector_size(64)]] = std::uint32_t;
  using Shorts [[gnu::vector_size(64)]] = std::int16_t;
  using Floats [[gnu::vector_size(64)]] = float;

  static constexpr bool saturates = false;

  static Ints load_pieces(const std::byte* from, std::int64_t stride) {
    __m512i all = _mm512_setzero_si512();
    BRAID_UNROLLED
    for (int i = 0; i < 4; ++i) {
      const __m128i piece = _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from + i * stride));
      all = _mm512_mask_broadcast_i32x4(all, static_cast<__mmask16>(0xf << 4 * i), piece);
    }
    return (Ints)all;
  }
  static Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }
  static Ints add_pairs(Ints a, Ints b, Ints sum) {
    return (Ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
  }
  static Ints add_quads(Ints a, Ints b, Ints sum) {
    return (Ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
  }
};

}  // namespace

constexpr QuantizedLoops quantized = quantized_loops<Simd>;

}  // namespace braid::cpu::avx512_vnni
