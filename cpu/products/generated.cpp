// This uses LIBXSMM's generator alone. Its runtime would keep the kernels for us, but it also locks
// 10 MB of memory, leaves a file in /tmp, and unmaps the kernels at exit under running threads.

#include <braid/cpu/products/generated.h>

#ifdef __x86_64__

#include <libxsmm_cpuid.h>
#include <libxsmm_generator.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <span>
#include <vector>

namespace braid::cpu {
namespace {

/// LIBXSMM's matrices are column-major, so its A is our `b` and its B our `a`.
const libxsmm_gemm_descriptor* describe(const GeneratedShape& shape,
                                        libxsmm_descriptor_blob& blob) {
  const bool is_narrow = shape.factors == DType::BFloat16;
  const auto element = static_cast<std::int64_t>(size_of(shape.factors));
  const std::int64_t lane = is_narrow ? 2 * element : element;
  const bool is_transposed = shape.a_step != lane;
  const auto in = [](std::int64_t unit, std::int64_t bytes) {
    return static_cast<int>(bytes / unit);
  };
  const auto describe_with = [&](auto initialize, int flags) {
    return initialize(
        &blob, in(1, shape.columns), generated_rows, in(element, shape.depth * lane),
        in(lane, shape.b_stride), in(element, is_transposed ? shape.a_step : shape.a_stride),
        in(lane, shape.sums_stride), 1, 0,
        is_transposed ? flags | LIBXSMM_GEMM_FLAG_TRANS_B : flags, LIBXSMM_GEMM_PREFETCH_AL2);
  };
  if (is_narrow) return describe_with(libxsmm_bsgemm_descriptor_init, LIBXSMM_GEMM_FLAG_VNNI_A);
  return describe_with(libxsmm_dgemm_descriptor_init, 0);
}

/// Null where the system forbids generated code.
GeneratedKernel make_executable(std::span<const std::byte> code) {
  void* pages =
      mmap(nullptr, code.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr)
  std::memcpy(pages, code.data(), code.size());
  if (mprotect(pages, code.size(), PROT_READ | PROT_EXEC) == 0)
    return reinterpret_cast<GeneratedKernel>(pages);
  munmap(pages, code.size());
  return nullptr;
}

GeneratedKernel generate(const GeneratedShape& shape) {
  libxsmm_descriptor_blob blob;
  const libxsmm_gemm_descriptor* descriptor = describe(shape, blob);
  if (descriptor == nullptr) return nullptr;
  std::vector<std::byte> buffer(128 << 10);
  libxsmm_generated_code code{};
  code.generated_code = buffer.data();
  code.buffer_size = buffer.size();
  code.code_type = 2;  // Machine code.
  code.arch = shape.factors == DType::BFloat16 ? LIBXSMM_X86_AVX512_CPX : LIBXSMM_X86_AVX512_CORE;
  libxsmm_generator_gemm_kernel(&code, descriptor);
  if (code.last_error != 0 || code.code_size == 0) return nullptr;
  return make_executable(std::span(buffer).first(code.code_size));
}

/// Its instructions hold distances in 32 bits.
bool is_within_reach(const GeneratedShape& shape) {
  constexpr std::int64_t reach = 1 << 30;
  const auto fits = [](std::int64_t stride, std::int64_t count) {
    return stride > 0 && stride < reach / count;
  };
  return shape.depth > 0 && fits(shape.a_stride, generated_rows) &&
         fits(shape.a_step, shape.depth) && fits(shape.b_stride, shape.depth);
}

}  // namespace

GeneratedKernel find_generated(const GeneratedShape& shape) {
  // With AVX2's sixteen registers, its kernels load twice as much of `b` as our tiles, and lose.
  // In float32 they measured slower with AVX-512 too.
  const bool is_wanted = shape.factors == DType::BFloat16 || shape.factors == DType::Float64;
  if (widest_vectors() != Vectors::Avx512 || !is_wanted || !is_within_reach(shape)) return nullptr;
  static std::mutex mutex;
  // Never destroyed, because another thread may still be compiling when the process exits.
  static auto& kernels = *new std::map<GeneratedShape, GeneratedKernel>;
  const std::scoped_lock lock(mutex);
  const auto [known, is_new] = kernels.try_emplace(shape);
  if (is_new) known->second = generate(shape);
  return known->second;
}

}  // namespace braid::cpu

#else

braid::cpu::GeneratedKernel braid::cpu::find_generated(const GeneratedShape& /*shape*/) {
  return nullptr;
}

#endif
