#include "cpu/emulated_pairs.h"

#include <braid/cpu/simd/block_loops.h>
#include <braid/cpu/simd/matrix_loops.h>

#include <array>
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

/// AMX, as Intel's manual defines it. Its vectors are arrays, which any processor can pass.
struct Matrices {
  using Scalar = float;
  struct Vector {
    void operator+=(const Vector& other) {
      for (int i = 0; i < 16; ++i) lanes[i] += other.lanes[i];
    }
    std::array<float, 16> lanes;
  };

  static inline thread_local std::array<std::array<Vector, 16>, 8> registers;

  static std::int64_t mask(std::int64_t count) { return count; }
  static Vector load(const std::byte* from, std::int64_t count) {
    Vector value{};
    std::memcpy(&value, from, count * sizeof(float));
    return value;
  }
  static void store(std::byte* to, const Vector& value, std::int64_t count) {
    std::memcpy(to, &value, count * sizeof(float));
  }
  static Vector clamp(Vector value, cpu::Clamp how) {
    for (float& lane : value.lanes) lane = cpu::clamped<Matrices>(lane, how);
    return value;
  }

  static void start() {}
  static void finish() {}

  template <int r>
  static void zero() {
    registers[r] = {};
  }
  template <int r>
  static void load(const std::byte* from, std::int64_t stride) {
    for (int i = 0; i < 16; ++i) registers[r][i] = load(from + i * stride, 16);
  }
  template <int r>
  static void store(std::byte* to, std::int64_t stride) {
    for (int i = 0; i < 16; ++i) store(to + i * stride, registers[r][i], 16);
  }
  template <int c, int a, int b>
  static void multiply_add() {
    for (int i = 0; i < 16; ++i) {
      for (int k = 0; k < 16; ++k) {
        for (int j = 0; j < 16; ++j) {
          float& sum = registers[c][i].lanes[j];
          sum = Pairs::multiply_add(Pairs::Vector{registers[a][i].lanes[k]},
                                    Pairs::Vector{registers[b][k].lanes[j]}, Pairs::Vector{sum})[0];
        }
      }
    }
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

const cpu::BlockLoops emulated_matrices = {.tiles = cpu::MatrixLoopsFor<Matrices>::tiles,
                                           .transpose = emulated_pairs.transpose,
                                           .interleave = interleave};

}  // namespace braid::testing
