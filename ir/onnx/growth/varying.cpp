#include <braid/ir/onnx/growth/varying.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <utility>

namespace braid::onnx_import {
namespace {

Item at_fewest_rows(const Item& item) {
  const Varying* x = varying(item);
  return x != nullptr ? Item(*x->least) : item;
}

Items each_of(const Call& call, Item (*take)(const Item&)) {
  Items items;
  for (const Item& item : call.items()) items.push_back(take(item));
  return items;
}

/// Two lines that are in the same order at both ends of the range are so all along it. A test of
/// just one order may also see them meet.
bool keep_their_order(std::string_view op_type, const Call& call) {
  const auto signs = [&](Item (*take)(const Item&)) {
    const Items items = each_of(call, take);
    const Value &a = tensor_of(items[0]), &b = tensor_of(items[1]);
    return std::pair(call.known(elementwise(op::less, {a, b})),
                     call.known(elementwise(op::less, {b, a})));
  };
  if (call.items().size() != 2) return false;
  const auto first = signs(at_fewest_rows), last = signs(at_most_rows);
  if (op_type == "Less" || op_type == "GreaterOrEqual") return first.first == last.first;
  if (op_type == "Greater" || op_type == "LessOrEqual") return first.second == last.second;
  return first == last;
}

bool is_linear(std::string_view op_type, const Call& call) {
  static const std::set<std::string_view> in_all = {"Add", "Concat", "Neg", "Sub"};
  static const std::set<std::string_view> in_the_first = {
      "Cast", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze"};
  static const std::set<std::string_view> comparing = {
      "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min"};
  const auto varies = [](const Item& item) { return varying(item) != nullptr; };
  const auto count = std::ranges::count_if(call.items(), varies);
  if (in_the_first.contains(op_type)) return count == 1 && varies(call.items()[0]);
  if (op_type == "Mul") return count == 1;
  if (op_type == "Where") return !varies(call.items()[0]);
  return in_all.contains(op_type) ||
         (comparing.contains(op_type) && keep_their_order(op_type, call));
}

}  // namespace

Growth::Growth(const RowRange& range, const Value& rows)
    : range_(range),
      spare_(integer_list(rows.builder(), {range.most}).reshape({}) - rows),
      new_rows_(range.added == 1 ? rows.unsqueeze(0) : iota(rows.builder(), range.added) + rows) {}

Value Growth::filled(Value x, const Axes& axes, const Value& filler) {
  for (const std::int64_t axis : axes) {
    const std::int64_t size = x.size(axis);
    if (!is_live_.contains(size)) {
      const Value later = iota(x.builder(), size).flip(0);
      is_live_.emplace(size, elementwise(op::less_equal, {spare_, later}));
    }
    x = where(along_axis(is_live_.at(size), axis, x.rank()), x, filler);
  }
  return x;
}

Value Growth::filled(const Value& x, const Axes& axes, double filler) {
  const std::pair key(x.dtype(), filler);
  if (!fillers_.contains(key)) fillers_.emplace(key, scalar_like(x, filler));
  return filled(x, axes, fillers_.at(key));
}

const Varying* varying(const Item& item) {
  const auto* found = std::get_if<std::shared_ptr<const Varying>>(&item);
  return found != nullptr ? found->get() : nullptr;
}

bool is_flattened(const Item& item) {
  return varying(item) != nullptr && varying(item)->unflattened;
}

Axes axes_of(const Item& item) { return varying(item) != nullptr ? varying(item)->axes : Axes(); }

Item growing(Growth& growth, const Value& value, Axes axes, Dead dead) {
  if (axes.empty()) return value;
  for (const std::int64_t axis : axes) {
    if (value.size(axis) <= growth.span()) refuse_growth("an axis is empty at some lengths");
  }
  std::ranges::sort(axes);
  if (axes.size() > 1) dead = Dead::Anything;
  return std::make_shared<const Varying>(Varying{&growth, value, std::move(axes), dead});
}

Item at_most_rows(const Item& item) {
  return varying(item) != nullptr ? Item(varying(item)->value) : item;
}

Item at_run_time(const Call& call, const Item& item) {
  const Varying* x = varying(item);
  if (x == nullptr || !x->least) return at_most_rows(item);
  Integers slopes = call.known(x->value - *x->least).to_integers();
  for (std::int64_t& slope : slopes) slope /= x->growth->span();
  return x->value -
         integer_list(call.builder(), slopes).reshape(x->value.shape()) * x->growth->spare();
}

Item sizes(const Call& call, Growth& growth, const Value& least, const Value& most) {
  const Array first = call.known(least);
  const Array last = call.known(most);
  const Value value = call.builder().size_constant(last);
  if (first == last) return value;
  // What may have wrapped around is no longer linear.
  const auto is_moderate = [](std::int64_t n) { return n > -(1LL << 40) && n < 1LL << 40; };
  const Integers low = first.to_integers(), high = last.to_integers();
  for (std::size_t i = 0; i < low.size(); ++i) {
    if (low[i] != high[i] && !(is_moderate(low[i]) && is_moderate(high[i])))
      refuse_growth("a size is too large");
  }
  return std::make_shared<const Varying>(
      Varying{.growth = &growth, .value = value, .least = call.builder().size_constant(first)});
}

Linear linear(const Call& call, std::size_t input) {
  const Item& item = call.items().at(input);
  if (!axes_of(item).empty()) refuse_growth("a list of sizes grows");
  return {call.known(tensor_of(at_fewest_rows(item))).to_integers(),
          call.known(tensor_of(at_most_rows(item))).to_integers()};
}

std::optional<Item> lower_on_sizes(const OperatorRule& rule, const Call& call, Growth& growth) {
  for (std::size_t i = 0; i < call.items().size(); ++i) {
    const Varying* x = varying(call.items()[i]);
    const bool is_known =
        x != nullptr ? x->least.has_value() : !call.has_input(i) || call.if_constant(call.input(i));
    if (!is_known) return std::nullopt;
  }
  if (!is_linear(rule.op_type, call)) return std::nullopt;
  const auto result = [&](Item (*take)(const Item&)) {
    return tensor_of(rule.lower(call.with(each_of(call, take))).at(0));
  };
  const Value most = result(at_most_rows);
  const bool is_comparison = most.dtype() == DType::Bool && rule.op_type != "Cast";
  if ((most.dtype() != DType::Int64 && !is_comparison) || !call.if_constant(most))
    return std::nullopt;
  return sizes(call, growth, result(at_fewest_rows), most);
}

void refuse_growth(std::string_view why) { fail<UnsupportedError>("{}", why); }

Dead GrowingCall::dead(std::size_t input) const {
  const Varying* x = varying(call.items().at(input));
  return x != nullptr ? x->dead : Dead::Anything;
}

Value GrowingCall::input(std::size_t index) const {
  BRAID_REQUIRE(call.has_input(index), "input {} is missing", index);
  return tensor_of(at_run_time(call, call.items()[index]));
}

Value GrowingCall::lower() const { return lower(call.items().size()); }

Value GrowingCall::lower(std::size_t first_shape) const {
  Items inputs;
  for (const Item& item : call.items())
    inputs.push_back(inputs.size() < first_shape ? at_run_time(call, item) : at_most_rows(item));
  return lower_on(std::move(inputs));
}

Value GrowingCall::lower_on(Items inputs) const {
  return tensor_of(rule.lower(call.with(std::move(inputs))).at(0));
}

Axes broadcast_axes(const std::vector<GrowingShape>& operands, std::int64_t rank) {
  Axes all;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    bool grows = false;
    bool is_fixed = false;
    for (const auto& [shape, axes] : operands) {
      const std::int64_t own = axis - rank + std::ssize(shape);
      if (own >= 0 && shape[own] != 1)
        (std::ranges::count(axes, own) > 0 ? grows : is_fixed) = true;
    }
    if (grows && is_fixed) refuse_growth("an axis that grows meets one that does not");
    if (grows) all.push_back(axis);
  }
  return all;
}

}  // namespace braid::onnx_import
