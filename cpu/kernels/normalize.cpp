#include <braid/cpu/kernels/row_kernel.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/cpu/kernels/vector_math.h>
#include <braid/ir/operator.h>

#include <cmath>
#include <limits>

namespace braid::cpu {
namespace {

template <class T>
BRAID_VECTORISED void softmax(const T* x, T* y, std::int64_t length, bool logarithm,
                              bool masked_to_zero) {
  // A NaN need not win here: it spoils the total. Measured from the lowest finite number, a masked
  // row's terms are zeros instead of NaN.
  using Limits = std::numeric_limits<T>;
  const T largest = fold(
      length, masked_to_zero ? Limits::lowest() : -Limits::infinity(),
      [&](std::int64_t i) { return x[i]; }, [](T a, T b) { return a > b ? a : b; });
  for (std::int64_t i = 0; i < length; ++i) y[i] = vector_math::exp(x[i] - largest);
  const auto total = static_cast<T>(sum<T>(length, [&](std::int64_t i) { return y[i]; }));
  if (logarithm) {
    const T shift = std::log(total);
    for (std::int64_t i = 0; i < length; ++i) y[i] = x[i] - largest - shift;
  } else {
    const T factor = total == 0 ? 0 : 1 / total;
    for (std::int64_t i = 0; i < length; ++i) y[i] *= factor;
  }
}

/// Two passes, because the variance from a sum of squares cancels badly when the mean is large.
template <class T>
BRAID_VECTORISED void standardize(const T* x, const T* scale, const T* bias, T* y,
                                  std::int64_t length, bool centres, double epsilon) {
  const auto mean_of = [&](auto term) {
    return sum<T>(length, term) / static_cast<double>(length);
  };
  const T mean = centres ? static_cast<T>(mean_of([&](std::int64_t i) { return x[i]; })) : 0;
  const double variance = mean_of([&](std::int64_t i) { return (x[i] - mean) * (x[i] - mean); });
  const auto factor = static_cast<T>(1 / std::sqrt(variance + epsilon));
  for (std::int64_t i = 0; i < length; ++i) {
    T value = (x[i] - mean) * factor;
    if (scale != nullptr) value *= scale[i];
    if (bias != nullptr) value += bias[i];
    y[i] = value;
  }
}

template <class T>
class Softmax final : public RowKernel<T> {
 public:
  explicit Softmax(const Instruction& instruction)
      : RowKernel<T>(instruction),
        logarithm_(instruction.opcode == op::log_softmax),
        masked_to_zero_(attribute(instruction, attr::masked_to_zero)) {}

 private:
  void run_row(const typename RowKernel<T>::Row& row) const override {
    softmax(row.input(0), row.output(), this->length(), logarithm_, masked_to_zero_);
  }

  bool logarithm_;
  bool masked_to_zero_;
};

template <class T>
class Norm final : public RowKernel<T> {
 public:
  explicit Norm(const Instruction& instruction)
      : RowKernel<T>(instruction),
        centres_(instruction.opcode == op::layer_norm),
        epsilon_(attribute(instruction, attr::epsilon)) {}

 private:
  void run_row(const typename RowKernel<T>::Row& row) const override {
    standardize(row.input(0), row.input(1), row.input(2), row.output(), this->length(), centres_,
                epsilon_);
  }

  bool centres_;
  double epsilon_;
};

}  // namespace

KernelPointer make_normalize(const Instruction& instruction) {
  const DType arithmetic = arithmetic_type(instruction);
  if (instruction.opcode == op::softmax || instruction.opcode == op::log_softmax)
    return make_floating<Softmax>(arithmetic, instruction);
  return make_floating<Norm>(arithmetic, instruction);
}

}  // namespace braid::cpu
