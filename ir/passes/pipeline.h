#pragma once

#include <braid/ir/evaluator.h>
#include <braid/ir/passes/target.h>
#include <braid/ir/program.h>

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string_view>

namespace braid::passes {

/// The passes that can be turned off.
enum class Fusion : std::uint8_t {
  Copies,
  Duplicates,
  Pads,
  Attention,
  Epilogues,
  Elementwise,
  Siblings,
  Concats,
  Wrapping,
  Norms,
  Decoding,
  Winograd,
  Slices
};

/// In the order of Fusion.
constexpr std::array<std::string_view, 13> fusion_names = {
    "copies",  "duplicates", "pads",  "attention", "epilogues", "elementwise", "siblings",
    "concats", "wrapping",   "norms", "decoding",  "winograd",  "slices"};

struct Settings {
  std::set<Fusion> fusions;
  std::optional<DType> narrow_to;  ///< The half type to do float32 work in.
  bool has_open_sizes = false;     ///< Other sizes of the model will share the program's weights.
};

/// All the passes that `settings` ask for, in order. The result suits `target`.
[[nodiscard]] Program optimize(Program program, const Settings& settings, const Target& target,
                               const Evaluator& evaluator);

}  // namespace braid::passes
