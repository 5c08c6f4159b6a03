// Pools work on a row of channels for each pixel, so that their inner loops are dense.

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/staged.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/cpu/kernels/windows.h>
#include <braid/cpu/simd/vectors.h>
#include <braid/ir/operator.h>

#include <algorithm>
#include <array>
#include <limits>
#include <span>

namespace braid::cpu {
namespace {

/// A window may be a whole image. Sums of more than this are carried in double precision.
constexpr std::int64_t most_short_sum = 16;

/// What `RowLoops::pool` does, for any type and any length of sum.
template <class T>
void pool(const PoolRun<T>& run) {
  constexpr std::int64_t width = 64;
  std::array<Total<T>, width> totals;
  for (std::int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    for (std::int64_t first = 0; first < run.channels; first += width) {
      const std::int64_t count = std::min(width, run.channels - first);
      totals.fill(run.averages ? 0 : run.lowest);
      for (const T* tap : std::span(run.taps, run.tap_count)) {
        const T* x = tap + pixel * run.step + first;
        for (std::int64_t c = 0; c < count; ++c)
          totals[c] =
              run.averages ? totals[c] + x[c] : scalar::apply_maximum<Total<T>>(x[c], totals[c]);
      }
      T* y = run.y + pixel * run.y_stride + first;
      for (std::int64_t c = 0; c < count; ++c)
        y[c] = static_cast<T>(run.averages ? totals[c] / run.divisor : totals[c]);
    }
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

template <class Byte>
BRAID_VECTORISED void raise_to(const Byte* x, std::int64_t count, Byte* y) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) y[i] = x[i] > y[i] ? x[i] : y[i];
}

/// For a quantised image, which stays in its own type.
template <class Byte>
class ByteMaxPool final : public Kernel {
 public:
  explicit ByteMaxPool(const Instruction& instruction)
      : windows_(instruction),
        x_(Staged::pixels(*this, instruction.inputs[0], instruction.inputs[0].dtype)),
        y_(Staged::pixels(*this, instruction.outputs[0], instruction.inputs[0].dtype)) {}

  void run(const Arguments& arguments) const override {
    const Matrix<Byte> x = x_.fetch<Byte>(arguments.operands[0], arguments.scratch);
    const Matrix<Byte> y = y_.place<Byte>(arguments.operands[1], arguments.scratch);
    Windows::Position position{};
    for (std::int64_t i = 0; i < y.rows; ++i, windows_.advance(position)) {
      std::fill_n(y.row(i), y.columns, std::numeric_limits<Byte>::min());
      windows_.for_each_tap(position, [&](std::int64_t /*tap*/, std::int64_t pixel) {
        raise_to(x.row(pixel), y.columns, y.row(i));
      });
    }
    y_.flush(arguments.operands[1], arguments.scratch);
  }

 private:
  Windows windows_;
  Staged x_, y_;
};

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
      std::int64_t count = 0;
      windows_.for_each_tap(position, [&](std::int64_t /*tap*/, std::int64_t pixel) {
        taps[count++] = x.row(pixel);
      });
      fold({.taps = taps,
            .tap_count = count,
            .step = windows_.window_step() * x.layout.leading,
            .y = y.data,
            .pixels = pixels,
            .channels = y.columns,
            .y_stride = y.layout.leading,
            .averages = averages_,
            .lowest = lowest_,
            .divisor = static_cast<T>(counts_padding_ ? windows_.taps_padded(position) : count)});
      y.data = y.row(pixels);
    });
  }

  void fold(const PoolRun<T>& run) const {
    if constexpr (std::is_same_v<T, float>) {
      if (!run.averages || run.tap_count <= most_short_sum) return loops_.pool(run);
    }
    pool(run);
  }

  const RowLoops& loops_ = find_row_loops();
  Windows windows_;
  bool finds_position_, averages_, counts_padding_;
  T lowest_;
  Staged x_, y_;
  std::size_t taps_;  ///< In scratch.
};

}  // namespace

KernelPointer make_pool(const Instruction& instruction) {
  if (instruction.opcode == op::max_pool) {
    const DType dtype = instruction.inputs[0].dtype;
    if (dtype == DType::Int8) return std::make_unique<ByteMaxPool<std::int8_t>>(instruction);
    if (dtype == DType::UInt8) return std::make_unique<ByteMaxPool<std::uint8_t>>(instruction);
  }
  return make_typed<Pool>(arithmetic_type(instruction), instruction);
}

}  // namespace braid::cpu
