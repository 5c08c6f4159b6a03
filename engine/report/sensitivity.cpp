#include <braid/cpu/device.h>
#include <braid/engine/sensitivity.h>
#include <braid/ir/array_view.h>
#include <braid/ir/operator.h>
#include <braid/ir/precision.h>
#include <braid/ir/region.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

namespace braid {
namespace {

constexpr int float16_bits = 11;  // And TF32's.
constexpr int bfloat16_bits = 8;
// Five fewer than it has, for long sums and for functions that libraries only approximate.
constexpr int float32_bits = 19;

int bits_of(DType dtype) {
  if (dtype == DType::Float16) return float16_bits;
  if (dtype == DType::BFloat16) return bfloat16_bits;
  return dtype == DType::Float32 ? float32_bits : 0;
}

int bits_of(Precision precision) {
  if (precision == Precision::Float32) return 0;
  return precision == Precision::BFloat16 ? bfloat16_bits : float16_bits;
}

bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

/// How many of its first inputs a lower precision rounds.
std::size_t factor_count(const Instruction& instruction) {
  return has_full_precision(instruction) ? 0 : factors_of(instruction).size();
}

/// The tensors that half precision may store: the results of products, and all between two.
std::vector<bool> between_products(const Program& program) {
  std::vector<bool> follows(program.tensors.size());
  for (const Instruction& instruction : program.instructions) {
    if (factor_count(instruction) == 0 &&
        std::ranges::none_of(instruction.inputs, [&](const View& x) { return follows[x.tensor]; }))
      continue;
    for (const View& output : instruction.outputs) follows[output.tensor] = true;
  }
  std::vector<bool> between(follows.size());
  for (std::size_t id = program.instructions.size(); id-- > 0;) {
    const Instruction& instruction = program.instructions[id];
    const TensorId result = instruction.outputs.front().tensor;
    if (factor_count(instruction) > 0) between[result] = true;
    if (!between[result]) continue;
    for (const View& input : instruction.inputs) between[input.tensor] = follows[input.tensor];
  }
  return between;
}

std::uint32_t scramble(std::uint32_t x) {
  x = (x ^ (x >> 15)) * 0x9e3779b1U;
  x = (x ^ (x >> 13)) * 0x9e3779b1U;
  return x ^ (x >> 16);
}

/// Cuts the floats into cells as wide as one unit in the last place, from a random start, and moves
/// each to a random point of its cell. Like real rounding, this keeps order and ties, changes
/// nothing the second time, and spares what needs no more than `exact_bits`.
class RandomRounding {
 public:
  RandomRounding(int bits, int fewer_bits, int exact_bits, std::uint32_t seed)
      : lost_(low_bits(bits - fewer_bits)),
        inexact_(low_bits(exact_bits)),
        key_(scramble(seed + 1)),
        least_normal_(bits == float16_bits ? 0x1p-14F : std::numeric_limits<float>::min()) {}

  float operator()(float x) const {
    constexpr auto largest = std::bit_cast<std::uint32_t>(std::numeric_limits<float>::max());
    const float size = std::fabs(x);
    // Subnormal numbers have the spacing of the smallest normal ones.
    const float lift = size < least_normal_ ? least_normal_ : 0;
    const auto pattern = std::bit_cast<std::uint32_t>(size + lift);
    if (pattern > largest || (pattern & inexact_) == 0) return x;
    const std::uint32_t start = key_ & lost_;
    const std::uint32_t cell = (pattern + start) & ~lost_;
    const std::uint32_t point = std::min(cell + (scramble(cell ^ key_) & lost_) - start, largest);
    return std::copysign(std::bit_cast<float>(point) - lift, x);
  }

 private:
  static std::uint32_t low_bits(int kept) {
    return (1U << (std::numeric_limits<float>::digits - kept)) - 1;
  }

  std::uint32_t lost_;
  std::uint32_t inexact_;
  std::uint32_t key_;
  float least_normal_;
};

}  // namespace

/// One pass through the instructions. With no seed, it rounds nothing.
class Sensitivity::Run {
 public:
  Run(const Sensitivity& owner, std::optional<std::uint32_t> seed, int fewer_bits)
      : owner_(owner), seed_(seed), fewer_bits_(fewer_bits) {
    for (const Tensor& tensor : owner.program_.tensors) {
      const Array& value = tensor.value;
      values_.push_back(tensor.is_mutable ? value.converted(value.dtype()) : value);
    }
  }

  std::vector<Array> outputs() && {
    const Program& program = owner_.program_;
    std::vector<const Instruction*> last_user(values_.size());
    for (const Instruction& instruction : program.instructions) {
      for (const View& view : operands_of(instruction)) last_user[view.tensor] = &instruction;
    }
    for (const Instruction& instruction : program.instructions) {
      execute(instruction);
      for (const View& view : operands_of(instruction)) {
        const bool is_output = program.tensors[view.tensor].role == Role::Output;
        if (!is_output && last_user[view.tensor] == &instruction) values_[view.tensor] = {};
      }
    }
    std::vector<Array> outputs;
    outputs.reserve(program.outputs.size());
    for (const TensorId id : program.outputs) outputs.push_back(storage(id));
    return outputs;
  }

