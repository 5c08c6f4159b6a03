// The table of rules, and those for arithmetic.

#include <braid/ir/onnx/growth/varying.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace braid::onnx_import {
namespace {

using Rule = Item (*)(const GrowingCall&);

Axes broadcast_inputs(const GrowingCall& node, std::int64_t rank) {
  std::vector<GrowingShape> operands;
  for (std::size_t i = 0; i < node.call.items().size(); ++i) {
    if (node.call.has_input(i))
      operands.push_back({tensor_of(at_most_rows(node.call.items()[i])).shape(), node.axes(i)});
  }
  return broadcast_axes(operands, rank);
}

Item with_dead(const GrowingCall& node, const Value& result, Dead dead) {
  return growing(node.growth, result, broadcast_inputs(node, result.rank()), dead);
}

/// The input's value, if it is one constant number.
std::optional<double> number_of(const GrowingCall& node, std::size_t input) {
  const Value* x = std::get_if<Value>(&node.call.items().at(input));
  if (x == nullptr || x->view().size() != 1) return std::nullopt;
  const std::optional<Array> known = node.call.if_constant(*x);
  return known ? std::optional(known->to_doubles()[0]) : std::nullopt;
}

Item grow_elementwise(const GrowingCall& node) {
  return with_dead(node, node.lower(), Dead::Anything);
}

Item grow_cast(const GrowingCall& node) {
  const Value result = node.lower();
  if (result.dtype() == node.input(0).dtype()) return node.call.items()[0];  // A cache stays one.
  return growing(node.growth, result, node.axes(0),
                 is_floating(result.dtype()) ? node.dead(0) : Dead::Anything);
}

Item grow_scaling(const GrowingCall& node) {
  const std::size_t side = node.rule.op_type == "Mul" && node.axes(0).empty() ? 1 : 0;
  const std::optional<double> factor = number_of(node, 1 - side);
  const Dead dead = node.dead(side);
  const bool keeps_zeros = factor && std::isnormal(*factor) && std::abs(*factor) > 1e-30;
  const bool is_zero = dead == Dead::Zero || dead == Dead::Scores;
  return with_dead(node, node.lower(), keeps_zeros && is_zero ? dead : Dead::Anything);
}

/// An integer that is divided by zero fails the run, which a dead one must not.
Item grow_div(const GrowingCall& node) {
  const Axes axes = node.axes(1);
  if (axes.empty() || is_floating(node.input(1).dtype())) return grow_scaling(node);
  const Value divisor = node.growth.filled(node.input(1), axes, 1);
  return with_dead(node, node.lower_on({node.input(0), divisor}), Dead::Anything);
}

/// What is added to scores also hides the dead ones, so that attention still has just one mask.
Item grow_add(const GrowingCall& node) {
  const auto has_scores = [&](std::size_t input) {
    return node.dead(input) == Dead::Scores || node.dead(input) == Dead::Hidden;
  };
  const std::size_t side = has_scores(0) ? 0 : 1;
  if (!has_scores(side) || node.axes(1 - side).size() != 1) return grow_elementwise(node);
  Items inputs = {node.input(0), node.input(1)};
  inputs[1 - side] = node.growth.filled(node.input(1 - side), node.axes(1 - side), -INFINITY);
  return with_dead(node, node.lower_on(std::move(inputs)), Dead::Hidden);
}

Item grow_is_nan(const GrowingCall& node) {
  Item result = grow_elementwise(node);
  if (varying(result) == nullptr) return result;
  Varying noted = *varying(result);
  noted.tested_for_nan = std::get<std::shared_ptr<const Varying>>(node.call.items()[0]);
  return std::make_shared<const Varying>(std::move(noted));
}

/// where(is_nan(weights), 0, weights) leaves no row that is NaN.
Item grow_where(const GrowingCall& node) {
  const Varying* condition = varying(node.call.items()[0]);
  const bool is_guard = condition != nullptr && node.dead(2) == Dead::Weights &&
                        condition->tested_for_nan.get() == varying(node.call.items()[2]) &&
                        number_of(node, 1) == 0.0;
  return with_dead(node, node.lower(), is_guard ? Dead::Zero : Dead::Anything);
}

Item grow_softmax(const GrowingCall& node) {
  Value x = node.input(0);
  const bool is_old = node.call.opset() < 13;  // Then it takes all the axes from that one on.
  const std::int64_t axis = normalize_axis(node.call.integer("axis", is_old ? 1 : -1), x.rank());
  if (is_old && axis != x.rank() - 1) refuse_growth("it takes several axes");
  const Axes axes = node.axes(0);
  if (std::ranges::count(axes, axis) == 0) return growing(node.growth, node.lower(), axes);
  if (node.dead(0) == Dead::Scores) {
    const Value zeros = scalar_like(x, 0).broadcast_to({x.size(axis)});
    x = x + along_axis(node.growth.filled(zeros, {0}, -INFINITY), axis, x.rank());
  } else if (node.dead(0) != Dead::Hidden) {
    x = node.growth.filled(x, {axis}, -INFINITY);
  }
  return growing(node.growth, node.lower_on({x}), axes, Dead::Weights);
}

Item grow_matmul(const GrowingCall& node) {
  Value a = node.input(0), b = node.input(1);
  if (a.rank() < 2 || b.rank() < 2) refuse_growth("a factor is not a matrix");
  const auto grows = [&](std::size_t input, std::int64_t from_end) {
    return std::ranges::count(node.axes(input), (input == 0 ? a : b).rank() + from_end) > 0;
  };
  const bool has_rows = grows(0, -2), has_terms = grows(0, -1), has_columns = grows(1, -1);
  if (has_terms != grows(1, -2) ||
      std::ssize(node.axes(0)) != (has_rows ? 1 : 0) + (has_terms ? 1 : 0) ||
      std::ssize(node.axes(1)) != (has_columns ? 1 : 0) + (has_terms ? 1 : 0))
    refuse_growth("its factors do not grow alike");
  if (has_terms && node.dead(0) != Dead::Zero && node.dead(0) != Dead::Weights)
    a = node.growth.filled(a, {a.rank() - 1}, 0);
  if (has_terms && node.dead(1) != Dead::Zero) b = node.growth.filled(b, {b.rank() - 2}, 0);
  const Value result = node.lower_on({a, b});
  Axes axes;
  if (has_rows) axes.push_back(result.rank() - 2);
  if (has_columns) axes.push_back(result.rank() - 1);
  const bool is_scores = has_columns && node.dead(1) == Dead::Zero && is_floating(a.dtype());
  return growing(node.growth, result, axes, is_scores ? Dead::Scores : Dead::Anything);
}

/// For an operator in which no element depends on later ones.
Item grow_forwards(const GrowingCall& node) {
  if (node.call.flag("reverse")) refuse_growth("it goes backwards");
  if (node.call.has_input(1) && !node.axes(1).empty()) refuse_growth("its second input grows");
  return growing(node.growth, node.lower(), node.axes(0));
}

/// A sum is how the length of a sequence is found from its mask. Attention with sinks takes the
/// maximum of its scores.
Item grow_reduction(const GrowingCall& node) {
  const bool is_sum = node.rule.op_type == "ReduceSum";
  if (!is_sum && !node.axes(0).empty() && !is_floating(node.input(0).dtype()))
    refuse_growth("it takes the maximum of integers");
  Items inputs = {node.growth.filled(node.input(0), node.axes(0), is_sum ? 0 : -INFINITY)};
  if (node.call.has_input(1)) inputs.push_back(node.call.items()[1]);
  const Axes reduced =
      normalize_axes(node.call.list("axes", 1).value_or(Axes()), node.input(0).rank());
  const bool takes_all = reduced.empty() && !node.call.flag("noop_with_empty_axes");
  for (const std::int64_t axis : node.axes(0)) {
    if (!takes_all && std::ranges::count(reduced, axis) == 0)
      refuse_growth("it keeps an axis that grows");
  }
  return node.lower_on(std::move(inputs));
}

std::map<std::string_view, Rule> make_table() {
  std::map<std::string_view, Rule> table = {{"Add", grow_add},
                                            {"Cast", grow_cast},
                                            {"CastLike", grow_cast},
                                            {"Concat", grow_concat},
                                            {"CumSum", grow_forwards},
                                            {"ConstantOfShape", grow_constant_of_shape},
                                            {"Div", grow_div},
                                            {"Expand", grow_expand},
                                            {"Flatten", grow_reshape},
                                            {"Gather", grow_gather},
                                            {"IsNaN", grow_is_nan},
                                            {"MatMul", grow_matmul},
                                            {"Mul", grow_scaling},
                                            {"Range", grow_range},
                                            {"Reshape", grow_reshape},
                                            {"ScatterND", grow_scatter},
                                            {"Shape", grow_shape},
                                            {"Slice", grow_slice},
                                            {"Softmax", grow_softmax},
                                            {"Squeeze", grow_reshape},
                                            {"Trilu", grow_forwards},
                                            {"Transpose", grow_transpose},
                                            {"Unsqueeze", grow_reshape},
                                            {"Where", grow_where},
                                            {"ReduceMax", grow_reduction},
                                            {"ReduceSum", grow_reduction},
                                            {"Tile", grow_tile}};
  for (const char* name : {"Abs",        "And",  "Ceil",        "Clip",    "Cos",
                           "Equal",      "Exp",  "Floor",       "Greater", "GreaterOrEqual",
                           "IsInf",      "Less", "LessOrEqual", "Log",     "Max",
                           "Min",        "Neg",  "Not",         "Or",      "Pow",
                           "Reciprocal", "Relu", "Sigmoid",     "Sign",    "Sin",
                           "Sqrt",       "Sub",  "Tanh",        "Xor"})
    table.emplace(name, grow_elementwise);
  return table;
}

}  // namespace

