#pragma once

// A `where` replaces a score, even one that is huge or NaN, so an attention is told what is hidden.
// Where those scores can do no harm, adding the mask is enough. See docs/architecture.md.

#include <braid/ir/passes/bounds.h>
#include <braid/ir/passes/rewrite.h>

#include <cstdint>
#include <map>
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
  bool absorbs_scores(UnmaskedAttention& source);
  [[nodiscard]] bool hides_nothing(const ScoreStep& step) const;

  View number(double value, DType dtype, const Shape& shape);
  View compute(Opcode opcode, std::vector<View> inputs, DType dtype);
  View fill(const ScoreStep& step, const View& shown, double value);
  View with_dense_rows(const View& mask);
  View mask_of(const std::vector<ScoreStep>& steps, DType wide);
  View hidden_by(const std::vector<ScoreStep>& steps);

  Rewrite& rewrite_;
  NormBounds bounds_;
  InstructionId id_ = 0;  ///< What is being replaced.
  std::map<std::pair<std::uint64_t, DType>, View> numbers_;
};

}  // namespace braid::passes