 private:
  const Array& storage(TensorId id) {
    const TensorType& type = owner_.program_.tensors[id].type;
    if (values_[id].type() != type) values_[id] = Array(type);
    return values_[id];
  }

  void execute(const Instruction& instruction) {
    const std::size_t factors = factor_count(instruction);
    std::vector<Array> held;
    std::vector<std::byte*> operands;
    for (View view : instruction.inputs) {
      held.push_back(read(view, held.size() < factors));
      operands.push_back(address_of(held.back(), view));
    }
    for (const View& view : instruction.outputs)
      operands.push_back(address_of(storage(view.tensor), view));
    cpu::evaluator().evaluate(instruction, operands);
    for (const View& view : instruction.outputs) round_in_place(view);
  }

  /// The tensor, or a rounded copy of the part that `view` spans, to which `view` is then moved.
  Array read(View& view, bool is_factor) {
    const Array& tensor = storage(view.tensor);
    const int given_bits = owner_.bits_[view.tensor].read;
    const int bits = given_bits > 0 || !is_factor ? given_bits : owner_.factor_bits_;
    if (!seed_ || bits == 0 || view.dtype != DType::Float32 || view.size() == 0) return tensor;
    // Every value fits its own type, so only a much shorter one, such as 0.5, was surely exact.
    const RandomRounding round(bits, fewer_bits_, given_bits > 0 ? bits / 2 : bits, *seed_);
    const std::int64_t first = footprint(view).offset;
    Array copy({DType::Float32, {last_offset(view) + 1 - first}});
    std::ranges::transform(tensor.elements<float>().subspan(first, copy.size()),
                           copy.elements<float>().begin(), round);
    view.offset -= first;
    return copy;
  }

  void round_in_place(const View& view) {
    const int bits = owner_.bits_[view.tensor].written;
    if (!seed_ || bits == 0 || view.size() == 0) return;
    const RandomRounding round(bits, fewer_bits_, bits, *seed_);
    const std::span elements = values_[view.tensor].elements<float>();
    for_each_run(footprint(view), [&](std::int64_t offset, std::int64_t length) {
      for (float& element : elements.subspan(offset, length)) element = round(element);
    });
  }

  const Sensitivity& owner_;
  std::optional<std::uint32_t> seed_;
  int fewer_bits_;
  std::vector<Array> values_;
};

Sensitivity::Sensitivity(Program program, const NamedArrays& inputs, Precision precision)
    : program_(std::move(program)), factor_bits_(bits_of(precision)) {
  validate(program_);
  if (std::ranges::any_of(program_.instructions, is_opaque))
    fail<UnsupportedError>("the rounding inside a task, a branch or a loop is not known");
  for (const TensorId id : program_.inputs) {
    Tensor& input = program_.tensors[id];
    const auto given = inputs.find(input.name);
    BRAID_REQUIRE(given != inputs.end() && given->second.type() == input.type,
                  "input '{}' must be {}", input.name, to_string(input.type));
    input.value = given->second;
  }

  const bool narrows = precision == Precision::Float16 || precision == Precision::BFloat16;
  const std::vector<bool> may_be_narrow = between_products(program_);
  for (Tensor& tensor : program_.tensors) {
    DType& dtype = tensor.type.dtype;
    const bool is_narrowed = narrows && dtype == DType::Float32 && may_be_narrow[bits_.size()];
    bits_.push_back({.written = is_narrowed ? factor_bits_ : bits_of(dtype)});
    if (!is_half(dtype)) continue;
    if (tensor.value.size() > 0) {
      bits_.back().read = bits_of(dtype);
      tensor.value = tensor.value.converted(DType::Float32);
    }
    dtype = DType::Float32;
  }
  for (Instruction& instruction : program_.instructions) {
    for (auto* views : {&instruction.inputs, &instruction.outputs}) {
      for (View& view : *views) view.dtype = program_.tensors[view.tensor].type.dtype;
    }
  }
  exact_ = Run(*this, std::nullopt, 0).outputs();
}

std::vector<std::vector<double>> Sensitivity::deviations(std::uint32_t seed, int fewer_bits) const {
  BRAID_REQUIRE(fewer_bits >= 0 && fewer_bits < bfloat16_bits, "cannot round to {} bits fewer",
                fewer_bits);
  std::vector<Array> rounded = exact_;
  try {
    rounded = Run(*this, seed, fewer_bits).outputs();
  } catch (const InputError&) {
    // Rounding has pushed an index out of range, and such a run excuses no error.
  }
  std::vector<std::vector<double>> all;
  for (const Array& exact : exact_) {
    const std::vector<double> moved = rounded[all.size()].to_doubles();
    std::vector<double>& distances = all.emplace_back(exact.to_doubles());
    std::ranges::transform(distances, moved, distances.begin(), [](double a, double b) {
      return std::isfinite(a - b) ? std::fabs(a - b) : 0;
    });
  }
  return all;
}

}  // namespace braid
