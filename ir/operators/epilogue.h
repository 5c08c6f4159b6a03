#pragma once

// What a matmul or conv does with its sums: activation(sums + bias + residual).
//
// The attribute `activation` is "none", "relu", or an expression of value 0 (see expression.h).

#include <braid/ir/expression.h>
#include <braid/ir/program.h>

#include <cstdint>

namespace braid {

constexpr std::size_t bias_input = 2;
constexpr std::size_t residual_input = 3;

enum class Activation : std::uint8_t { None, Relu, Other };

[[nodiscard]] Activation activation_of(const Instruction& product);

/// With no steps if there is none.
[[nodiscard]] Expression activation_expression(const Instruction& product);

/// The bias or the residual, with the shape of the result.
[[nodiscard]] View addend_of(const Instruction& product, std::size_t input);

/// The epilogue from input `first_addend` on, as elementwise work. Its inputs are what the product
/// has made without that part, and then each addend from there on.
[[nodiscard]] Expression rest_of_epilogue(const Instruction& product, std::size_t first_addend);

}  // namespace braid
