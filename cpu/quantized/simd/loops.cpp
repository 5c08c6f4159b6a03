#include <braid/cpu/quantized/simd/loops.h>
#include <braid/cpu/simd/vectors.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace braid::cpu {

const QuantizedLoops& find_quantized_loops() {
#ifdef __x86_64__
  // Clang 14's __builtin_cpu_supports does not know this one.
  static const bool has_avx_vnni = [] {
    unsigned features = 0;
    unsigned other = 0;
    return __get_cpuid_count(7, 1, &features, &other, &other, &other) != 0 &&
           (features & bit_AVXVNNI) != 0;
  }();
  const Vectors widest = widest_vectors();
  if (widest == Vectors::Avx512 && __builtin_cpu_supports("avx512vnni"))
    return avx512_vnni::quantized;
  if (widest != Vectors::Portable) return has_avx_vnni ? avx_vnni::quantized : avx2::quantized;
#endif
  return portable::quantized;
}

}  // namespace braid::cpu
