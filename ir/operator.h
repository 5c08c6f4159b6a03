#pragma once

// What an opcode means, apart from any device. The files in operators/ define them.
//
// Every device runs every valid instruction, whatever its strides, except that it may decline the
// compound ones, which are shorthand for several others. Operands of different floating
// types may be mixed: arithmetic is done in `arithmetic_type` and rounded once, to the output.

#include <braid/ir/program.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

/// Operators that share a kernel. A device has one entry point for each family.
enum class Family : std::uint8_t {
  Elementwise,
  Concat,
  Pad,
  Matmul,
  Attention,
  Conv,
  Pool,
  Reduce,
  Normalize,
  Scan,
  TopK,
  Gather,
  Scatter,
  HostTask,
  DeviceTask,
};

/// How the builder lays out a result that it allocates.
enum class ResultOrder : std::uint8_t { RowMajor, LikeInput, ChannelsLast };

struct Operator {
  static constexpr std::size_t any_number = 1 << 20;

  std::string_view opcode;
  Family family;
  std::size_t fewest_inputs;
  std::size_t most_inputs;
  std::vector<std::string_view> attributes;
  ResultOrder result_order;

  /// The types of the results. Throws InputError if inputs or attributes are wrong.
  std::vector<TensorType> (*infer)(const Instruction&);

  /// Arithmetic operations; one for each element of the largest operand if null.
  double (*operations)(const Instruction&) = nullptr;
};

[[nodiscard]] std::span<const Operator> all_operators();

/// Throws InputError if there is no such opcode.
[[nodiscard]] const Operator& find_operator(std::string_view opcode);

[[nodiscard]] inline Family family_of(const Instruction& instruction) {
  return find_operator(instruction.opcode).family;
}

/// Checks the inputs and attributes, and gives the types of the results.
[[nodiscard]] std::vector<TensorType> infer_results(const Instruction& instruction);

/// Throws InputError unless the whole instruction, outputs included, fits its operator.
void check_operands(const Instruction& instruction);

/// Throws InputError unless the two are the same type, or both floating.
void require_compatible(DType a, DType b);

/// The arithmetic type for all inputs together.
[[nodiscard]] DType arithmetic_type(const Instruction& instruction);

/// Attention, a matmul with a residual, a product with an activation other than relu, or anything
/// that `is_wrapped`.
[[nodiscard]] bool is_compound(const Instruction& instruction);

/// A host task or a device task: Braid knows what it reads and writes, and nothing more.
[[nodiscard]] inline bool is_opaque(const Instruction& instruction) {
  return instruction.host_task || instruction.device_task;
}

/// The first instruction that a graph cannot hold.
[[nodiscard]] std::optional<InstructionId> first_uncapturable(const Program& program);

/// All of an instruction that its speed can depend on, as text.
[[nodiscard]] std::string signature_of(const Instruction& instruction);

struct Work {
  double operations = 0;
  double bytes = 0;  ///< Each operand moved once.
};

[[nodiscard]] Work work_of(const Instruction& instruction);

}  // namespace braid
