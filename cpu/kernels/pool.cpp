// Pools work on a row of channels for each pixel, so that their inner loops are dense.

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/staged.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/cpu/kernels/windows.h>
#include <braid/ir/operator.h>

#include <algorithm>
#include <array>
#include <span>

namespace braid::cpu {
namespace {

/// Output pixels whose windows are alike: the first has its taps at `taps`, and the others `step`
/// elements on from the one before.
template <class T>
struct Run {
  std::span<const T* const> taps;
  std::int64_t step;
  Matrix<T> y;
};

/// Folds each window: `total = add(total, element)` from `start` on, and then `finish(total)`.
/// Channels go `width` at a time, with their totals in registers.
template <std::int64_t width = 64, class T, class Total, class Add, class Finish>
void fold_windows(const Run<T>& run, Total start, Add add, Finish finish) {
  const std::int64_t channels = run.y.columns;
  if constexpr (width > 1) {
    if (channels < width) return fold_windows<width / 4>(run, start, add, finish);
  }
  for (std::int64_t pixel = 0; pixel < run.y.rows; ++pixel) {
    for (std::int64_t done = 0; done < channels; done += width) {
      // The last group overlaps the one before it, so that it too is whole vectors.
      const std::int64_t first = std::min(done, channels - width);
      std::array<Total, width> totals;
      totals.fill(start);
      for (const T* tap : run.taps) {
        const T* x = tap + pixel * run.step + first;
#pragma omp simd
        for (std::int64_t c = 0; c < width; ++c) totals[c] = add(totals[c], x[c]);
      }
      T* y = run.y.row(pixel) + first;
#pragma omp simd
      for (std::int64_t c = 0; c < width; ++c) y[c] = finish(totals[c]);
    }
  }
}

template <class T>
BRAID_VECTORISED void max_pool(const Run<T>& run, T lowest) {
  const auto larger = [](T best, T x) { return scalar::apply_maximum(x, best); };
  fold_windows(run, lowest, larger, [](T best) { return best; });
}

template <class T, class Total>
BRAID_VECTORISED void avg_pool(const Run<T>& run, Total divisor) {
  const auto add = [](Total total, T x) { return total + x; };
  fold_windows(run, Total{0}, add, [=](Total total) { return static_cast<T>(total / divisor); });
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
                          finds_position_ ? DType::Int64 : dtype_of<T>)),
        taps_(reserve(std::min(windows_.taps(), windows_.pixels_per_input()), DType::UInt64)) {}

  void run(const Arguments& arguments) const override {
    std::byte* const output = arguments.operands[1];
    std::byte* const scratch = arguments.scratch;
    const Matrix<T> x = x_.fetch<T>(arguments.operands[0], scratch);
    if (finds_position_) {
      arg_max_pool(windows_, x, y_.place<std::int64_t>(output, scratch));
    } else {
      fold(x, y_.place<T>(output, scratch), as<const T*>(scratch + taps_));
    }
    y_.flush(output, scratch);
  }

 private:
  void fold(Matrix<T> x, Matrix<T> y, const T** taps) const {
    windows_.for_each_run(0, y.rows, [&](const Windows::Position& position, std::int64_t pixels) {
      std::size_t count = 0;
      windows_.for_each_tap(position, [&](std::int64_t /*tap*/, std::int64_t pixel) {
        taps[count++] = x.row(pixel);
      });
      y.rows = pixels;
      const Run<T> run = {{taps, count}, windows_.window_step() * x.layout.leading, y};
      averages_ ? average(run, position) : max_pool(run, lowest_);
      y.data = y.row(pixels);
    });
  }

  void average(const Run<T>& run, const Windows::Position& position) const {
    if constexpr (std::is_floating_point_v<T>) {
      const std::int64_t divisor =
          counts_padding_ ? windows_.taps_padded(position) : std::ssize(run.taps);
      // A window may be a whole image, and then its sum is carried in double precision.
      constexpr std::size_t most_short_sum = 16;
      run.taps.size() <= most_short_sum ? avg_pool(run, static_cast<T>(divisor))
                                        : avg_pool(run, static_cast<double>(divisor));
    }
  }

  Windows windows_;
  bool finds_position_, averages_, counts_padding_;
  T lowest_;
  Staged x_, y_;
  std::size_t taps_;  ///< In scratch.
};

}  // namespace

KernelPointer make_pool(const Instruction& instruction) {
  return make_typed<Pool>(arithmetic_type(instruction), instruction);
}

}  // namespace braid::cpu
