#include <braid/cpu/quantized/simd/table.h>

namespace braid::cpu::portable {
namespace {

struct Simd {
  using Scalar = std::int32_t;
  using Ints [[gnu::vector_size(16)]] = std::int32_t;
  using Words [[gnu::vector_size(16)]] = std::uint32_t;
  using Shorts [[gnu::vector_size(16)]] = std::int16_t;
  using Floats [[gnu::vector_size(16)]] = float;

  static constexpr bool saturates = false;

  static Ints load_pieces(const std::byte* from, std::int64_t /*stride*/) {
    return Lanes<Simd>::load<Ints>(from);
  }
  static Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }
  static Ints add_pairs(Ints a, Ints b, Ints sum) {
    const auto low = [](Ints both) { return (Ints)((Words)both << 16) >> 16; };
    return (Ints)((Words)(low(a) * low(b)) + (Words)((a >> 16) * (b >> 16)) + (Words)sum);
  }
  static Ints add_quads(Ints a, Ints b, Ints sum) {
    // The product of an unsigned and a signed byte fits in 16 bits.
    const Shorts even = (Shorts)(a & 0xff00ff) * ((Shorts)((Words)b << 8) >> 8);
    const Shorts odd = (Shorts)(a >> 8 & 0xff00ff) * ((Shorts)b >> 8);
    const Ints ones = Ints{} + 0x10001;
    return add_pairs((Ints)even, ones, add_pairs((Ints)odd, ones, sum));
  }
};

}  // namespace

constexpr QuantizedLoops quantized = quantized_loops<Simd>;

}  // namespace braid::cpu::portable
