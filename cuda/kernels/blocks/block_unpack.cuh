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

/// The fraction of a bfloat16 is one bit too short for two nibbles. But numbers are evenly spaced
/// through the two lowest exponents, so the upper nibble can be read as a tiny number, and needs no
/// shift. Even the largest power of two then gives only a quarter of the code.
constexpr bool has_tiny_place = is_same<Half, bfloat16> && bits == 4 && parts == 1;
constexpr int unit_exponent = has_tiny_place ? -2 : 0;
constexpr float unit = 1.F / (1 << -unit_exponent);  // Of what `unpack` gives, and so of the sums.

/// The codes that a half can take with no shift.
constexpr int places = has_tiny_place ? 2 : bits > fraction_bits ? 1 : fraction_bits / bits;
constexpr uint32 code_mask = (1 << bits) - 1;

constexpr uint32 twice(uint32 half) { return half * 0x10001; }

constexpr uint32 power_of_two(int exponent) {
  return ((is_same<Half, float16> ? 15 : 127) + exponent) << fraction_bits;
}

constexpr uint32 minus = 0x8000;
constexpr uint32 ones = twice(power_of_two(0));

/// Of bfloat16.
inline uint32 multiply_add_pairs(uint32 a, uint32 factors, uint32 b) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(factors), "r"(b));
  return a;
}

/// By a multiply-add, because only later cards can add bfloat16.
inline uint32 add_pairs(uint32 a, uint32 b) {
  if constexpr (is_same<Half, float16>) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    a = multiply_add_pairs(a, ones, b);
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
    } else if (has_tiny_place && i % 2 == 1) {
      constexpr uint32 power = power_of_two(fraction_bits + unit_exponent);
      const uint32 minus_zero = add_pairs(twice(minus | power) + zero * twice(1), twice(power));
      pairs.elements[i] = multiply_add_pairs(word >> (i - 1) * bits & twice(code_mask << bits),
                                             twice(power_of_two(127)), minus_zero);
    } else {
      const int place = i % places * bits;
      const uint32 power = power_of_two(fraction_bits - place + unit_exponent);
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
