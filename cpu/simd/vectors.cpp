#include <braid/cpu/simd/amx.h>
#include <braid/cpu/simd/convs.h>
#include <braid/cpu/simd/vectors.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <atomic>

namespace braid::cpu {
namespace {

std::atomic<Vectors> limit = Vectors::Avx512;
std::atomic<const BlockLoops*> forced_pairs = nullptr;

/// The best loops of each kind. Those for half types may be null.
struct Loops {
  std::string_view name;
  const RowLoops* rows;
  const ConvLoops* convs;
  const BlockLoops *float32, *float64;
  const HalfLoops *float16, *bfloat16;
  const BlockLoops* bfloat16_pairs;
};

Loops find_loops() {
#ifdef __x86_64__
  if (widest_vectors() == Vectors::Avx2) {
    using namespace avx2;
    return {"AVX2", &rows, &convs, &float32, &float64, &float16, &bfloat16};
  }
  if (widest_vectors() == Vectors::Avx512) {
    using namespace avx512;
    // Intel's processors have the instruction too, but are slower with it than in float32.
    const bool has_pairs = __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
    return {has_pairs ? "AVX-512 with bfloat16" : "AVX-512",
            &rows,
            &convs,
            &float32,
            &float64,
            &float16,
            &bfloat16,
            has_pairs ? &bfloat16_pairs : nullptr};
  }
#endif
  using namespace portable;
  return {"128-bit vectors", &rows, &convs, &float32, &float64};
}

Vectors vectors_of_processor() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq"))
    return Vectors::Avx512;
  // Clang's built-in does not know this one.
  unsigned features = 0;
  unsigned unused = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (features & bit_F16C) != 0)
    return Vectors::Avx2;
#endif
  return Vectors::Portable;
}

const BlockLoops* find_pairs() {
  if (const BlockLoops* const forced = forced_pairs) return forced;
  const bool is_wide = widest_vectors() == Vectors::Avx512;
  const BlockLoops* const matrices = is_wide ? amx::request_loops() : nullptr;
  return matrices != nullptr ? matrices : find_loops().bfloat16_pairs;
}

}  // namespace

const BlockLoops* amx::request_loops() {
#ifdef __x86_64__
  static const BlockLoops loops = {.tiles = tiles,
                                   .transpose = avx512::bfloat16_pairs.transpose,
                                   .interleave = avx512::bfloat16_pairs.interleave};
  static const bool is_granted = [] {
    constexpr unsigned bfloat16_and_tiles = 1U << 22 | 1U << 24;
    constexpr long request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM, from Linux 5.16 on.
    constexpr long tile_data = 18;
    unsigned features = 0;
    unsigned unused = 0;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
    return vectors_of_processor() == Vectors::Avx512 &&
           (features & bfloat16_and_tiles) == bfloat16_and_tiles &&
           syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  }();
  if (is_granted) return &loops;
#endif
  return nullptr;
}

Vectors widest_vectors() {
  static const Vectors own = vectors_of_processor();
  return std::min(own, limit.load());
}

void limit_vectors(Vectors widest) { limit = widest; }

void force_bfloat16_pairs(const BlockLoops* loops) { forced_pairs = loops; }

std::string_view describe_vectors() { return find_loops().name; }

const RowLoops& find_row_loops() { return *find_loops().rows; }

const ConvLoops& find_conv_loops() { return *find_loops().convs; }

const HalfLoops* find_half_loops(DType dtype) {
  if (dtype == DType::Float16) return find_loops().float16;
  return dtype == DType::BFloat16 ? find_loops().bfloat16 : nullptr;
}

Arithmetic plain_arithmetic(DType sums) {
  if (sums == DType::Int64) return {&portable::int64, sums, sums};
  if (sums == DType::UInt64) return {&portable::uint64, sums, sums};
  return {sums == DType::Float32 ? find_loops().float32 : find_loops().float64, sums, sums};
}

Arithmetic best_arithmetic(DType sums, DType a, DType b, std::int64_t depth) {
  const bool fits =
      a == DType::BFloat16 && b == DType::BFloat16 && sums == DType::Float32 && depth % 2 == 0;
  const BlockLoops* const pairs = fits ? find_pairs() : nullptr;
  return pairs != nullptr ? Arithmetic{pairs, a, sums} : plain_arithmetic(sums);
}

}  // namespace braid::cpu
