#include <braid/cpu/kernels/scalar_loops.h>
#include <braid/cpu/kernels/sines.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/cpu/simd/vectors.h>
#include <braid/ir/expression.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/scalar.h>
#include <braid/ir/require.h>

namespace braid::cpu {
namespace {

using Takes = ScalarOperator::Takes;

// The expressions of scalar.h once more, in a scope where `power` is ours.
namespace operators {

using namespace scalar;

/// Exporters write variances and GELU with squares and cubes, which pow would take far longer over.
template <class T>
T power(T base, T exponent) {
  if (exponent == 2) return scalar::apply_mul(base, base);
  if (exponent == 3) return scalar::apply_mul(scalar::apply_mul(base, base), base);
  return scalar::power(base, exponent);
}

#define BRAID_DEFINE_SCALAR(opcode, inputs, types, result, rounding, growth, ...) \
  template <class T>                                                              \
  T apply_##opcode(T a, [[maybe_unused]] T b, [[maybe_unused]] T c) {             \
    return static_cast<T>(__VA_ARGS__);                                           \
  }
BRAID_SCALAR_OPERATORS(BRAID_DEFINE_SCALAR)
#undef BRAID_DEFINE_SCALAR

}  // namespace operators

template <class T, T (*apply)(T, T, T)>
void loop(const void* a, const void* b, const void* c, void* result, std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    static_cast<T*>(result)[i] = apply(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i],
                                       static_cast<const T*>(c)[i]);
  }
}

template <class T, T (*apply)(T, T, T)>
BRAID_VECTORISED void wide_loop(const void* a, const void* b, const void* c, void* result,
                                std::int64_t count) {
  loop<T, apply>(a, b, c, result, count);
}

/// All of float32 is worth compiling once for each width of vector.
template <class T, T (*apply)(T, T, T)>
ScalarLoop best_loop() {
  if constexpr (std::is_same_v<T, float>) {
    return wide_loop<T, apply>;
  } else {
    return loop<T, apply>;
  }
}

template <class T>
ScalarLoop find_loop(Opcode wanted) {
  constexpr Takes other_kind = scalar::is_integer<T> ? Takes::Floats : Takes::Integers;
#define BRAID_MATCH_SCALAR(opcode, inputs, types, result, ...)                     \
  if constexpr (Takes::types != other_kind) {                                      \
    if (wanted == op::opcode) return best_loop<T, operators::apply_##opcode<T>>(); \
  }
  BRAID_SCALAR_OPERATORS(BRAID_MATCH_SCALAR)
#undef BRAID_MATCH_SCALAR
  fail("there is no elementwise opcode '{}' for this type", to_string(wanted));
}

ScalarLoop find_float_loop(Opcode opcode) {
  const RowLoops& loops = find_row_loops();
  // clang-format off
  switch (opcode) {
    case op::exp: return loops.exp;
    case op::sin: return sine_loop;
    case op::cos: return cosine_loop;
    case op::tanh: return loops.tanh;
    case op::erf: return loops.erf;
    case op::sigmoid: return loops.sigmoid;
    case op::gelu: return loops.gelu;
    case op::gelu_tanh: return loops.gelu_tanh;
    default: return find_loop<float>(opcode);
  }
  // clang-format on
}

/// Dropout draws its random numbers with these few.
ScalarLoop find_unsigned_loop(Opcode opcode) {
  using T = std::uint64_t;
  // clang-format off
  switch (opcode) {
    case op::mul: return wide_loop<T, operators::apply_mul<T>>;
    case op::shift_right: return wide_loop<T, operators::apply_shift_right<T>>;
    case op::bitwise_and: return wide_loop<T, operators::apply_bitwise_and<T>>;
    case op::bitwise_xor: return wide_loop<T, operators::apply_bitwise_xor<T>>;
    default: return find_loop<T>(opcode);
  }
  // clang-format on
}

}  // namespace

ScalarLoop find_scalar_loop(Opcode opcode, DType arithmetic) {
  if (arithmetic == DType::Float32) return find_float_loop(opcode);
  if (arithmetic == DType::Float64) return find_loop<double>(opcode);
  if (arithmetic == DType::Int64) return find_loop<std::int64_t>(opcode);
  return find_unsigned_loop(opcode);
}

}  // namespace braid::cpu
