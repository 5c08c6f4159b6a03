#pragma once

#include <braid/ir/passes/rewrite.h>

#include <memory>
#include <optional>
#include <vector>

namespace braid::passes {

/// Whether a pattern whose result has the type `result` may leave out a copy. That must keep the
/// arithmetic type, and round no more than the result does.
[[nodiscard]] bool is_idle_copy(DType from, DType to, DType result);

/// How the elements of a view are computed, for matching a pattern however it is spelt or fused. It
/// looks through concats and idle copies. Each view that it gives has the shape of the first, and
/// the elements that lie behind that one's.
class Formula {
 public:
  Formula(const Rewrite& rewrite, const View& view);

  /// The operands of the last operation, if that is `opcode`. Otherwise none.
  [[nodiscard]] std::vector<Formula> operands_if(Opcode opcode) const;

  /// The first place in which these values were stored.
  [[nodiscard]] std::optional<View> source() const;

  /// Whether it is this constant.
  [[nodiscard]] bool is(double number) const { return this->number() == number; }
  [[nodiscard]] std::optional<double> number() const;

 private:
  struct Work {
    Expression expression;
    std::vector<View> inputs;
  };

  /// A part of `whole`.
  Formula(const Formula& whole, std::shared_ptr<const Work> work, std::size_t value)
      : rewrite_(whole.rewrite_), result_(whole.result_), work_(std::move(work)), value_(value) {}

  [[nodiscard]] const Expression::Step* step() const;

  /// The same values, one copy or one instruction earlier.
  [[nodiscard]] std::optional<Formula> earlier() const;

  const Rewrite* rewrite_;
  DType result_;  ///< Of the first view.
  std::shared_ptr<const Work> work_;
  std::size_t value_ = 0;
};

}  // namespace braid::passes
