#include <braid/cpu/simd/block_loops.h>
#include <braid/cpu/simd/row_loops.h>

#include <immintrin.h>

namespace braid::cpu::avx2 {
namespace {

template <class T>
struct Simd {
  using Scalar = T;
  using Vector [[gnu::vector_size(32)]] = T;
  using Bits [[gnu::vector_size(32)]] = std::uint32_t;
  using Mask = __m256i;

  static constexpr int tile_vectors = 2;
  static constexpr bool has_free_masks = false;

  static Mask mask(std::int64_t count) {
    const auto words = static_cast<int>(count * sizeof(T) / 4);
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
  static Vector load(const std::byte* from, Mask mask) {
    return (Vector)_mm256_maskload_ps(reinterpret_cast<const float*>(from), mask);
  }
  static void store(std::byte* to, Vector value, Mask mask) {
    _mm256_maskstore_ps(reinterpret_cast<float*>(to), mask, (__m256)value);
  }
  static Vector add(Vector a, Vector b) { return a + b; }
  static Vector multiply_add(Vector a, Vector b, Vector sum) {
    if constexpr (sizeof(T) == sizeof(float)) {
      return _mm256_fmadd_ps(a, b, sum);
    } else {
      return _mm256_fmadd_pd(a, b, sum);
    }
  }
};

}  // namespace

constexpr RowLoops rows = row_loops<Simd<float>>;
constexpr BlockLoops float32 = floating_loops<Simd<float>>;
constexpr BlockLoops float64 = floating_loops<Simd<double>>;

}  // namespace braid::cpu::avx2
