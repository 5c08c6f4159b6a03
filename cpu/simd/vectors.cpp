#include <braid/cpu/simd/vectors.h>

namespace braid::cpu {
namespace {

#ifdef __x86_64__
bool multiplies_bfloat16() {
  return widest_vectors() == Vectors::Avx512 && __builtin_cpu_supports("avx512bf16");
}

const BlockLoops* floating_loops(bool is_single, Vectors vectors) {
  if (vectors == Vectors::Portable) return is_single ? &portable::float32 : &portable::float64;
  if (!is_single) return &avx2::float64;
  return vectors == Vectors::Avx512 ? &avx512::float32 : &avx2::float32;
}

/// int8 belongs here too, as four terms in a lane with its own `tiles` and `interleave`.
const BlockLoops* narrow_loops(DType a, DType b) {
  const bool are_bfloat16 = a == DType::BFloat16 && b == DType::BFloat16;
  return are_bfloat16 && multiplies_bfloat16() ? &avx512::bfloat16 : nullptr;
}
#else
bool multiplies_bfloat16() { return false; }

const BlockLoops* floating_loops(bool is_single, Vectors /*vectors*/) {
  return is_single ? &portable::float32 : &portable::float64;
}

const BlockLoops* narrow_loops(DType /*a*/, DType /*b*/) { return nullptr; }
#endif

}  // namespace

Vectors widest_vectors() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Vectors::Portable;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512vl");
  return has_avx512 ? Vectors::Avx512 : Vectors::Avx2;
#else
  return Vectors::Portable;
#endif
}

std::string_view describe_vectors() {
  if (multiplies_bfloat16()) return "AVX-512 with bfloat16";
  if (widest_vectors() == Vectors::Avx512) return "AVX-512";
  return widest_vectors() == Vectors::Avx2 ? "AVX2" : "128-bit vectors";
}

const RowLoops& find_row_loops([[maybe_unused]] Vectors vectors) {
#ifdef __x86_64__
  if (vectors != Vectors::Portable) return vectors == Vectors::Avx2 ? avx2::rows : avx512::rows;
#endif
  return portable::rows;
}

Arithmetic plain_arithmetic(DType sums, Vectors vectors) {
  if (sums == DType::Int64) return {&portable::int64, sums, sums};
  if (sums == DType::UInt64) return {&portable::uint64, sums, sums};
  return {floating_loops(sums == DType::Float32, vectors), sums, sums};
}

Arithmetic best_arithmetic(DType sums, DType a, DType b, std::int64_t depth) {
  const Arithmetic narrow = {narrow_loops(a, b), a, sums};
  const bool fits =
      narrow.loops != nullptr && sums == DType::Float32 && depth % narrow.terms_per_lane() == 0;
  return fits ? narrow : plain_arithmetic(sums);
}

}  // namespace braid::cpu
