#pragma once

// The type and default of each attribute. The other headers in this folder say what they mean.

#include <braid/ir/program.h>

namespace braid {
namespace attr {

inline constexpr TypedKey<std::int64_t> axis{"axis"};
inline constexpr TypedKey<std::int64_t> k{"k"};
inline constexpr TypedKey<std::int64_t> groups{"groups", 1};
inline constexpr TypedKey<std::int64_t> largest{"largest", 1};
inline constexpr TypedKey<std::int64_t> gate{"gate", 0};
inline constexpr TypedKey<std::int64_t> samples{"samples", 0};
inline constexpr TypedKey<double> rate{"rate"};
inline constexpr TypedKey<double> scale{"scale", 1.0};
inline constexpr TypedKey<double> epsilon{"epsilon", 1e-5};
inline constexpr TypedKey<bool> causal{"causal", false};
inline constexpr TypedKey<bool> masked_to_zero{"masked_to_zero", false};
inline constexpr TypedKey<bool> nan_to_zero{"nan_to_zero", false};
inline constexpr TypedKey<bool> ceil_mode{"ceil_mode", false};
inline constexpr TypedKey<bool> count_padding{"count_padding", false};
inline constexpr TypedKey<bool> aligned{"aligned", false};
inline constexpr TypedKey<bool> takes_maximum{"takes_maximum", false};
inline constexpr TypedKey<bool> interleaved{"interleaved", false};
inline constexpr TypedKey<bool> from_end{"from_end", true};
inline constexpr TypedKey<bool> winograd{"winograd", false};
inline constexpr TypedKey<Shape> axes{"axes"};
inline constexpr TypedKey<Shape> results{"results"};
inline constexpr TypedKey<Shape> before{"before"};
inline constexpr TypedKey<Shape> after{"after"};
inline constexpr TypedKey<Shape> between{"between"};
inline constexpr TypedKey<Shape> strides{"strides"};
inline constexpr TypedKey<Shape> dilations{"dilations"};
inline constexpr TypedKey<Shape> window{"window"};
inline constexpr TypedKey<std::string> reduction{"reduction", "none"};
inline constexpr TypedKey<std::string> norm{"norm"};
inline constexpr TypedKey<std::string> doubt{"doubt"};
inline constexpr TypedKey<std::string> failure{"failure"};

}  // namespace attr

template <class T>
[[nodiscard]] T attribute(const Instruction& instruction, const TypedKey<T>& key) {
  return key.of(instruction.attributes);
}

}  // namespace braid
