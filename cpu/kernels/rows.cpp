// Reductions, scans and selections.

#include <braid/cpu/kernels/row_kernel.h>
#include <braid/cpu/kernels/short_rows.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/ir/operator.h>
#include <braid/ir/view.h>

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

/// Adds `lines` lines of `count` floats, which are `stride` apart, to `totals`.
BRAID_VECTORISED void add_lines(const float* x, std::int64_t lines, std::int64_t stride,
                                std::int64_t count, double* totals) {
  // Four at a time, so that the totals are loaded and stored less often.
  for (; lines >= 4; lines -= 4, x += 4 * stride) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i)
      totals[i] = totals[i] + x[i] + x[stride + i] + x[2 * stride + i] + x[3 * stride + i];
  }
  for (; lines > 0; --lines, x += stride) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) totals[i] += x[i];
  }
}

/// Sums or means of rows that lie side by side, as an image's channels do. These are added up
/// together, so that memory is read in order.
class ColumnSums final : public Kernel {
 public:
  /// `axis` is the one of `rows.across` along which the input is dense.
  ColumnSums(const Instruction& instruction, const Rows& rows, std::int64_t axis)
      : divisor_(instruction.opcode == op::reduce_mean ? static_cast<double>(rows.length()) : 1),
        columns_(rows.across[0].shape[axis]),
        output_stride_(rows.across[1].strides[axis]),
        inputs_(in_bytes(select_axes(rows.across[0], other_axes({axis}, rows.across[0].rank())))),
        outputs_(in_bytes(select_axes(rows.across[1], other_axes({axis}, rows.across[1].rank())))),
        lines_(rows.along[0].shape.back()),
        line_stride_(rows.along[0].strides.back()),
        planes_(select_axes(rows.along[0], all_axes(rows.along[0].rank() - 1))),
        store_(find_mover(DType::Float64, outputs_.dtype)) {}

  void run(const Arguments& arguments) const override {
    std::array<double, 1024> totals;
    for (std::int64_t i = 0, groups = inputs_.size(); i < groups; ++i) {
      const float* x = as<float>(arguments.operands[0] + offset_of(inputs_, i));
      std::byte* y = arguments.operands[1] + offset_of(outputs_, i);
      for (std::int64_t first = 0; first < columns_; first += std::ssize(totals)) {
        check_interrupt();
        const std::int64_t count = std::min(std::ssize(totals), columns_ - first);
        std::fill_n(totals.begin(), count, 0);
        for (std::int64_t plane = 0, planes = planes_.size(); plane < planes; ++plane)
          add_lines(x + offset_of(planes_, plane) + first, lines_, line_stride_, count,
                    totals.data());
        for (std::int64_t j = 0; j < count && divisor_ != 1; ++j) totals[j] /= divisor_;
        store_(totals.data(), y + first * output_stride_ * width_of(outputs_.dtype),
               {.inner = {count, 1, output_stride_}});
      }
    }
  }

 private:
  double divisor_;
  std::int64_t columns_, output_stride_;
  View inputs_, outputs_;
  std::int64_t lines_, line_stride_;
  View planes_;
  Mover store_;
};

/// Null if it is not that kind of reduction. No slice of one is too narrow to be one.
KernelPointer make_column_sums(const Instruction& instruction) {
  const bool sums = instruction.opcode == op::reduce_sum || instruction.opcode == op::reduce_mean;
  if (!sums || instruction.inputs[0].dtype != DType::Float32) return nullptr;
  const Rows rows = rows_of(instruction);
  const View& across = rows.across[0];
  const std::int64_t axis = std::ranges::find(across.strides, 1) - across.strides.begin();
  if (axis == across.rank() || rows.length() < 2 || is_contiguous(rows.along[0])) return nullptr;
  return std::make_unique<ColumnSums>(instruction, rows, axis);
}

template <class T>
class FindExtreme final : public RowKernel<T> {
 public:
  explicit FindExtreme(const Instruction& instruction)
      : RowKernel<T>(instruction, true),
        reduction_(instruction.opcode == op::arg_max ? op::reduce_max : op::reduce_min) {}

 private:
  void run_row(const typename RowKernel<T>::Row& row) const override {
    const T* const x = row.input(0);
    const T extreme = reduce(reduction_, x[0], x, this->length());
    const auto is_it = [&](T value) { return value == extreme || scalar::is_nan(value); };
    *row.template output<std::int64_t>() = std::find_if(x, x + this->length(), is_it) - x;
  }

  Opcode reduction_;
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
  if (KernelPointer kernel = make_short_rows(instruction)) return kernel;
  const DType arithmetic = arithmetic_type(instruction);
  if (instruction.opcode == op::arg_max || instruction.opcode == op::arg_min)
    return make_typed<FindExtreme>(arithmetic, instruction);
  if (KernelPointer kernel = make_column_sums(instruction)) return kernel;
  return make_typed<Reduce>(arithmetic, instruction);
}

KernelPointer make_scan(const Instruction& instruction) {
  return make_typed<Scan>(arithmetic_type(instruction), instruction);
}

KernelPointer make_top_k(const Instruction& instruction) {
  return make_typed<TopK>(arithmetic_type(instruction), instruction);
}

}  // namespace braid::cpu
