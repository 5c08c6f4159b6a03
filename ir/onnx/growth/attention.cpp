// The rules for ONNX Runtime's attention operators, which append to their caches themselves.

#include <braid/ir/onnx/growth/varying.h>
#include <braid/ir/onnx/operators/fused.h>

#include <algorithm>
#include <utility>

namespace braid::onnx_import {
namespace {

/// The node on plain values. Each input in `growing` must grow along just that axis, if it is
/// there, and no other may grow.
Call with_growing(const GrowingCall& node, const std::map<std::size_t, std::int64_t>& growing) {
  Items inputs;
  for (const Item& item : node.call.items()) {
    const std::size_t index = inputs.size();
    Axes expected;
    if (node.call.has_input(index) && growing.contains(index))
      expected = {normalize_axis(growing.at(index), node.input(index).rank())};
    if (axes_of(item) != expected) refuse_growth("its inputs do not grow alike");
    inputs.push_back(at_run_time(node.call, item));
  }
  return node.call.with(std::move(inputs));
}

const Varying& past_of(const GrowingCall& node, std::size_t input) {
  const Varying* past = node.call.has_input(input) ? varying(node.call.items()[input]) : nullptr;
  if (past == nullptr || past->cache == nullptr ||
      node.growth.appended.contains(past->cache->input))
    refuse_growth("its past is not a cache of its own");
  return *past;
}

const Value& value_of(const Item& present) { return varying(present)->value; }

}  // namespace

Items grow_attention(const GrowingCall& node) {
  const Call call = with_growing(node, {{3, -1}, {4, 3}, {5, -1}});
  Heads heads = unpack_heads(call, matmul(call.input(0), call.input(1), call.optional_input(2)));
  if (call.flag("do_rotary")) heads = rotate_packed(call, heads, node.growth.new_rows());
  const Item present = append_in_place(node.growth, past_of(node, 4),
                                       stack({heads.key, heads.value}, 0), node.growth.new_rows());
  const Value& both = value_of(present);
  return {attend(call, {heads.query, both.select(0, 0), both.select(0, 1)},
                 {call.optional_input(3), call.optional_input(5), node.growth.spare()}),
          present};
}

/// Its keys and values may instead have been joined with their past by earlier nodes.
Items grow_multi_head_attention(const GrowingCall& node) {
  const bool has_past = node.call.has_input(6);
  const std::int64_t axis = has_past ? 2 : -2;
  const std::size_t keys = has_past ? 6 : 1;
  const Call call = with_growing(node, {{4, -1}, {5, -1}, {keys, axis}, {keys + 1, axis}});
  if (!has_past && (call.input(1).rank() > 4 || call.flag("unidirectional")))
    refuse_growth("its keys grow, and are packed or causal");
  const Heads heads = multi_head_inputs(call);
  const auto present_of = [&](std::size_t input, const Value& rows) {
    if (has_past)
      return append_in_place(node.growth, past_of(node, input), rows, node.growth.new_rows());
    const bool is_clean = node.dead(input) == Dead::Zero && !call.has_input(3);
    return growing(node.growth, is_clean ? rows : node.growth.filled(rows, {2}, 0), {2},
                   Dead::Zero);
  };
  const Item key = present_of(keys, heads.key);
  const Item value = present_of(keys + 1, heads.value);
  return {attend(call, {heads.query, value_of(key), value_of(value)},
                 {call.optional_input(4), call.optional_input(5), node.growth.spare()}),
          key, value};
}

/// In a batch with padding, a shorter sequence's rows go before the end of the live ones.
Items grow_group_query_attention(const GrowingCall& node) {
  const Call call = with_growing(node, {{3, 2}, {4, 2}, {10, 3}});
  const RowRange& range = node.growth.range();
  const GroupedAttention attention(call, range.most + range.added, range.most, node.growth.spare());
  const Value places = insert_axes(attention.places(), 1, 2);
  const Item keys = append_in_place(node.growth, past_of(node, 3), attention.heads().key, places);
  const Item values =
      append_in_place(node.growth, past_of(node, 4), attention.heads().value, places);
  return {attention.attend(value_of(keys), value_of(values)), keys, values};
}

}  // namespace braid::onnx_import