Items lower_varying(const OperatorRule& rule, const Call& call) {
  static const std::map<std::string_view, Rule> table = make_table();
  static const std::map<std::string_view, Items (*)(const GrowingCall&)> appending = {
      {"com.microsoft.Attention", grow_attention},
      {"com.microsoft.GroupQueryAttention", grow_group_query_attention},
      {"com.microsoft.MultiHeadAttention", grow_multi_head_attention}};
  if (rule.op_type == "Identity") return call.items();
  Growth& growth = *varying(*std::ranges::find_if(call.items(), varying))->growth;
  if (std::ranges::any_of(call.items(), is_flattened))
    return {grow_from_flattened({rule, call, growth})};
  if (const std::optional<Item> result = lower_on_sizes(rule, call, growth)) return {*result};
  if (const auto found = table.find(rule.op_type); found != table.end())
    return {found->second({rule, call, growth})};
  if (const auto found = appending.find(rule.op_type); found != appending.end())
    return found->second({rule, call, growth});
  // Sizes are ordinary numbers to any other operator. It fails if it needs them at compile time.
  Items inputs;
  for (const Item& item : call.items()) {
    if (!axes_of(item).empty()) refuse_growth("it reads an axis that grows");
    inputs.push_back(at_run_time(call, item));
  }
  return rule.lower(call.with(std::move(inputs)));
}

}  // namespace braid::onnx_import
