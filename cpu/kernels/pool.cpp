// Pools work on a row of channels for each pixel, so that their inner loops are dense.

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/staged.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/cpu/kernels/windows.h>
#include <braid/ir/operator.h>

#include <algorithm>

namespace braid::cpu {
namespace {

template <class T>
BRAID_VECTORISED void max_pool(const Windows& windows, T lowest, Matrix<T> x, Matrix<T> y) {
  Windows::Position position{};
  for (std::int64_t i = 0; i < y.rows; ++i, windows.advance(position)) {
    fold_window(
        windows, position, y.columns, lowest,
        [&](T best, std::int64_t /*tap*/, std::int64_t pixel, std::int64_t c) {
          return scalar::apply_maximum(x.row(pixel)[c], best);
        },
        [&](T best, std::int64_t c) { y.row(i)[c] = best; });
  }
}

/// A window may be a whole image, so its sum is carried in double precision.
template <class T>
BRAID_VECTORISED void avg_pool(const Windows& windows, bool counts_padding, Matrix<T> x,
                               Matrix<T> y) {
  Windows::Position position{};
  for (std::int64_t i = 0; i < y.rows; ++i, windows.advance(position)) {
    const auto taps = static_cast<T>(counts_padding ? windows.taps_padded(position)
                                                    : windows.taps_inside(position));
    fold_window(
        windows, position, y.columns, 0.0,
        [&](double total, std::int64_t /*tap*/, std::int64_t pixel, std::int64_t c) {
          return total + x.row(pixel)[c];
        },
        [&](double total, std::int64_t c) { y.row(i)[c] = static_cast<T>(total) / taps; });
  }
}

/// A window that is all padding gives -1.
template <class T>
void arg_max_pool(const Windows& windows, Matrix<T> x, Matrix<std::int64_t> y) {
  Windows::Position position{};
  for (std::int64_t i = 0; i < y.rows; ++i, windows.advance(position)) {
    const std::int64_t origin = position.image * windows.pixels_per_input();
    std::int64_t* best = y.row(i);
    std::fill_n(best, y.columns, -1);
    windows.for_each_tap(position, [&](std::int64_t /*tap*/, std::int64_t pixel) {
      for (std::int64_t c = 0; c < y.columns; ++c) {
        if (best[c] < 0 || exceeds(x.row(pixel)[c], x.row(origin + best[c])[c])) {
          best[c] = pixel - origin;
        }
      }
    });
  }
}

template <class T>
class Pool final : public Kernel {
 public:
  explicit Pool(const Instruction& instruction)
      : windows_(instruction),
        finds_position_(instruction.opcode == op::arg_max_pool),
        averages_(instruction.opcode == op::avg_pool),
        counts_padding_(attribute(instruction, attr::count_padding)),
        lowest_(extreme_of<T>(instruction.inputs[0].dtype, false)),
        x_(Staged::pixels(*this, instruction.inputs[0], dtype_of<T>)),
        y_(Staged::pixels(*this, instruction.outputs[0],
                          finds_position_ ? DType::Int64 : dtype_of<T>)) {}

  void run(const Arguments& arguments) const override {
    std::byte* const output = arguments.operands[1];
    std::byte* const scratch = arguments.scratch;
    const Matrix<T> x = x_.fetch<T>(arguments.operands[0], scratch);
    if (finds_position_) {
      arg_max_pool(windows_, x, y_.place<std::int64_t>(output, scratch));
    } else if (!averages_) {
      max_pool(windows_, lowest_, x, y_.place<T>(output, scratch));
    } else if constexpr (std::is_floating_point_v<T>) {
      avg_pool(windows_, counts_padding_, x, y_.place<T>(output, scratch));
    }
    y_.flush(output, scratch);
  }

 private:
  Windows windows_;
  bool finds_position_, averages_, counts_padding_;
  T lowest_;
  Staged x_, y_;
};

}  // namespace

KernelPointer make_pool(const Instruction& instruction) {
  return make_typed<Pool>(arithmetic_type(instruction), instruction);
}

}  // namespace braid::cpu
