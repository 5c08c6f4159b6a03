#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/control.h>
#include <braid/ir/operators/definitions.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/precision.h>
#include <braid/ir/region.h>
#include <braid/ir/require.h>
#include <braid/ir/text/expressions.h>
#include <braid/ir/view.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace braid {
namespace {

struct Entry {
  std::string_view name;
  const Operator* definition;
};

#define BRAID_ENTRY(opcode, ...) Entry{#opcode, &definitions::opcode},
constexpr std::array entries = {BRAID_OPCODES(BRAID_ENTRY)};
#undef BRAID_ENTRY

}  // namespace

std::string_view to_string(Opcode opcode) {
  return entries.at(static_cast<std::size_t>(opcode)).name;
}

const Operator& definition_of(Opcode opcode) {
  return *entries.at(static_cast<std::size_t>(opcode)).definition;
}

std::optional<Opcode> parse_opcode(std::string_view name) {
  const auto* found = std::ranges::find(entries, name, &Entry::name);
  if (found == entries.end()) return std::nullopt;
  return static_cast<Opcode>(found - entries.begin());
}

Opcode opcode_named(std::string_view name) {
  const std::optional<Opcode> opcode = parse_opcode(name);
  BRAID_REQUIRE(opcode, "there is no opcode '{}'", name);
  return *opcode;
}

FamilyTraits traits_of(const Instruction& instruction) {
  using enum Family;
  using enum ResultOrder;
  // clang-format off
  switch (family_of(instruction)) {
    //                        order   factors, index, place, wrap,  batch, relu,  window, axes
    case Elementwise: return {LikeInput,    0, 0,     true,  0,     true,  false, false, true};
    case Concat:
    case Pad:
    case Scan:        return {LikeInput,    0, 0,     false, 0,     false, false, false, false};
    case Matmul:      return {RowMajor,     2, 0,     false, 2,     true,  true,  false, false};
    case NormedMatmul:
                      return {RowMajor,     0, 0,     false, 1,     false, false, false, false};
    case Attention:   return {RowMajor,     3, 0,     false, 3,     true,  false, false, false};
    case CachedAttention:
                      return {RowMajor,     0, 0,     true,  0,     false, false, false, false};
    case Conv:        return {ChannelsLast, 2, 0,     false, 1,     false, true,  true,  false};
    case IntegerMatmul:
                      return {RowMajor,     0, 0,     false, 1,     false, false, false, false};
    case IntegerConv: return {ChannelsLast, 0, 0,     false, 1,     false, false, true,  false};
    case BlockMatmul: return {RowMajor,     2, 0,     false, 1,     false, true,  false, false};
    case Pool:        return {LikeInput,    0, 0,     false, 1,     false, true,  true,  true};
    case RoiAlign:    return {ChannelsLast, 0, 0,     false, 0,     false, false, false, false};
    case Reduce:      return {LikeInput,    0, 0,     false, 1,     true,  false, false, false};
    case Normalize:   return {LikeInput,    0, 0,     false, 1,     true,  false, false, true};
    case Gather:      return {RowMajor,     0, 1,     false, 0,     false, false, false, false};
    case Scatter:     return {LikeInput,    0, 2,     true,  0,     false, false, false, false};
    case TopK:
    case Sample:
    case Selection:
    case Control:
    case HostTask:
    case DeviceTask:  return {RowMajor,     0, 0,     false, 0,     false, false, false, false};
  }
  // clang-format on
  __builtin_unreachable();
}

std::vector<TensorType> infer_results(const Instruction& instruction) {
  if (is_wrapped(instruction) || (is_product(instruction) && !instruction.epilogue.empty()))
    return infer_around_core(instruction);
  const Operator& definition = definition_of(instruction.opcode);
  const std::size_t count = instruction.inputs.size();
  BRAID_REQUIRE(count >= definition.fewest_inputs, "it needs at least {} inputs, not {}",
                definition.fewest_inputs.value, count);
  BRAID_REQUIRE(count <= definition.most_inputs, "it takes at most {} inputs, not {}",
                definition.most_inputs.value, count);
  for (const auto& [name, value] : instruction.attributes) {
    if (name == full_precision_attribute.name) continue;
    const auto* key = std::ranges::find(definition.attributes, name, &AttributeKey::name);
    BRAID_REQUIRE(key != definition.attributes.end(), "it has no attribute named '{}'", name);
    key->check(instruction.attributes, key->name);
  }
  static_cast<void>(has_full_precision(instruction));
  return definition.infer(instruction);
}

bool can_overwrite(const Instruction& instruction, std::size_t input, std::size_t output) {
  return traits_of(instruction).works_in_place &&
         (input == output || family_of(instruction) == Family::Elementwise);
}

