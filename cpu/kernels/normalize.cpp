#include <braid/cpu/kernels/row_kernel.h>
#include <braid/cpu/kernels/short_rows.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/cpu/simd/vectors.h>
#include <braid/ir/operator.h>

#include <cmath>
#include <limits>

namespace braid::cpu {
namespace {

// These two do in float64 what RowLoops does in float32.

void softmax(const double* x, double* y, std::int64_t length, bool logarithm, bool masked_to_zero) {
  double largest = masked_to_zero ? std::numeric_limits<double>::lowest() : -HUGE_VAL;
  for (std::int64_t i = 0; i < length; ++i) largest = std::max(largest, x[i]);
  const double total =
      sum<double>(length, [&](std::int64_t i) { return y[i] = std::exp(x[i] - largest); });
  const double shift = std::log(total);
  const double factor = total == 0 ? 0 : 1 / total;
  for (std::int64_t i = 0; i < length; ++i)
    y[i] = logarithm ? x[i] - largest - shift : y[i] * factor;
}

void standardize(const double* x, const double* scale, const double* bias, double* y,
                 std::int64_t length, bool centres, double epsilon) {
  const auto mean_of = [&](auto term) {
    return sum<double>(length, term) / static_cast<double>(length);
  };
  const double mean = centres ? mean_of([&](std::int64_t i) { return x[i]; }) : 0;
  const double variance = mean_of([&](std::int64_t i) { return (x[i] - mean) * (x[i] - mean); });
  const double factor = 1 / std::sqrt(variance + epsilon);
  for (std::int64_t i = 0; i < length; ++i) {
    y[i] = (x[i] - mean) * factor;
    if (scale != nullptr) y[i] *= scale[i];
    if (bias != nullptr) y[i] += bias[i];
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
    if constexpr (std::is_same_v<T, float>) {
      loops_.softmax({.x = row.input(0),
                      .y = row.output(),
                      .length = this->length(),
                      .masked_to_zero = masked_to_zero_,
                      .logarithm = logarithm_});
    } else {
      softmax(row.input(0), row.output(), this->length(), logarithm_, masked_to_zero_);
    }
  }

  const RowLoops& loops_ = find_row_loops();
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
    if constexpr (std::is_same_v<T, float>) {
      loops_.standardize({row.input(0), row.input(1), row.input(2), row.output(), this->length(),
                          centres_, epsilon_});
    } else {
      standardize(row.input(0), row.input(1), row.input(2), row.output(), this->length(), centres_,
                  epsilon_);
    }
  }

  const RowLoops& loops_ = find_row_loops();
  bool centres_;
  double epsilon_;
};

}  // namespace

KernelPointer make_normalize(const Instruction& instruction) {
  if (KernelPointer kernel = make_short_rows(instruction)) return kernel;
  const DType arithmetic = arithmetic_type(instruction);
  if (instruction.opcode == op::softmax || instruction.opcode == op::log_softmax)
    return make_floating<Softmax>(arithmetic, instruction);
  return make_floating<Norm>(arithmetic, instruction);
}

}  // namespace braid::cpu
