#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/definitions.h>
#include <braid/ir/operators/epilogue.h>
#include <braid/ir/operators/wrapping.h>
#include <braid/ir/precision.h>
#include <braid/ir/region.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid {
namespace {

std::vector<Operator> collect_operators() {
  std::vector<Operator> all;
  for (const auto& group :
       {assembly_operators(), elementwise_operators(), indexing_operators(), matmul_operators(),
        row_operators(), task_operators(), window_operators()}) {
    all.insert(all.end(), group.begin(), group.end());
  }
  std::ranges::sort(all, {}, &Operator::opcode);
  return all;
}

}  // namespace

std::span<const Operator> all_operators() {
  static const std::vector<Operator> all = collect_operators();
  return all;
}

const Operator& find_operator(std::string_view opcode) {
  const auto all = all_operators();
  const auto found = std::ranges::lower_bound(all, opcode, {}, &Operator::opcode);
  BRAID_REQUIRE(found != all.end() && found->opcode == opcode, "there is no opcode '{}'", opcode);
  return *found;
}

std::vector<TensorType> infer_results(const Instruction& instruction) {
  if (is_wrapped(instruction)) return infer_results(unwrap(instruction).core);
  const Operator& definition = find_operator(instruction.opcode);
  const std::size_t count = instruction.inputs.size();
  BRAID_REQUIRE(count >= definition.fewest_inputs, "it needs at least {} inputs, not {}",
                definition.fewest_inputs, count);
  BRAID_REQUIRE(count <= definition.most_inputs, "it takes at most {} inputs, not {}",
                definition.most_inputs, count);
  for (const auto& [name, value] : instruction.attributes) {
    BRAID_REQUIRE(
        name == full_precision_attribute || std::ranges::count(definition.attributes, name) > 0,
        "it has no attribute named '{}'", name);
  }
  static_cast<void>(has_full_precision(instruction));
  return definition.infer(instruction);
}

void check_operands(const Instruction& instruction) {
  const std::vector<TensorType> results = infer_results(instruction);
  BRAID_REQUIRE(results.size() == instruction.outputs.size(), "it has {} outputs, not {}",
                results.size(), instruction.outputs.size());
  if (instruction.device_task) return;  // Only its author knows which overlaps it can bear.
  const bool can_work_in_place = family_of(instruction) == Family::Elementwise;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const View& output = instruction.outputs[i];
    BRAID_REQUIRE(output.shape == results[i].shape, "its result is {}, but the output is {}",
                  to_string(results[i]), to_string(output.type()));
    require_compatible(results[i].dtype, output.dtype);
    BRAID_REQUIRE(is_injective(output), "its output names an element more than once");
    for (const View& input : instruction.inputs) {
      BRAID_REQUIRE(!overlaps(input, output) || (can_work_in_place && same_elements(input, output)),
                    "its output overlaps an input; only elementwise operators work in place, and "
                    "only on the very same view");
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
    if (input.dtype != DType::Bool) common = arithmetic_type(common, input.dtype);
  }
  return arithmetic_type(common);
}

bool is_compound(const Instruction& instruction) {
  if (is_wrapped(instruction)) return true;
  const Family family = family_of(instruction);
  if (family != Family::Matmul && family != Family::Conv) return family == Family::Attention;
  return activation_of(instruction) == Activation::Other ||
         (family == Family::Matmul && instruction.inputs.size() > residual_input);
}

std::optional<InstructionId> first_uncapturable(const Program& program) {
  const auto found = std::ranges::find_if(program.instructions, [](const Instruction& instruction) {
    return instruction.host_task ||
           (instruction.device_task && !instruction.device_task->can_capture);
  });
  if (found == program.instructions.end()) return std::nullopt;
  return found - program.instructions.begin();
}

std::string signature_of(const Instruction& instruction) {
  constexpr std::size_t widest_alignment = 256;
  std::string text = instruction.opcode;
  for (const View& view : operands_of(instruction)) {
    text += fmt::format(" {}{}+{}", to_string(view.type()), to_string(view.strides),
                        view.offset * size_of(view.dtype) % widest_alignment);
  }
  for (const auto& [name, value] : instruction.attributes) {
    text += " " + name + "=";
    std::visit(
        [&]<class T>(const T& content) {
          if constexpr (std::is_same_v<T, Shape>) {
            text += to_string(content);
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
  for (const View& operand : operands_of(instruction)) {
    work.operations = std::max(work.operations, static_cast<double>(operand.size()));
    work.bytes += static_cast<double>(footprint(operand).size() * size_of(operand.dtype));
  }
  const Operator& definition = find_operator(instruction.opcode);
  if (definition.family == Family::Gather)
    work.bytes = 2.0 * static_cast<double>(instruction.outputs[0].type().bytes());
  if (definition.operations != nullptr) work.operations = definition.operations(instruction);
  return work;
}

}  // namespace braid
