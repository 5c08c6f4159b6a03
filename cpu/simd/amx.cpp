#include <braid/cpu/simd/matrix_loops.h>

#include <immintrin.h>

namespace braid::cpu::amx {
namespace {

/// In assembly, because GCC 12's intrinsics do not tell it what memory they read.
struct Unit {
  using Scalar = float;
  using Vector [[gnu::vector_size(64)]] = float;

  static __mmask16 mask(std::int64_t count) { return static_cast<__mmask16>((1U << count) - 1); }
  static Vector load(const std::byte* from, __mmask16 mask) {
    return _mm512_maskz_loadu_ps(mask, from);
  }
  static void store(std::byte* to, Vector value, __mmask16 mask) {
    _mm512_mask_storeu_ps(to, mask, value);
  }
  static Vector clamp(Vector value, Clamp how) { return clamped<Unit>(value, how); }

  /// For each block, since another library may have given the registers other shapes meanwhile.
  static void start() {
    // NOLINTBEGIN(modernize-avoid-c-arrays): see simd.h.
    struct alignas(64) Shapes {
      std::uint8_t palette = 1;
      std::uint8_t reserved[15] = {};
      std::uint16_t line_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      std::uint8_t lines[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    // NOLINTEND(modernize-avoid-c-arrays)
    static constexpr Shapes shapes{};
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  static void finish() { asm volatile("tilerelease"); }

  template <int r>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(r));
  }
  template <int r>
  static void load(const std::byte* from, std::int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(r) : "memory");
  }
  template <int r>
  static void store(std::byte* to, std::int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(r) : "memory");
  }
  template <int c, int a, int b>
  static void multiply_add() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(c), "i"(a), "i"(b));
  }
};

}  // namespace

[[gnu::flatten]] void tiles(const Block& block) { MatrixLoopsFor<Unit>::tiles(block); }

}  // namespace braid::cpu::amx
