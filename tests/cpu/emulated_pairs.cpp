#include "cpu/emulated_pairs.h"

#include <braid/cpu/simd/block_loops.h>

#include <cstring>

namespace braid::testing {
namespace {

struct Pairs {
  using Scalar = float;
  using Vector [[gnu::vector_size(16)]] = float;
  using Bits [[gnu::vector_size(16)]] = std::uint32_t;
  using Mask = std::int64_t;

  static constexpr int tile_vectors = 1;
  static constexpr bool has_free_masks = true;

  static Mask mask(std::int64_t count) { return count; }
  static Vector load(const std::byte* from, Mask count) {
    Vector value{};
    std::memcpy(&value, from, count * sizeof(float));
    return value;
  }
  static void store(std::byte* to, Vector value, Mask count) {
    std::memcpy(to, &value, count * sizeof(float));
  }
  static Vector add(Vector a, Vector b) { return a + b; }
  static Vector multiply_add(Vector a, Vector b, Vector sum) {
    const auto upper = [](Vector pair) { return (Vector)((Bits)pair & 0xffff0000U); };
    const auto lower = [](Vector pair) { return (Vector)((Bits)pair << 16); };
    return sum + upper(a) * upper(b) + lower(a) * lower(b);
  }
};

void interleave(cpu::Lines from, std::int64_t lines, std::int64_t length, std::byte* to,
                std::int64_t to_stride) {
  for (std::int64_t line = 0; line < lines; ++line) {
    for (std::int64_t i = 0; i < length; ++i) {
      std::memcpy(to + line / 2 * to_stride + 4 * i + line % 2 * 2,
                  from.data + line * from.stride + 2 * i, 2);
    }
  }
}

}  // namespace

const cpu::BlockLoops emulated_pairs = {.tiles = cpu::BlockLoopsFor<Pairs>::tiles,
                                        .transpose = cpu::BlockLoopsFor<Pairs>::transpose,
                                        .interleave = interleave};

}  // namespace braid::testing
