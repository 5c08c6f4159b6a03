#pragma once

// Every fused instruction has one form: a core, which is its operator, with expressions around it.
//
//   A prologue     stands in for one input. Its value 0 is that input. A matmul or an attention may
//                  have one on each factor; a conv, pool, reduction or norm on its first input.
//   The epilogue   of any of these stands in for the result, which is its value 0.
//
// An expression's other inputs, its extras, have the shape of its value 0. They follow the core's
// own inputs: the prologues' in order, and then the epilogue's. Floating values pass between the
// parts. The opcodes `fused` and `update` have no core, so their epilogue takes all their inputs.
// The epilogue of an integer product is an exception: it takes int32, and gives any type.
//
// A matmul or a block_matmul can take in two more things, which are no expressions:
//
//   norm, epsilon  "rms_norm" or "layer_norm". Each row of the first input is normalised so, before
//                  its prologue.
//   gate           1 or 2. The result has half the core's columns: the epilogue of that half, times
//                  the other half. There is no residual, and the epilogue has no extras.
//
// text/expressions.h says how text programs and the builder's attributes spell these.

#include <braid/ir/expression.h>

#include <optional>

namespace braid {

/// A product's addends belong to its core, because every kernel starts its sums from them.
constexpr std::size_t bias_input = 2;
constexpr std::size_t residual_input = 3;

/// Where the bias of any product is. Those of a block_matmul follow its scales and zeros.
[[nodiscard]] std::size_t first_addend(const Instruction& product);

/// The operator alone, with its own inputs.
[[nodiscard]] Instruction core_of(Instruction instruction);

/// The prologue of an input, or the epilogue if `operand` is the output, which follows the inputs.
[[nodiscard]] const Expression& expression_on(const Instruction& whole, std::size_t operand);

/// The inputs that are that expression's extras.
[[nodiscard]] std::vector<std::size_t> extras_of(const Instruction& whole, std::size_t operand);

/// Whether there is more around a core than an activation, which is a product's epilogue with no
/// extras. Most passes do not understand such an instruction.
[[nodiscard]] bool is_wrapped(const Instruction& instruction);

/// Whether it is wrapped, or has another form that only a GPU's last passes make.
[[nodiscard]] bool is_for_gpus(const Instruction& instruction);

[[nodiscard]] std::optional<Opcode> norm_of(const Instruction& matmul);
[[nodiscard]] bool has_norm_or_gate(const Instruction& instruction);

/// `infer_results` for a core that has expressions.
[[nodiscard]] std::vector<TensorType> infer_around_core(const Instruction& whole);

/// A product's epilogue, as kernels that cannot compile an expression see it.
enum class Activation : std::uint8_t { None, Relu, Other };

[[nodiscard]] Activation activation_of(const Instruction& product);

/// The epilogue that is Activation::Relu.
[[nodiscard]] Expression relu_for(const Instruction& product);

/// The bias or the residual, with the shape of the result.
[[nodiscard]] View addend_of(const Instruction& product, std::size_t input);

/// What remains to do once the core has run on only its first `kept` inputs, if there are no
/// prologues. Its inputs are the core's result, the addends that were left out, and the extras.
[[nodiscard]] Expression rest_of_epilogue(const Instruction& whole, std::size_t kept);

}  // namespace braid
