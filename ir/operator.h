#pragma once

// What an opcode means, apart from any device. The files in operators/ define them.
//
// Every device runs every valid instruction, whatever its strides, except that it may decline the
// compound ones, which are shorthand for several others. Operands of different floating
// types may be mixed: arithmetic is done in `arithmetic_type` and rounded once, to the output.

#include <braid/ir/operators/attribute_keys.h>
#include <braid/ir/operators/opcodes.h>
#include <braid/ir/program.h>

#include <initializer_list>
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
  NormedMatmul,
  Attention,
  CachedAttention,
  Conv,
  IntegerMatmul,
  IntegerConv,
  BlockMatmul,
  Pool,
  RoiAlign,
  Reduce,
  Normalize,
  Scan,
  TopK,
  Sample,
  Gather,
  Scatter,
  Selection,
  Control,
  HostTask,
  DeviceTask,
};

/// How the builder lays out a result that it allocates.
enum class ResultOrder : std::uint8_t { RowMajor, LikeInput, ChannelsLast };

/// A trait with no default: a definition that leaves one out does not compile.
template <class T>
struct Stated {
  constexpr Stated(T stated) : value(stated) {}
  constexpr operator T() const { return value; }

  T value;
};

/// What holds for every operator of a family.
struct FamilyTraits {
  Stated<ResultOrder> result_order;
  Stated<std::size_t> factors;      ///< How many of its first inputs it multiplies together.
  Stated<std::size_t> first_index;  ///< The inputs from this one on index the first; 0 if none do.
  Stated<bool> works_in_place;      ///< See `can_overwrite`.
  Stated<std::size_t> wrapped_inputs;  ///< How many may have a prologue: see fusion.h.
  Stated<bool> can_be_batched;  ///< One more leading axis on all operands makes a batch of it.
  Stated<bool> absorbs_relu;    ///< A relu of its result is expected to need no kernel.
  Stated<bool> has_window;      ///< It has the attributes of windows.h.
  Stated<bool> keeps_axes;      ///< Each axis of its result means what that of its input does.
};

/// Whether a small relative error in the inputs stays small in the result, so that a lower
/// precision may round them.
enum class Rounding : std::uint8_t { Tolerant, Sensitive };

/// How large a result is for its inputs, which decides whether float16 may hold it.
enum class Growth : std::uint8_t {
  Bounded,     ///< Moderate, whatever the inputs.
  Steady,      ///< Of the inputs' magnitude.
  Summed,      ///< A sum or a mean, which may later be divided by.
  Normalized,  ///< Of the magnitude of the inputs after the first.
  Fast,        ///< It may overflow for moderate inputs.
};

enum class Gradient : std::uint8_t {
  Rule,    ///< training/rules/ has its rule.
  NoRule,  ///< No result is floating, or else training refuses to pass it.
  Marker,  ///< It is a copy that marks a place, which a training step rewrites first.
};

/// The definition of an opcode. Where it has an expression, passes ask each step of that about
/// rounding and growth.
struct Operator {
  Stated<Family> family;
  Stated<std::size_t> fewest_inputs;
  Stated<std::size_t> most_inputs;
  std::initializer_list<AttributeKey> attributes;  ///< Their types are checked before `infer`.
  Stated<Rounding> rounding;
  Stated<Growth> growth;
  Stated<Gradient> gradient;

  /// The types of the results. Throws InputError if inputs or attributes are wrong.
  std::vector<TensorType> (&infer)(const Instruction&);

  /// Arithmetic operations; one for each element of the largest operand if null.
  double (*operations)(const Instruction&) = nullptr;
};

[[nodiscard]] std::optional<Opcode> parse_opcode(std::string_view name);
[[nodiscard]] const Operator& definition_of(Opcode opcode);

[[nodiscard]] inline Family family_of(const Instruction& instruction) {
  return definition_of(instruction.opcode).family;
}

/// Those of its family.
[[nodiscard]] FamilyTraits traits_of(const Instruction& instruction);

[[nodiscard]] inline bool is_copy(Opcode opcode) {
  return opcode == op::copy || definition_of(opcode).gradient == Gradient::Marker;
}

/// A matmul, a block_matmul or a conv: two factors, and perhaps an epilogue.
[[nodiscard]] inline bool is_product(const Instruction& instruction) {
  return traits_of(instruction).factors == 2;
}

/// The inputs that a product or an attention multiplies. None for any other instruction.
[[nodiscard]] inline std::span<const View> factors_of(const Instruction& instruction) {
  return std::span(instruction.inputs).first(traits_of(instruction).factors);
}

/// Whether an output may be the very view that an input is: any pair in elementwise work, and
/// otherwise those of one number.
[[nodiscard]] bool can_overwrite(const Instruction& instruction, std::size_t input,
                                 std::size_t output);

/// Checks the inputs and attributes, and gives the types of the results.
[[nodiscard]] std::vector<TensorType> infer_results(const Instruction& instruction);

/// Throws InputError unless the whole instruction, outputs included, fits its operator.
void check_operands(const Instruction& instruction);

/// Throws InputError unless the two are the same type, or both floating.
void require_compatible(DType a, DType b);

/// The arithmetic type for all inputs together.
[[nodiscard]] DType arithmetic_type(const Instruction& instruction);

/// Any attention, a matmul with a residual or a norm, a product with an activation other than relu,
/// or anything that `is_wrapped`.
[[nodiscard]] bool is_compound(const Instruction& instruction);

/// A task, a branch or a loop: the work around it knows what it reads and writes, and nothing more.
[[nodiscard]] inline bool is_opaque(const Instruction& instruction) {
  return instruction.host_task || instruction.device_task || !instruction.bodies.empty();
}

/// Whether no graph can hold it.
[[nodiscard]] bool is_uncapturable(const Instruction& instruction);
[[nodiscard]] std::optional<InstructionId> first_uncapturable(const Program& program);

/// All of an instruction that its speed can depend on, as text.
[[nodiscard]] std::string signature_of(const Instruction& instruction);

struct Work {
  double operations = 0;
  double bytes = 0;  ///< Each operand moved once.
};

[[nodiscard]] Work work_of(const Instruction& instruction);

}  // namespace braid
