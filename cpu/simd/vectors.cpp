#include <braid/cpu/simd/convs.h>
#include <braid/cpu/simd/vectors.h>

#include <algorithm>
#include <atomic>

namespace braid::cpu {
namespace {

std::atomic<Vectors> limit = Vectors::Avx512;

/// The best loops of each kind. Those for bfloat16 may be null.
struct Loops {
  std::string_view name;
  const RowLoops* rows;
  const BlockLoops *float32, *float64, *bfloat16;
};

Loops find_loops() {
#ifdef __x86_64__
  if (widest_vectors() == Vectors::Avx2)
    return {"AVX2", &avx2::rows, &avx2::float32, &avx2::float64};
  if (widest_vectors() == Vectors::Avx512) {
    if (!__builtin_cpu_supports("avx512bf16"))
      return {"AVX-512", &avx512::rows, &avx512::float32, &avx2::float64};
    return {"AVX-512 with bfloat16", &avx512::rows, &avx512::float32, &avx2::float64,
            &avx512::bfloat16};
  }
#endif
  return {"128-bit vectors", &portable::rows, &portable::float32, &portable::float64};
}

Vectors vectors_of_processor() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq"))
    return Vectors::Avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return Vectors::Avx2;
#endif
  return Vectors::Portable;
}

}  // namespace

Vectors widest_vectors() { return std::min(vectors_of_processor(), limit.load()); }

void limit_vectors(Vectors widest) { limit = widest; }

std::string_view describe_vectors() { return find_loops().name; }

const RowLoops& find_row_loops() { return *find_loops().rows; }

const ConvLoops& find_conv_loops() {
#ifdef __x86_64__
  if (widest_vectors() == Vectors::Avx2) return avx2::convs;
  if (widest_vectors() == Vectors::Avx512) return avx512::convs;
#endif
  return portable::convs;
}

Arithmetic plain_arithmetic(DType sums) {
  if (sums == DType::Int64) return {&portable::int64, sums, sums};
  if (sums == DType::UInt64) return {&portable::uint64, sums, sums};
  return {sums == DType::Float32 ? find_loops().float32 : find_loops().float64, sums, sums};
}

Arithmetic best_arithmetic(DType sums, DType a, DType b, std::int64_t depth) {
  const Arithmetic narrow = {find_loops().bfloat16, DType::BFloat16, DType::Float32};
  const bool fits = narrow.loops != nullptr && a == narrow.factors && b == narrow.factors &&
                    sums == narrow.sums && depth % narrow.terms_per_lane() == 0;
  return fits ? narrow : plain_arithmetic(sums);
}

}  // namespace braid::cpu
