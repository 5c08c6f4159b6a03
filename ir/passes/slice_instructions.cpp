#include <braid/ir/operator.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/passes/cuts.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/replace_each.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

namespace braid::passes {
namespace {

// Round figures for one core. They only decide whether and where to cut.
constexpr double product_operations_per_us = 1e5;
constexpr double other_operations_per_us = 1e4;
constexpr double bytes_per_us = 4e4;

/// A shorter slice would not repay the wait for it, and the move of its data to another core.
constexpr double shortest_slice_us = 8;

/// How much dearer the bytes of a cut are for each axis that lies outside it: the slices are more
/// scattered, and less like those of the instructions around them.
constexpr double scatter_penalty = 0.25;

/// How much dearer an input is to read, if a cut is not the one with which it was written: much of
/// each slice's part is then in the caches of other cores.
constexpr double foreign_penalty = 2;

/// For each tensor, the axes along which it was cut as it was written.
using Seams = std::map<TensorId, std::vector<std::int64_t>>;

/// The elements that an axis spans. That names it in any view of the tensor, however reshaped.
std::int64_t span_of(const View& view, std::int64_t axis) {
  return view.shape[axis] * view.strides[axis];
}

double arithmetic_us(const Instruction& instruction) {
  const Operator& definition = definition_of(instruction.opcode);
  if (definition.operations == nullptr) return 0;
  const bool multiplies = traits_of(instruction).factors > 0 || is_integer_product(instruction);
  return definition.operations(instruction) /
         (multiplies ? product_operations_per_us : other_operations_per_us);
}

double memory_us(const View& view) {
  auto bytes = static_cast<double>(size_of(view.dtype));
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] != 0) bytes *= static_cast<double>(view.shape[axis]);
  }
  return bytes / bytes_per_us;
}

/// What remains of the time to move the operands, if `cut` leaves `share` of them.
double memory_us(const Instruction& instruction, const Cut* cut = nullptr, double share = 1) {
  double us = 0;
  for (const View& output : instruction.outputs) us += share * memory_us(output);
  for (std::size_t i = 0; i < instruction.inputs.size(); ++i) {
    const View& input = instruction.inputs[i];
    const auto axis = cut != nullptr ? cut->input_axes[i] : std::nullopt;
    us += (axis && input.strides[*axis] != 0 ? share : 1) * memory_us(input);
  }
  return us;
}

double foreign_us(const Instruction& instruction, const Cut& cut, double share,
                  const Seams& seams) {
  double us = 0;
  for (std::size_t i = 0; i < instruction.inputs.size(); ++i) {
    const View& input = instruction.inputs[i];
    const auto axis = cut.input_axes[i];
    const std::int64_t span = axis ? span_of(input, *axis) : 0;
    const auto own = seams.find(input.tensor);
    if (own != seams.end() && std::ranges::count(own->second, span) == 0)
      us += (span != 0 ? share : 1) * memory_us(input);
  }
  return foreign_penalty * us;
}

std::int64_t smallest_factor(std::int64_t number) {
  std::int64_t factor = 2;
  while (number % factor != 0) ++factor;
  return factor;
}

/// Slices of one axis that are as even as its grain allows.
class Division {
 public:
  Division(const Instruction& instruction, const Cut& cut, std::int64_t wanted)
      : length_(instruction.outputs[0].shape[cut.axis]),
        grain_(cut.grain),
        grains_((length_ + grain_ / 2) / grain_),
        parts_(std::min(wanted, grains_)) {}

  [[nodiscard]] std::int64_t parts() const { return parts_; }

  [[nodiscard]] std::int64_t start(std::int64_t part) const {
    return part == parts_ ? length_ : (part * grains_ + parts_ / 2) / parts_ * grain_;
  }

  [[nodiscard]] std::int64_t length(std::int64_t part) const {
    return start(part + 1) - start(part);
  }

  [[nodiscard]] double largest_share() const {
    std::int64_t largest = 0;
    for (std::int64_t part = 0; part < parts_; ++part) largest = std::max(largest, length(part));
    return static_cast<double>(largest) / static_cast<double>(length_);
  }

 private:
  std::int64_t length_, grain_, grains_, parts_;
};

/// The cut whose largest slice is the quickest. Null if none gives two slices.
const Cut* choose_cut(const Instruction& instruction, const std::vector<Cut>& cuts,
                      std::int64_t parts, const Seams& seams) {
  const double whole_us = arithmetic_us(instruction);
  const Cut* best = nullptr;
  double best_us = HUGE_VAL;
  double penalty = 1;
  for (const Cut& cut : cuts) {
    const Division division(instruction, cut, parts);
    if (division.parts() < 2) continue;
    const double share = division.largest_share();
    const double us = share * whole_us + penalty * memory_us(instruction, &cut, share) +
                      foreign_us(instruction, cut, share, seams);
    if (us < best_us) std::tie(best, best_us) = std::pair(&cut, us);
    penalty += scatter_penalty;
  }
  return best;
}

/// Cuts by one prime factor of `parts` at a time, so that many slices can be tiles and not strips.
void divide(Instruction instruction, std::int64_t parts, Seams& seams,
            std::vector<Instruction>& list) {
  if (parts < 2) return list.push_back(std::move(instruction));
  const std::vector<Cut> cuts = cuts_of(instruction);
  const std::int64_t factor = smallest_factor(parts);
  const Cut* cut = choose_cut(instruction, cuts, factor, seams);
  if (cut == nullptr) return list.push_back(std::move(instruction));
  for (const View& output : instruction.outputs) {
    std::vector<std::int64_t>& own = seams[output.tensor];
    if (const std::int64_t span = span_of(output, cut->axis); std::ranges::count(own, span) == 0)
      own.push_back(span);
  }
  const Division division(instruction, *cut, factor);
  for (std::int64_t part = 0; part < division.parts(); ++part) {
    divide(slice_of(instruction, *cut, division.start(part), division.length(part)),
           parts / division.parts(), seams, list);
  }
}

}  // namespace

Program slice_instructions(Program program, int cores) {
  if (cores < 2) return program;
  Seams seams;
  replace_each(program, [&](Instruction instruction, std::vector<Instruction>& list) {
    const double us =
        is_opaque(instruction) ? 0 : arithmetic_us(instruction) + memory_us(instruction);
    const auto parts = static_cast<std::int64_t>(std::min<double>(cores, us / shortest_slice_us));
    divide(std::move(instruction), parts, seams, list);
  });
  return program;
}

}  // namespace braid::passes
