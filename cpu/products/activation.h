#pragma once

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/expression_loops.h>
#include <braid/cpu/products/known_activations.h>
#include <braid/cpu/simd/loops.h>

#include <optional>

namespace braid::cpu {

/// Nothing unless the activation is empty, a relu, or a clip between two numbers.
[[nodiscard]] std::optional<Clamp> as_clamp(const Expression& activation);

/// Any other epilogue of a product, which is applied to each part of the result while that is in
/// the cache.
class ActivationLoop {
 public:
  /// Whether the expression has one input, and all of its arithmetic is in float32.
  [[nodiscard]] static bool takes(const Expression& activation);

  ActivationLoop(Kernel& kernel, const Expression& activation);

  /// In place, on `rows` rows that are `stride` elements apart.
  void apply(float* values, std::int64_t rows, std::int64_t columns, std::int64_t stride,
             std::byte* scratch) const;

 private:
  static constexpr std::int64_t block_size = 256;

  InPlaceLoop known_;
  std::optional<ExpressionLoops> loops_;  ///< Unless it is known.
};

}  // namespace braid::cpu
