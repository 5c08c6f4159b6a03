#pragma once

// What every generated kernel starts from. The host writes a few lines that define `Index`,
// `operand_count`, BRAID_GIVEN_COUNT and whichever names the kernel's own file lists, and then
// includes that file.

#include <braid/cuda/kernels/common/divisor.h>
#include <braid/ir/operators/scalar.h>

using namespace braid::scalar;

// Named as Braid names its types.
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

struct float16 {
  uint16 bits;
};

struct bfloat16 {
  uint16 bits;
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <class... Members>
struct List {};

/// The same results as the host's `convert`, but for which NaN it gives.
template <class To, class From>
To convert(From value) {
  if constexpr (is_same<To, From>) {
    return value;
  } else if constexpr (is_same<From, float16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return convert<To>(wide);
  } else if constexpr (is_same<From, bfloat16>) {
    return convert<To>(__uint_as_float(uint32(value.bits) << 16));
  } else if constexpr (is_same<To, float16>) {
    float16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(float(value)));
    return narrow;
  } else if constexpr (is_same<To, bfloat16>) {
#if __CUDA_ARCH__ >= 800
    uint32 pair;  // The instruction for one number has a quarter of the rate.
    asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(float(value)));
    return {uint16(pair >> 16)};
#else
    const uint32 wide = __float_as_uint(float(value));
    return {uint16(is_nan(value) ? 0x7fff : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16)};
#endif
  } else if constexpr (!is_same<To, bool> && is_integer<To> && !is_integer<From> &&
                       !is_same<From, bool>) {
    // A NaN leaves the low bits clear.
    if constexpr (is_same<From, float> && sizeof(To) < 8) return To(__float2ll_rz(value));
    if (is_nan(value)) return 0;
    return is_same<To, uint64> ? To(__double2ull_rz(value)) : To(__double2ll_rz(value));
  } else {
    return To(value);
  }
}

template <class T>
T infinity() {
  return __int_as_float(0x7f800000);
}

/// The extremes of a stored type, as an arithmetic type.
template <class Stored, class T>
T highest() {
  if constexpr (!is_integer<T>) {
    return infinity<T>();
  } else if constexpr (is_same<Stored, bool>) {
    return 1;
  } else {
    return T(~0ULL >> (64 - 8 * sizeof(Stored) + (Stored(-1) < Stored(1) ? 1 : 0)));
  }
}

template <class Stored, class T>
T lowest() {
  if constexpr (!is_integer<T>) {
    return -infinity<T>();
  } else {
    return !is_same<Stored, bool> && Stored(-1) < Stored(1) ? T(~uint64(highest<Stored, T>())) : 0;
  }
}

/// As `apply_maximum`, but for the sign of a zero, and in one instruction where there is one.
template <class T>
T quick_maximum(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (is_same<T, float>) {
    asm volatile("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return apply_maximum(a, b);
}

struct IndexFault {
  int64 raised;
  int64 index;
};

struct Operands {
  IndexFault* fault;
  void* at[operand_count];
#if BRAID_GIVEN_COUNT > 0
  braid::cuda::Divisor given[BRAID_GIVEN_COUNT];
#endif
};

/// Neighbouring elements that move in as few instructions as they can.
template <class T, int PackSize>
struct alignas(sizeof(T) * PackSize % 16 == 0 ? 16 : (PackSize & -PackSize) * sizeof(T)) Pack {
  T elements[PackSize];
};

template <class To, class From, int PackSize>
Pack<To, PackSize> convert_pack(const Pack<From, PackSize>& from) {
  Pack<To, PackSize> to;
#pragma unroll
  for (int i = 0; i < PackSize; ++i) to.elements[i] = convert<To>(from.elements[i]);
  return to;
}

inline Index thread_index() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

#include <braid/cuda/kernels/common/latency.cuh>
#include <braid/cuda/kernels/common/views.cuh>

#define BRAID_KERNEL extern "C" __global__ void __launch_bounds__(block_threads)

/// Leaves registers for so many blocks on a multiprocessor. Zero lets the compiler choose.
#define BRAID_KERNEL_FOR(blocks) extern "C" __global__ void __launch_bounds__(block_threads, blocks)
