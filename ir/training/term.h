#pragma once

// What gradients and updates are written with: elementwise formulas that become one instruction
// each, however often they use a value, and their sums.

#include <braid/ir/compose/movement.h>

#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace braid::training {

using compose::buffer_like, compose::join, compose::split_axis;

/// A formula that has added no instruction yet. Its values are broadcast together, and floating
/// work is done in their arithmetic type.
class Term {
 public:
  struct Node;

  Term(const Value& value);  // NOLINT(google-explicit-constructor)

  /// It takes the type of the operands that it meets.
  Term(double number);  // NOLINT(google-explicit-constructor)

  /// Any opcode of scalar.h. `dtype` is the type of the result, if not the usual one.
  Term(Opcode opcode, std::vector<Term> arguments, std::optional<DType> dtype = {});

  [[nodiscard]] const Node& node() const { return *node_; }
  [[nodiscard]] bool is_zero() const;

  friend Term operator+(const Term& a, const Term& b) { return {op::add, {a, b}}; }
  friend Term operator-(const Term& a, const Term& b) { return {op::sub, {a, b}}; }
  friend Term operator*(const Term& a, const Term& b) { return {op::mul, {a, b}}; }
  friend Term operator/(const Term& a, const Term& b) { return {op::div, {a, b}}; }
  friend Term operator<(const Term& a, const Term& b) { return {op::less, {a, b}}; }
  friend Term operator-(const Term& a) { return {op::neg, {a}}; }

 private:
  std::shared_ptr<const Node> node_;
};

inline Term call(Opcode opcode, const Term& a) { return {opcode, {a}}; }
inline Term call(Opcode opcode, const Term& a, const Term& b) { return {opcode, {a, b}}; }
inline Term equal(const Term& a, const Term& b) { return {op::equal, {a, b}}; }
inline Term as(const Term& a, DType dtype) { return {op::copy, {a}, dtype}; }
inline Term where(const Term& condition, const Term& a, const Term& b) {
  return {op::where, {condition, a, b}};
}

/// The term's elements, stored as `dtype`. A term that is just a value gives that value, whatever
/// its type. The term must hold a value.
[[nodiscard]] Value compute(const Term& term, DType dtype);

/// One instruction that gives each target its term, which must not be a bare value. All terms see
/// the targets as they were.
void update(const std::vector<std::pair<Value, Term>>& changes);

/// Any reducing opcode over `axes`, which stay with size 1. The result is stored as `dtype`.
[[nodiscard]] Value reduce_to(Opcode opcode, const Value& x, const Axes& axes, DType dtype);

/// The same for a sum, which may be very long.
[[nodiscard]] Value sum(const Value& x, const Axes& axes, DType dtype);

}  // namespace braid::training
