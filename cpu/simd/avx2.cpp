#include <braid/cpu/simd/block_loops.h>
#include <braid/cpu/simd/conv_loops.h>
#include <braid/cpu/simd/row_loops.h>

#include <immintrin.h>

namespace braid::cpu::avx2 {
namespace {

template <class T>
struct Simd {
  using Scalar = T;
  using Vector [[gnu::vector_size(32)]] = T;
  using Bits [[gnu::vector_size(32)]] = std::uint32_t;
  using Mask = int;  ///< A count of 32-bit words.

  static constexpr int tile_vectors = 2;
  static constexpr bool has_free_masks = false;

  static Mask mask(std::int64_t count) { return static_cast<int>(count * sizeof(T) / 4); }
  static Vector load(const std::byte* from, Mask words) {
    const __m256i mask =
        _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return (Vector)_mm256_maskload_ps(reinterpret_cast<const float*>(from), mask);
  }
  /// In pieces, because AMD's processors are very slow at masked stores.
  static void store(std::byte* to, Vector value, Mask words) {
    auto* place = reinterpret_cast<float*>(to);
    if (words == 8) return _mm256_storeu_ps(place, (__m256)value);
    __m128 rest = _mm256_castps256_ps128((__m256)value);
    if ((words & 4) != 0) {
      _mm_storeu_ps(place, rest);
      rest = _mm256_extractf128_ps((__m256)value, 1);
    }
    if ((words & 2) != 0) {
      _mm_storeu_si64(place + (words & 4), _mm_castps_si128(rest));
      rest = _mm_movehl_ps(rest, rest);
    }
    if ((words & 1) != 0) _mm_store_ss(place + (words & 6), rest);
  }
  static Vector add(Vector a, Vector b) { return a + b; }
  static Vector larger(Vector a, Vector b) { return _mm256_max_ps(a, b); }
  static Vector smaller(Vector a, Vector b) { return _mm256_min_ps(a, b); }
  static int count_set(Bits bits) { return __builtin_popcount(_mm256_movemask_ps((__m256)bits)); }
  static Vector multiply_add(Vector a, Vector b, Vector sum) {
    if constexpr (sizeof(T) == sizeof(float)) {
      return _mm256_fmadd_ps(a, b, sum);
    } else {
      return _mm256_fmadd_pd(a, b, sum);
    }
  }
};

struct Float16 {
  static __m256 load(const std::byte* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }
};

struct BFloat16 {
  static __m256 load(const std::byte* from) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    return (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
  }
};

}  // namespace

constexpr RowLoops rows = row_loops<Simd<float>>;
constexpr ConvLoops convs = conv_loops<Simd<float>>;
constexpr BlockLoops float32 = floating_loops<Simd<float>>;
constexpr BlockLoops float64 = floating_loops<Simd<double>>;
constexpr HalfLoops float16 = half_loops<Simd<float>, Float16>;
constexpr HalfLoops bfloat16 = half_loops<Simd<float>, BFloat16>;

}  // namespace braid::cpu::avx2
