#pragma once

#include <optional>
#include <string>

namespace braid::fuzz {

/// The model with a size, value, type or operand changed; nothing if `bytes` are not a model. Few
/// changes to the bytes themselves get past the parser to the operators.
std::optional<std::string> mutate_onnx(const std::string& bytes, unsigned seed);

}  // namespace braid::fuzz
