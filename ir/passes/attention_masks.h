#pragma once

// An attention adds its mask, while a `where` replaces a score, even one that is huge or NaN. So a
// `where` becomes a mask only if what it hides can do no harm. See docs/architecture.md.

#include <braid/ir/passes/bounds.h>
#include <braid/ir/passes/rewrite.h>

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace braid::passes {

/// Something that is done to the scores between their product and the softmax.
struct ScoreStep {
  enum class Kind : std::uint8_t {
    Add,    ///< scores + number operand
    Fill,   ///< where(operand, scores, number), or the other way round if `hides_true`
    Floor,  ///< maximum(scores, number). The operand is not used.
  };

  Kind kind;
  View operand;   ///< With the shape of the scores.
  double number;  ///< Every later scale is in it.
  bool hides_true = false;
};

/// An attention that has no mask yet, and what its source does in place of one.
struct UnmaskedAttention {
  Instruction attention;
  std::vector<ScoreStep> steps;  ///< In the order in which they are done.
  bool zeroes_hidden = false;    ///< The last step's condition zeroes the weights too.
};

/// Makes the masks of one program's attentions. They share their constants, so that layers with
/// equal masks come to share those.
class AttentionMasks {
 public:
  explicit AttentionMasks(Rewrite& rewrite) : rewrite_(rewrite), bounds_(rewrite) {}

  /// Puts the attention in the place of `id`, unless that could change a result.
  void replace(InstructionId id, UnmaskedAttention source);

 private:
  /// What it takes to make the hidden scores harmless.
  struct Guards {
    std::vector<ScoreStep> keys;       ///< Fills whose hidden keys become zeros.
    std::optional<ScoreStep> queries;  ///< A fill whose queries that see no key become zeros.
    bool is_causal = false;
  };

  std::optional<Guards> guard_bounded(UnmaskedAttention& source);
  std::optional<Guards> guard_unbounded(UnmaskedAttention& source);
  [[nodiscard]] bool shows_only(const ScoreStep& fill, bool earlier_keys) const;

  View number(double value, DType dtype, const Shape& shape);
  View compute(Opcode opcode, std::vector<View> inputs, DType dtype);
  View reduce(Opcode opcode, View view, std::int64_t axis);
  View choose(const ScoreStep& fill, const View& condition, const View& shown, double hidden);
  View mask_of(const std::vector<ScoreStep>& steps, DType wide);
  Instruction spread_later_values(Instruction attention);

  Rewrite& rewrite_;
  NormBounds bounds_;
  InstructionId id_ = 0;  ///< What is being replaced.
  std::map<std::pair<std::uint64_t, DType>, View> numbers_;
};

}  // namespace braid::passes