void check_operands(const Instruction& instruction) {
  const std::vector<TensorType> results = infer_results(instruction);
  BRAID_REQUIRE(results.size() == instruction.outputs.size(), "it has {} outputs, not {}",
                results.size(), instruction.outputs.size());
  if (instruction.device_task) return;  // Only its author knows which overlaps it can bear.
  const bool has_bodies = !instruction.bodies.empty();  // `validate_bodies` has their rules.
  for (std::size_t i = 0; i < results.size(); ++i) {
    const View& output = instruction.outputs[i];
    BRAID_REQUIRE(output.shape == results[i].shape, "its result is {}, but the output is {}",
                  to_string(results[i]), to_string(output.type()));
    require_compatible(results[i].dtype, output.dtype);
    if (has_bodies) continue;
    BRAID_REQUIRE(is_injective(output), "its output names an element more than once");
    for (std::size_t j = 0; j < instruction.inputs.size(); ++j) {
      const View& input = instruction.inputs[j];
      BRAID_REQUIRE(!overlaps(input, output) ||
                        (can_overwrite(instruction, j, i) && same_elements(input, output)),
                    "its output overlaps an input; only elementwise operators and a scatter's data "
                    "work in place, and only on the very same view");
    }
    for (std::size_t j = 0; j < i; ++j) {
      BRAID_REQUIRE(!overlaps(instruction.outputs[j], output), "its outputs overlap");
    }
  }
}

void require_compatible(DType a, DType b) {
  BRAID_REQUIRE(a == b || (is_floating(a) && is_floating(b)),
                "{} and {} cannot be mixed; cast one of them", to_string(a), to_string(b));
}

DType arithmetic_type(const Instruction& instruction) {
  DType common = DType::Bool;
  for (const View& input : instruction.inputs) {
    const bool holds_codes = instruction.opcode == op::block_matmul && !is_floating(input.dtype);
    if (input.dtype != DType::Bool && !holds_codes) common = arithmetic_type(common, input.dtype);
  }
  return arithmetic_type(common);
}

bool is_compound(const Instruction& instruction) {
  if (is_wrapped(instruction)) return true;
  const Family family = family_of(instruction);
  if (!is_product(instruction))
    return family == Family::Attention || family == Family::CachedAttention ||
           family == Family::NormedMatmul;
  return activation_of(instruction) == Activation::Other ||
         (family != Family::Conv && instruction.inputs.size() > first_addend(instruction) + 1);
}

bool is_uncapturable(const Instruction& instruction) {
  return any_within(instruction, [](const Instruction& one) {
    return one.host_task || (one.device_task && !one.device_task->can_capture);
  });
}

std::optional<InstructionId> first_uncapturable(const Program& program) {
  const auto found = std::ranges::find_if(program.instructions, is_uncapturable);
  if (found == program.instructions.end()) return std::nullopt;
  return found - program.instructions.begin();
}

std::string signature_of(const Instruction& instruction) {
  constexpr std::size_t widest_alignment = 256;
  std::string text(to_string(instruction.opcode));
  text.reserve(256);
  const auto add_number = [&](std::int64_t number) {
    const fmt::format_int digits(number);
    text.append(digits.data(), digits.size());
  };
  const auto add_list = [&](const Shape& list) {
    text += '[';
    for (std::size_t i = 0; i < list.size(); ++i) {
      if (i > 0) text += ", ";
      add_number(list[i]);
    }
    text += ']';
  };
  for_each_operand(instruction, [&](const View& view) {
    (text += ' ') += to_string(view.dtype);
    add_list(view.shape);
    add_list(view.strides);
    text += '+';
    add_number(view.offset * size_of(view.dtype) % widest_alignment);
  });
  for (const auto& [name, value] : text::spelt_attributes(instruction)) {
    text += " " + name + "=";
    std::visit(
        [&]<class T>(const T& content) {
          if constexpr (std::is_same_v<T, Shape>) {
            add_list(content);
          } else {
            text += fmt::format("{}", content);
          }
        },
        value);
  }
  return text;
}

Work work_of(const Instruction& instruction) {
  Work work;
  for_each_operand(instruction, [&](const View& operand) {
    work.operations = std::max(work.operations, static_cast<double>(operand.size()));
    work.bytes += static_cast<double>(distinct_elements(operand) * size_of(operand.dtype));
  });
  const Operator& definition = definition_of(instruction.opcode);
  if (definition.family == Family::Gather)
    work.bytes = 2.0 * static_cast<double>(instruction.outputs[0].type().bytes());
  if (definition.operations != nullptr) work.operations = definition.operations(instruction);
  return work;
}

}  // namespace braid
