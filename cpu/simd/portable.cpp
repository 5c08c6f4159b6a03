#include <braid/cpu/simd/block_loops.h>
#include <braid/cpu/simd/conv_loops.h>
#include <braid/cpu/simd/row_loops.h>

#include <cstring>
#include <type_traits>

namespace braid::cpu::portable {
namespace {

/// `Ring` is the type in which T's sums and products wrap instead of overflowing.
template <class T, class Ring = T>
struct Simd {
  using Scalar = T;
  using Vector [[gnu::vector_size(16)]] = T;
  using Bits [[gnu::vector_size(16)]] = std::uint32_t;
  using Wrapping [[gnu::vector_size(16)]] = Ring;
  using Mask = std::int64_t;

  static constexpr int tile_vectors = std::is_integral_v<T> ? 1 : 2;
  static constexpr bool has_free_masks = false;

  static Mask mask(std::int64_t count) { return count; }
  static Vector load(const std::byte* from, Mask count) {
    Vector value{};
    std::memcpy(&value, from, count * sizeof(T));
    return value;
  }
  static void store(std::byte* to, Vector value, Mask count) {
    std::memcpy(to, &value, count * sizeof(T));
  }
  static Vector add(Vector a, Vector b) { return (Vector)((Wrapping)a + (Wrapping)b); }
  static Vector larger(Vector a, Vector b) { return a > b ? a : b; }
  static Vector smaller(Vector a, Vector b) { return a < b ? a : b; }
  static int count_set(Bits bits) {
    return -static_cast<int>(bits[0] + bits[1] + bits[2] + bits[3]);
  }
  static Vector multiply_add(Vector a, Vector b, Vector sum) {
    return add((Vector)((Wrapping)a * (Wrapping)b), sum);
  }
};

template <class T, class Loops = BlockLoopsFor<Simd<T, std::uint64_t>>>
constexpr BlockLoops integer_loops = {.tiles = Loops::tiles, .transpose = Loops::transpose};

}  // namespace

constexpr RowLoops rows = row_loops<Simd<float>>;
constexpr ConvLoops convs = conv_loops<Simd<float>>;
constexpr BlockLoops float32 = floating_loops<Simd<float>>;
constexpr BlockLoops float64 = floating_loops<Simd<double>>;
constexpr BlockLoops int64 = integer_loops<std::int64_t>;
constexpr BlockLoops uint64 = integer_loops<std::uint64_t>;

}  // namespace braid::cpu::portable
