// Like a pool, it works on a row of channels for each pixel.

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/staged.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/ir/element.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/roi_align.h>

#include <algorithm>
#include <limits>

namespace braid::cpu {
namespace {

template <class T>
BRAID_VECTORISED void add_weighted(const T* x, T weight, T* sums, std::int64_t count) {
#pragma omp simd
  for (std::int64_t c = 0; c < count; ++c) sums[c] += weight * x[c];
}

template <class T>
class RoiAlign final : public Kernel {
 public:
  explicit RoiAlign(const Instruction& instruction)
      : shape_(instruction.inputs[0].shape),
        window_(attribute(instruction, attr::window)),
        scale_(static_cast<T>(attribute(instruction, attr::scale))),
        samples_(static_cast<int>(attribute(instruction, attr::samples))),
        is_aligned_(attribute(instruction, attr::aligned)),
        takes_maximum_(attribute(instruction, attr::takes_maximum)),
        image_stride_(instruction.inputs[roi::images].strides[0]),
        x_(Staged::pixels(*this, instruction.inputs[0], dtype_of<T>)),
        boxes_(*this, instruction.inputs[roi::boxes], 1, dtype_of<T>),
        y_(Staged::pixels(*this, instruction.outputs[0], dtype_of<T>)) {
    checks_indices = true;
  }

  void run(const Arguments& arguments) const override {
    std::byte* const output = arguments.operands.back();
    const Matrix<T> x = x_.fetch<T>(arguments.operands[0], arguments.scratch);
    const Matrix<T> boxes = boxes_.fetch<T>(arguments.operands[roi::boxes], arguments.scratch);
    const Matrix<T> y = y_.place<T>(output, arguments.scratch);
    const std::int64_t bins = window_[0] * window_[1];
    for (std::int64_t i = 0; i < boxes.rows; ++i) {
      check_interrupt();
      const std::int64_t image =
          as<std::int64_t>(arguments.operands[roi::images])[i * image_stride_];
      const bool is_valid = image >= 0 && image < shape_[0];
      if (!is_valid && arguments.fault->raised == 0) *arguments.fault = {1, image};
      for (std::int64_t bin = 0; bin < bins; ++bin) {
        T* const result = y.row(i * bins + bin);
        std::fill_n(result, y.columns, 0);
        if (is_valid) pool(x, image, boxes.row(i), bin, result);
      }
    }
    y_.flush(output, arguments.scratch);
  }

 private:
  [[nodiscard]] roi::Bin<T> bin_along(std::size_t axis, const T* box, std::int64_t bin) const {
    return {box[1 - axis],
            box[3 - axis],
            static_cast<int>(bin),
            static_cast<int>(window_[axis]),
            static_cast<int>(shape_[2 + axis]),
            scale_,
            samples_,
            is_aligned_};
  }

  void pool(Matrix<T> x, std::int64_t image, const T* box, std::int64_t bin, T* result) const {
    const roi::Bin<T> down = bin_along(0, box, bin / window_[1]);
    const roi::Bin<T> across = bin_along(1, box, bin % window_[1]);
    const auto pixel = [&](int row, int column) {
      return x.row((image * shape_[2] + row) * shape_[3] + column);
    };
    if (!takes_maximum_) {
      const T share = 1 / roi::divisor_of(down, across);
      roi::for_each_corner(down, across, [&](int row, int column, T weight) {
        add_weighted(pixel(row, column), weight * share, result, x.columns);
      });
      return;
    }
    std::fill_n(result, x.columns, -std::numeric_limits<T>::infinity());
    const bool is_inside = roi::for_each_corner(down, across, [&](int row, int column, T weight) {
      const T* values = pixel(row, column);
      for (std::int64_t c = 0; c < x.columns; ++c)
        result[c] = scalar::apply_maximum(result[c], weight * values[c]);
    });
    for (std::int64_t c = 0; c < x.columns && !is_inside; ++c)
      result[c] = scalar::apply_maximum<T>(result[c], 0);
  }

  Shape shape_, window_;
  T scale_;
  int samples_;
  bool is_aligned_, takes_maximum_;
  std::int64_t image_stride_;
  Staged x_, boxes_, y_;
};

}  // namespace

KernelPointer make_roi_align(const Instruction& instruction) {
  return make_floating<RoiAlign>(
      arithmetic_type(instruction.inputs[0].dtype, instruction.inputs[roi::boxes].dtype),
      instruction);
}

}  // namespace braid::cpu
