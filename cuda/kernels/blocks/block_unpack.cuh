// The part of block_matmul.cuh that makes pairs of halves, of the codes and of the activations.
//
// Pair `i` of a word has its codes `i` and `i + pair_count`, which one mask can pick out together.
// The activations are put in the same order, since a sum does not depend on it.
//
// Needs: Half (float16 or bfloat16), and parts (3 for floats, which are the exact sum of so many
// bfloat16; otherwise 1).

constexpr int pair_count = word_depth / 2;
using Pairs = Pack<uint32, pair_count>;

constexpr int fraction_bits = is_same<Half, float16> ? 10 : 7;
constexpr int places = bits > fraction_bits ? 1 : fraction_bits / bits;  // Codes in a fraction.
constexpr uint32 code_mask = (1 << bits) - 1;

constexpr uint32 twice(uint32 half) { return half * 0x10001; }

constexpr uint32 power_of_two(int exponent) {
  return ((is_same<Half, float16> ? 15 : 127) + exponent) << fraction_bits;
}

constexpr uint32 minus = 0x8000;
constexpr uint32 ones = twice(power_of_two(0));

/// By a multiply-add, because only later cards can add bfloat16.
inline uint32 add_pairs(uint32 a, uint32 b) {
  if constexpr (is_same<Half, float16>) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(ones), "r"(b));
  }
  return a;
}

/// `(word & mask) ^ flips`, for which the compiler would take two instructions.
inline uint32 masked(uint32 word, uint32 mask, uint32 flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flips));
  return word;
}

/// A word's codes, less `zero`. Written into the fraction of a power of two whose unit is at its
/// lowest bit, a code is added to that power with no conversion.
inline Pairs unpack(uint32 word, uint32 zero) {
  Pairs pairs;
#pragma unroll
  for (int i = 0; i < pair_count; ++i) {
    if constexpr (bits > fraction_bits) {
      // The top bit does not fit. Without it, a code is 128 further below the middle.
      const uint32 codes = word >> (i * bits);
      const uint32 centred = add_pairs(masked(codes, twice(0x7f), twice(power_of_two(7))),
                                       masked(codes, twice(0x80), twice(minus | power_of_two(8))));
      pairs.elements[i] = add_pairs(centred, twice(__float_as_uint(128.F - zero) >> 16));
    } else {
      const int place = i % places * bits;
      const uint32 power = power_of_two(fraction_bits - place);
      pairs.elements[i] =
          add_pairs(masked(word >> (i * bits - place), twice(code_mask << place), twice(power)),
                    twice(minus | power) + zero * twice(1 << place));
    }
  }
  return pairs;
}

/// Stores the activations for one word of codes, with `part_bytes` from each part to the next.
template <class Element>
void store_pairs(char* place, int part_bytes, Pack<Element, word_depth> values) {
#pragma unroll
  for (int part = 0; part < parts; ++part) {
    uint32 halves_of[word_depth];
#pragma unroll
    for (int i = 0; i < word_depth; ++i) {
      if constexpr (is_same<Element, Half> || is_same<Half, float16>) {
        halves_of[i] = convert<Half>(values.elements[i]).bits;
      } else {
        float& rest = values.elements[i];
        halves_of[i] = __float_as_uint(rest) >> 16;
        const float taken = __uint_as_float(halves_of[i] << 16);
        rest = rest == taken ? 0 : rest - taken;  // Nothing is left of an infinity.
      }
    }
    Pairs pairs;
#pragma unroll
    for (int i = 0; i < pair_count; ++i)
      pairs.elements[i] = __byte_perm(halves_of[i], halves_of[i + pair_count], 0x5410);
    *reinterpret_cast<Pairs*>(place + part * part_bytes) = pairs;
  }
}
