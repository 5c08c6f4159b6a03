// A band of short rows is transposed, so that each lane of a vector works on a row of its own.

#include <braid/cpu/kernels/short_rows.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/cpu/simd/vectors.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

namespace braid::cpu {
namespace {

constexpr std::int64_t longest_row = 32;
constexpr std::int64_t most_rows = 64;

/// Element `j` of row `i` is at `j * rows + i`.
struct Band {
  std::array<float, longest_row * most_rows> values;
  std::int64_t rows, length;

  float* line(std::int64_t j) { return values.data() + j * rows; }
};

using PerRow = std::array<float, most_rows>;

/// Calls `visit(element, number of its row)`.
template <class Visit>
void for_each_element(Band& band, Visit visit) {
  for (std::int64_t j = 0; j < band.length; ++j) {
    float* const line = band.line(j);
#pragma omp simd
    for (std::int64_t i = 0; i < band.rows; ++i) visit(line[i], i);
  }
}

/// In place, and with the special values of RowLoops::softmax.
BRAID_VECTORISED void softmax(Band& band, bool logarithm, bool masked_to_zero) {
  PerRow largest;
  largest.fill(masked_to_zero ? -FLT_MAX : -HUGE_VALF);
  for_each_element(band, [&](float x, auto i) { largest[i] = x > largest[i] ? x : largest[i]; });
  for_each_element(band, [&](float& x, auto i) { x -= largest[i]; });

  Band spare;
  spare.rows = band.rows;
  spare.length = band.length;
  Band& powers = logarithm ? spare : band;
  const float* const x = band.line(0);
  find_row_loops().exp(x, x, x, powers.line(0), band.rows * band.length);
  PerRow totals{};
  for_each_element(powers, [&](float power, auto i) { totals[i] += power; });
  if (logarithm) {
    for (std::int64_t i = 0; i < band.rows; ++i) totals[i] = std::log(totals[i]);
    return for_each_element(band, [&](float& y, auto i) { y -= totals[i]; });
  }
  for (std::int64_t i = 0; i < band.rows; ++i) totals[i] = totals[i] == 0 ? 0 : 1 / totals[i];
  for_each_element(band, [&](float& y, auto i) { y *= totals[i]; });
}

/// Leaves in the first line the position of each row's largest multiple of `sign`, or first NaN.
BRAID_VECTORISED void find_extremes(Band& band, float sign) {
  PerRow best;
  best.fill(-HUGE_VALF);
  PerRow positions{};
  for (std::int64_t j = 0; j < band.length; ++j) {
    const float* const line = band.line(j);
#pragma omp simd
    for (std::int64_t i = 0; i < band.rows; ++i) {
      const float x = sign * line[i];
      const bool wins = exceeds(x, best[i]);
      best[i] = wins ? x : best[i];
      positions[i] = wins ? static_cast<float>(j) : positions[i];
    }
  }
  std::copy_n(positions.begin(), band.rows, band.line(0));
}

class ShortRows final : public Kernel {
 public:
  ShortRows(const Instruction& instruction, const Rows& rows)
      : opcode_(instruction.opcode),
        masked_to_zero_(attribute(instruction, attr::masked_to_zero)),
        x_(rows.across[0], rows.along[0]),
        y_(rows.across[1], rows.along[1]),
        load_(find_mover(instruction.inputs[0].dtype, DType::Float32)),
        store_(find_mover(DType::Float32, instruction.outputs[0].dtype)) {}

  void run(const Arguments& arguments) const override {
    Band band;
    band.length = x_.length;
    for (std::int64_t group = 0, groups = x_.groups.size(); group < groups; ++group) {
      for (std::int64_t first = 0; first < x_.rows; first += most_rows) {
        check_interrupt();
        band.rows = std::min(most_rows, x_.rows - first);
        load_(arguments.operands[0] + x_.start_of(group, first), band.line(0),
              {{band.rows, x_.row_stride, 1}, {x_.length, x_.step, band.rows}});
        compute(band);
        store_(band.line(0), arguments.operands[1] + y_.start_of(group, first),
               {{band.rows, 1, y_.row_stride}, {y_.length, band.rows, y_.step}});
      }
    }
  }

 private:
  /// Groups of evenly spaced rows.
  struct Layout {
    Layout(const View& across, const View& along)
        : groups(in_bytes(
              select_axes(across, all_axes(std::max<std::int64_t>(across.rank() - 1, 0))))),
          rows(across.rank() > 0 ? across.shape.back() : 1),
          row_stride(across.rank() > 0 ? across.strides.back() : 0),
          length(along.size()),
          step(along.rank() > 0 ? along.strides.back() : 0) {}

    /// In bytes.
    [[nodiscard]] std::int64_t start_of(std::int64_t group, std::int64_t row) const {
      return offset_of(groups, group) + row * row_stride * width_of(groups.dtype);
    }

    View groups;
    std::int64_t rows, row_stride, length, step;
  };

  void compute(Band& band) const {
    if (opcode_ == op::arg_max || opcode_ == op::arg_min)
      return find_extremes(band, opcode_ == op::arg_max ? 1 : -1);
    softmax(band, opcode_ == op::log_softmax, masked_to_zero_);
  }

  Opcode opcode_;
  bool masked_to_zero_;
  Layout x_, y_;
  Mover load_, store_;
};

}  // namespace

KernelPointer make_short_rows(const Instruction& instruction) {
  constexpr std::array taken = {op::softmax, op::log_softmax, op::arg_max, op::arg_min};
  if (std::ranges::count(taken, instruction.opcode) == 0 ||
      arithmetic_type(instruction) != DType::Float32)
    return nullptr;
  const Rows rows = rows_of(instruction);
  const bool fits =
      rows.length() <= longest_row && std::max(rows.along[0].rank(), rows.along[1].rank()) <= 1;
  return fits ? std::make_unique<ShortRows>(instruction, rows) : nullptr;
}

}  // namespace braid::cpu
