#include <braid/ir/operator.h>
#include <braid/ir/operators/cached_attention.h>
#include <braid/ir/passes/decoding/formula.h>
#include <braid/ir/passes/decoding/rotation.h>
#include <braid/ir/view.h>

#include <array>

namespace braid::passes {
namespace {

struct Term {
  std::array<View, 2> factors;
  bool is_negative;

  /// The factor that is not `view`, if the other is.
  [[nodiscard]] std::optional<View> beside(const View& view) const {
    if (same_elements(factors[0], view)) return factors[1];
    return same_elements(factors[1], view) ? std::optional(factors[0]) : std::nullopt;
  }
};

std::optional<Term> term_of(const Formula& product, bool is_negative) {
  const std::vector<Formula> factors = product.operands_if(op::mul);
  if (factors.empty()) return std::nullopt;
  Term term{{}, is_negative};
  for (const std::size_t i : {0, 1}) {
    const std::vector<Formula> negated = factors[i].operands_if(op::neg);
    const std::optional<View> source = (negated.empty() ? factors[i] : negated[0]).source();
    if (!source) return std::nullopt;
    term.factors.at(i) = *source;
    term.is_negative ^= !negated.empty();
  }
  return term;
}

/// Of a sum of two products. A negative one comes last.
std::optional<std::array<Term, 2>> terms_of(const Formula& sum) {
  std::vector<Formula> operands = sum.operands_if(op::sub);
  const bool subtracts = !operands.empty();
  if (!subtracts) operands = sum.operands_if(op::add);
  if (operands.empty()) return std::nullopt;
  const std::optional<Term> first = term_of(operands[0], false);
  const std::optional<Term> second = term_of(operands[1], subtracts);
  if (!first || !second) return std::nullopt;
  return first->is_negative ? std::array{*second, *first} : std::array{*first, *second};
}

/// With the two along a new axis before the last.
std::optional<View> stacked(const std::optional<View>& first, const std::optional<View>& second) {
  const std::optional<View> both = first && second ? as_batch({*first, *second}) : std::nullopt;
  if (!both) return std::nullopt;
  Axes order = other_axes({0}, both->rank());
  order.insert(order.end() - 1, 0);
  return select_axes(*both, order);
}

std::optional<Rotation> match(const Rewrite& rewrite, const View& rotated, std::int64_t pairs,
                              bool is_interleaved) {
  const auto member = [&](const View& heads, std::int64_t which) {
    return cached::pair_member(heads, pairs, is_interleaved, which);
  };
  const auto first = terms_of({rewrite, member(rotated, 0)});
  if (!first || first->front().is_negative || !first->back().is_negative) return std::nullopt;
  const auto second = terms_of({rewrite, member(rotated, 1)});
  if (!second || second->back().is_negative) return std::nullopt;

  const auto in_second = [&](const View& view) {
    const std::optional<View> found = second->front().beside(view);
    return found ? found : second->back().beside(view);
  };
  const auto keeps_rest = [&](const View& heads) {
    const auto rest = [&](const View& view) {
      return slice(view, view.rank() - 1, 2 * pairs, view.shape.back() - 2 * pairs);
    };
    return 2 * pairs == heads.shape.back() ||
           same_elements(*Formula(rewrite, rest(rotated)).source(), rest(heads));
  };
  for (const View& a : first->front().factors) {
    View heads = a;
    heads.shape.back() = rotated.shape.back();
    if (is_interleaved) heads.strides.back() /= 2;
    if (!same_elements(member(heads, 0), a)) continue;
    const View b = member(heads, 1);
    const bool are_apart =
        second->front().beside(a).has_value() != second->front().beside(b).has_value();
    const std::optional<View> cosines = stacked(first->front().beside(a), in_second(b));
    const std::optional<View> sines = stacked(first->back().beside(b), in_second(a));
    if (cosines && sines && are_apart && keeps_rest(heads))
      return Rotation{heads, *cosines, *sines, is_interleaved};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Rotation> find_rotation(const Rewrite& rewrite, const View& heads) {
  for (std::int64_t pairs = heads.shape.back() / 2; pairs > 1; --pairs) {
    for (const bool is_interleaved : {false, true}) {
      if (auto rotation = match(rewrite, heads, pairs, is_interleaved)) return rotation;
    }
  }
  return std::nullopt;
}

}  // namespace braid::passes
