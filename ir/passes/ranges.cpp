#include <braid/ir/element.h>
#include <braid/ir/expression.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/parallel_for.h>
#include <braid/ir/passes/ranges.h>
#include <braid/ir/weights.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <mutex>
#include <span>

namespace braid::passes {
namespace {

using Ranges = std::vector<Range>;

constexpr std::int64_t harmless_scale = 1024;

Range range_of_constant(double largest) {
  if (largest > largest_float16) return Range::Wide;
  const bool is_extreme =
      largest > harmless_scale || (largest > 0 && largest < 1.0 / harmless_scale);
  return is_extreme ? Range::Scale : Range::Ordinary;
}

Range widest(std::span<const Range> ranges) {
  Range range = Range::Ordinary;
  for (const Range other : ranges) {
    if (other != Range::Scale) range = std::max(range, other);
  }
  return range;
}

Range range_of_result(Opcode opcode, const Ranges& inputs) {
  const Growth growth = definition_of(opcode).growth;
  const Range range = widest(inputs);
  const auto count = [&](Range wanted) { return std::ranges::count(inputs, wanted); };

  if (growth == Growth::Bounded) return Range::Ordinary;
  if (growth == Growth::Fast) return Range::Wide;
  if (growth == Growth::Normalized) return widest(std::span(inputs).subspan(1));
  if (growth == Growth::Summed && range == Range::Wide) return Range::Total;
  if (opcode == op::reciprocal) return range == Range::Total ? Range::InverseTotal : Range::Wide;
  if (opcode == op::div && inputs[1] == Range::Total) return Range::Ordinary;
  if (opcode == op::mul && count(Range::InverseTotal) == 1) return Range::Ordinary;
  if ((opcode == op::mul || opcode == op::div) && range == Range::Ordinary &&
      count(Range::Scale) > 0) {
    return Range::Wide;
  }
  return range;
}

Range range_of_expression(const Expression& expression, Ranges values) {
  for (const float literal : expression.literals) {
    values.push_back(range_of_constant(std::isfinite(literal) ? std::fabs(literal) : 0));
  }
  for (const Expression::Step& step : expression.steps) {
    Ranges inputs;
    for (const std::size_t argument : step.arguments) inputs.push_back(values[argument]);
    const Opcode opcode = step.opcode;
    const bool is_square = opcode == op::mul && step.arguments[0] == step.arguments[1];
    values.push_back(step.dtype == DType::Bool ? Range::Ordinary
                     : is_square               ? Range::Wide
                                               : range_of_result(opcode, inputs));
  }
  return values.back();
}

Range range_of_product(const Instruction& product, const Ranges& inputs) {
  const std::size_t factors = factors_of(product).size();
  if (widest(std::span(inputs).first(factors)) > Range::Unknown) return Range::Wide;
  if (definition_of(product.opcode).growth == Growth::Bounded) return Range::Ordinary;
  // The sums and addends may be stored in the type of the result, so no activation narrows it.
  const Range sums = widest(std::span(inputs).subspan(factors));
  return std::max(sums, range_of_expression(product.epilogue, {sums}));
}

/// Whether these floats are bytes, perhaps less a zero point.
bool are_codes(const Rewrite& rewrite, const View& floats) {
  const std::optional<InstructionId> id = rewrite.producer(floats.tensor);
  if (!id) return false;
  const Instruction& step = rewrite[*id];
  if (step.opcode == op::copy) return is_eight_bit(step.inputs[0].dtype);
  const auto zero = step.opcode == op::sub ? rewrite.scalar_value(step.inputs[1]) : std::nullopt;
  const auto before = zero ? rewrite.producer(step.inputs[0].tensor) : std::nullopt;
  return before && std::abs(*zero) < 256 && rewrite[*before].opcode == op::copy &&
         are_codes(rewrite, step.inputs[0]);
}

/// Nothing is known of bytes, but what is dequantised from them lies within 256 steps of zero.
bool dequantizes_to_ordinary(const Rewrite& rewrite, const Instruction& instruction) {
  const auto step =
      instruction.opcode == op::mul ? rewrite.scalar_value(instruction.inputs[1]) : std::nullopt;
  return step && *step > 0 && fits_float16(*step) && 256 * *step <= harmless_scale &&
         are_codes(rewrite, instruction.inputs[0]);
}

Range range_of_instruction(const Rewrite& rewrite, const Instruction& instruction,
                           const Ranges& tensors) {
  const Family family = family_of(instruction);
  if (is_opaque(instruction)) return Range::Unknown;
  if (dequantizes_to_ordinary(rewrite, instruction)) return Range::Ordinary;
  Ranges inputs;
  for (const View& input : instruction.inputs) {
    const bool is_index = family != Family::Elementwise && !is_floating(input.dtype);
    inputs.push_back(is_index ? Range::Ordinary : tensors[rewrite.home(input.tensor)]);
  }
  if (!factors_of(instruction).empty()) return range_of_product(instruction, inputs);
  if (instruction.opcode == op::reduce_sum && rows_of(instruction).length() > harmless_scale) {
    return Range::Total;
  }
  if (instruction.opcode == op::mul && instruction.inputs[0] == instruction.inputs[1]) {
    return Range::Wide;
  }
  return family == Family::Elementwise ? range_of_expression(expression_of(instruction), inputs)
                                       : range_of_result(instruction.opcode, inputs);
}

template <class T>
Magnitude measure_part(std::span<const T> elements) {
  Magnitude magnitude;
  for (const T element : elements) {
    const double size = std::fabs(convert<double>(element));
    if (!std::isfinite(size)) {
      magnitude.is_finite = false;
    } else if (size > magnitude.largest) {
      magnitude.largest = size;
    }
  }
  return magnitude;
}

/// Without their signs, floats are in the order of their bits, which vectors can compare.
Magnitude measure_part(std::span<const float> elements) {
  constexpr std::int32_t infinity = 0x7f800000;
  std::int32_t largest = 0;
  for (const float element : elements)
    largest = std::max(largest, std::bit_cast<std::int32_t>(element) & INT32_MAX);
  if (largest >= infinity) return measure_part<float>(elements);
  return {.largest = std::bit_cast<float>(largest)};
}

Magnitude measure(const Array& values) {
  check_interrupt();
  Magnitude all;
  std::mutex mutex;
  with_element_type(values.dtype(), [&]<class T>(T) {
    const std::span<const T> elements = values.elements<T>();
    for_each_chunk(elements.size(), [&](std::size_t first, std::size_t count) {
      const Magnitude part = measure_part(elements.subspan(first, count));
      const std::scoped_lock lock(mutex);
      all = {std::max(all.largest, part.largest), all.is_finite && part.is_finite};
    });
  });
  return all;
}

Range first_range(const Tensor& tensor, bool is_factor) {
  const DType dtype = tensor.type.dtype;
  if (dtype == DType::Bool) return Range::Ordinary;
  if (!is_floating(dtype)) return size_of(dtype) == 1 ? Range::Unknown : Range::Wide;
  if (tensor.role == Role::Constant) {
    const double largest = magnitude_of(tensor.value).largest;
    return is_factor && !fits_float16(largest) ? Range::Wide : range_of_constant(largest);
  }
  const bool is_supplied = tensor.role == Role::Input || tensor.role == Role::State;
  return is_supplied && !is_factor ? Range::Unknown : Range::Ordinary;
}

}  // namespace

std::vector<Range> find_ranges(const Rewrite& rewrite, std::size_t tensors) {
  const std::vector<InstructionId> ids = rewrite.ids();
  std::vector<bool> is_factor(tensors, false);
  for (const InstructionId id : ids) {
    for (const View& factor : factors_of(rewrite[id]))
      is_factor[rewrite.home(factor.tensor)] = true;
  }
  Ranges ranges(tensors);
  for (TensorId id = 0; id < tensors; ++id) {
    ranges[id] = first_range(rewrite.tensor(id), is_factor[id]);
  }
  for (const InstructionId id : ids) {
    const Range range = range_of_instruction(rewrite, rewrite[id], ranges);
    for (const View& output : rewrite[id].outputs) {
      const TensorId home = rewrite.home(output.tensor);
      if (is_floating(output.dtype) && !(range == Range::Unknown && is_factor[home]))
        ranges[home] = std::max(ranges[home], range);
    }
  }
  return ranges;
}

Magnitude magnitude_of(const Array& values) {
  if (!weight_id(values)) return measure(values);
  static const TensorType pair{DType::Float64, {2}};
  const Array known = derive("magnitude", {values}, pair, [](std::span<const Array> sources) {
    const Magnitude found = measure(sources[0]);
    return Array::from_doubles(pair, {found.largest, found.is_finite ? 1.0 : 0.0});
  });
  return {known.elements<double>()[0], known.elements<double>()[1] != 0};
}

bool fits_float16(double largest) {
  constexpr double smallest_normal = 0x1p-14;
  return largest == 0 || (largest >= smallest_normal && largest <= largest_float16);
}

}  // namespace braid::passes
