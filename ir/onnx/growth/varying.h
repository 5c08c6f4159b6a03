#pragma once

// What depends on the length of the caches, while a graph is lowered for a range of lengths.
//
// Every tensor has the shape that it would have with the most rows. With fewer, each *growing* axis
// ends in as many *dead* elements as there are rows to spare, and the rest are *live*. The rules
// keep one invariant: the live elements are those that the graph computes at the true length. An
// operator with no rule cannot see a Varying at all, so what is not proved is refused.

#include <braid/ir/onnx/growth/reserves.h>
#include <braid/ir/onnx/operators/common.h>

#include <map>
#include <memory>
#include <optional>
#include <string_view>

namespace braid::onnx_import {

/// The lengths that one program serves.
class Growth {
 public:
  /// `rows` is the true length, at run time.
  Growth(const RowRange& range, const Value& rows);

  [[nodiscard]] const RowRange& range() const { return range_; }
  [[nodiscard]] std::int64_t span() const { return range_.most - range_.fewest; }

  /// How many elements at the end of each growing axis are dead, at run time.
  [[nodiscard]] const Value& spare() const { return spare_; }

  /// Where the new rows of a cache go.
  [[nodiscard]] const Value& new_rows() const { return new_rows_; }

  /// `x`, with `filler` in place of whatever is dead along these axes.
  [[nodiscard]] Value filled(Value x, const Axes& axes, const Value& filler);

  /// The same with a number, of which there is one constant, so that layers share their masks.
  [[nodiscard]] Value filled(const Value& x, const Axes& axes, double filler);

  /// By the name of its input: each cache with its new rows.
  std::map<std::string, std::shared_ptr<const Varying>> appended;

 private:
  RowRange range_;
  Value spare_;
  Value new_rows_;
  std::map<std::int64_t, Value> is_live_;  ///< By the size of an axis.
  std::map<std::pair<DType, double>, Value> fillers_;
};

/// What is known of the dead elements of a tensor with one growing axis. It spares attention every
/// mask but one.
enum class Dead : std::uint8_t {
  Anything,
  Zero,
  Scores,   ///< Zero, except in a row in which no live element is finite.
  Hidden,   ///< Minus infinity, with the same exception.
  Weights,  ///< Zero, except in a row in which all live elements are NaN.
};

struct Varying {
  Growth* growth;
  Value value;  ///< As it is with the most rows.
  Axes axes;    ///< Those that grow, in ascending order. Each always has a live element.
  Dead dead = Dead::Anything;

  /// Set instead of `axes` for *sizes*: integers that are linear in the length, so that their
  /// values at both ends of the range say all. This is their value with the fewest rows.
  std::optional<Value> least;

  const Reserves::Cache* cache = nullptr;         ///< Set for the past of a cache.
  std::optional<Value> reserve;                   ///< Likewise.
  std::shared_ptr<const Varying> tested_for_nan;  ///< Set for the result of an IsNaN.

  /// Set instead of `axes` where a batch of growing rows has been flattened, so that dead elements
  /// lie between live ones. It can only be gathered from, or be given its axes back.
  std::shared_ptr<const Varying> unflattened;
};

/// Null unless it varies.
[[nodiscard]] const Varying* varying(const Item& item);

[[nodiscard]] bool is_flattened(const Item& item);

/// Its growing axes.
[[nodiscard]] Axes axes_of(const Item& item);

/// Just `value` if there is no axis.
[[nodiscard]] Item growing(Growth& growth, const Value& value, Axes axes,
                           Dead dead = Dead::Anything);

/// As it is with the most rows. Sizes are then constants, and so can give a shape.
[[nodiscard]] Item at_most_rows(const Item& item);

/// With its true values: sizes are computed at run time.
[[nodiscard]] Item at_run_time(const Call& call, const Item& item);

/// Just a constant if the two are the same.
[[nodiscard]] Item sizes(const Call& call, Growth& growth, const Value& least, const Value& most);

/// A list of integers that is known at compile time for every length.
struct Linear {
  Integers least;
  Integers most;
};

[[nodiscard]] Linear linear(const Call& call, std::size_t input);

/// The result of an operator on sizes and constants, if that is linear too.
[[nodiscard]] std::optional<Item> lower_on_sizes(const OperatorRule& rule, const Call& call,
                                                 Growth& growth);

[[noreturn]] void refuse_growth(std::string_view why);

/// For a node with an input that varies.
[[nodiscard]] Items lower_varying(const OperatorRule& rule, const Call& call);

/// A node for which the rules below are asked.
struct GrowingCall {
  const OperatorRule& rule;
  const Call& call;
  Growth& growth;

  [[nodiscard]] Axes axes(std::size_t input) const { return axes_of(call.items().at(input)); }
  [[nodiscard]] Dead dead(std::size_t input) const;

  /// With its true values.
  [[nodiscard]] Value input(std::size_t index) const;

  /// The operator's ordinary lowering, on the true values of its inputs.
  [[nodiscard]] Value lower() const;

  /// The same where the inputs from `first_shape` on give shapes, and so are those of the most
  /// rows.
  [[nodiscard]] Value lower(std::size_t first_shape) const;

  [[nodiscard]] Value lower_on(Items inputs) const;
};

/// The growing axes of a broadcast to `result` of something with this shape and these axes.
struct GrowingShape {
  Shape shape;
  Axes axes;
};

[[nodiscard]] Axes broadcast_axes(const std::vector<GrowingShape>& operands, std::int64_t rank);

// In attention.cpp.

[[nodiscard]] Items grow_attention(const GrowingCall& node);
[[nodiscard]] Items grow_multi_head_attention(const GrowingCall& node);
[[nodiscard]] Items grow_group_query_attention(const GrowingCall& node);

// In movement.cpp.

/// The cache `past`, with `rows` written in place. `places` are their numbers along its growing
/// axis, and are broadcast to them with that axis last.
[[nodiscard]] Item append_in_place(Growth& growth, const Varying& past, const Value& rows,
                                   const Value& places);

/// For a node with an input that is flattened.
[[nodiscard]] Item grow_from_flattened(const GrowingCall& node);

[[nodiscard]] Item grow_shape(const GrowingCall& node);
[[nodiscard]] Item grow_range(const GrowingCall& node);
[[nodiscard]] Item grow_constant_of_shape(const GrowingCall& node);
[[nodiscard]] Item grow_expand(const GrowingCall& node);
[[nodiscard]] Item grow_tile(const GrowingCall& node);
[[nodiscard]] Item grow_reshape(const GrowingCall& node);
[[nodiscard]] Item grow_transpose(const GrowingCall& node);
[[nodiscard]] Item grow_slice(const GrowingCall& node);
[[nodiscard]] Item grow_concat(const GrowingCall& node);
[[nodiscard]] Item grow_gather(const GrowingCall& node);
[[nodiscard]] Item grow_scatter(const GrowingCall& node);

}  // namespace braid::onnx_import
