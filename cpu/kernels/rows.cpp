// Reductions, scans and selections.

#include <braid/cpu/kernels/row_kernel.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/ir/operator.h>

#include <algorithm>
#include <numeric>

namespace braid::cpu {
namespace {

/// `extreme` is the identity of reduce_max or reduce_min.
template <class T>
BRAID_VECTORISED T reduce(Opcode reduction, T extreme, const T* x, std::int64_t length) {
  const auto element = [&](std::int64_t i) { return x[i]; };
  if (reduction == op::reduce_max) {
    return fold(length, extreme, element, [](T a, T b) { return scalar::apply_maximum(a, b); });
  }
  if (reduction == op::reduce_min) {
    return fold(length, extreme, element, [](T a, T b) { return scalar::apply_minimum(a, b); });
  }
  if (reduction == op::reduce_prod) {
    // In order: partial products could overflow and vanish separately where the whole product does
    // neither.
    Total<T> product = 1;
    for (std::int64_t i = 0; i < length; ++i) product = scalar::apply_mul<Total<T>>(product, x[i]);
    return static_cast<T>(product);
  }
  const Total<T> total = sum<T>(length, element);
  return static_cast<T>(reduction == op::reduce_sum ? total
                                                    : scalar::quotient<Total<T>>(total, length));
}

template <class T>
class Reduce final : public RowKernel<T> {
 public:
  explicit Reduce(const Instruction& instruction)
      : RowKernel<T>(instruction),
        reduction_(instruction.opcode),
        extreme_(extreme_of<T>(instruction.inputs[0].dtype, reduction_ == op::reduce_min)) {}

 private:
  void run_row(const typename RowKernel<T>::Row& row) const override {
    *row.output() = reduce(reduction_, extreme_, row.input(0), this->length());
  }

  Opcode reduction_;
  T extreme_;
};

template <class T>
class FindExtreme final : public RowKernel<T> {
 public:
  explicit FindExtreme(const Instruction& instruction)
      : RowKernel<T>(instruction, true), largest_(instruction.opcode == op::arg_max) {}

 private:
  void run_row(const typename RowKernel<T>::Row& row) const override {
    const T* x = row.input(0);
    std::int64_t best = 0;
    for (std::int64_t i = 1; i < this->length() && !scalar::is_nan(x[best]); ++i) {
      if (scalar::is_nan(x[i]) || (largest_ ? x[i] > x[best] : x[i] < x[best])) best = i;
    }
    *row.template output<std::int64_t>() = best;
  }

  bool largest_;
};

template <class T>
class Scan final : public RowKernel<T> {
 public:
  explicit Scan(const Instruction& instruction) : RowKernel<T>(instruction) {}

 private:
  void run_row(const typename RowKernel<T>::Row& row) const override {
    const T* x = row.input(0);
    T* y = row.output();
    Total<T> total = 0;
    for (std::int64_t i = 0, length = this->length(); i < length; ++i) {
      total = scalar::apply_add<Total<T>>(total, x[i]);
      y[i] = static_cast<T>(total);
    }
  }
};

template <class T>
class TopK final : public RowKernel<T> {
 public:
  explicit TopK(const Instruction& instruction)
      : RowKernel<T>(instruction, true),
        k_(attribute(instruction, attr::k)),
        largest_(attribute(instruction, attr::largest) != 0) {}

 private:
  void run_row(const typename RowKernel<T>::Row& row) const override {
    const T* x = row.input(0);
    const auto comes_first = [&](std::int64_t i, std::int64_t j) {
      if (exceeds(x[i], x[j])) return largest_;
      return exceeds(x[j], x[i]) ? !largest_ : i < j;
    };
    // A heap of the best so far, with the worst of them on top.
    auto* const best = row.template output<std::int64_t>(1);
    auto* const end = best + k_;
    std::iota(best, end, 0);
    std::make_heap(best, end, comes_first);
    for (std::int64_t i = k_; i < this->length(); ++i) {
      if (!comes_first(i, *best)) continue;
      std::pop_heap(best, end, comes_first);
      end[-1] = i;
      std::push_heap(best, end, comes_first);
    }
    std::sort_heap(best, end, comes_first);
    std::transform(best, end, row.output(), [&](std::int64_t i) { return x[i]; });
  }

  std::int64_t k_;
  bool largest_;
};

}  // namespace

KernelPointer make_reduce(const Instruction& instruction) {
  const DType arithmetic = arithmetic_type(instruction);
  if (instruction.opcode == op::arg_max || instruction.opcode == op::arg_min)
    return make_typed<FindExtreme>(arithmetic, instruction);
  return make_typed<Reduce>(arithmetic, instruction);
}

KernelPointer make_scan(const Instruction& instruction) {
  return make_typed<Scan>(arithmetic_type(instruction), instruction);
}

KernelPointer make_top_k(const Instruction& instruction) {
  return make_typed<TopK>(arithmetic_type(instruction), instruction);
}

}  // namespace braid::cpu
