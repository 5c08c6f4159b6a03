// Sequences whose lengths are known. They exist only while a graph is lowered.

#include <braid/ir/onnx/limits.h>
#include <braid/ir/onnx/operators/common.h>
#include <braid/ir/onnx/operators/control.h>

#include <utility>

namespace braid::onnx_import {
namespace {

/// Input `index`, or else `last`.
std::int64_t position_in(const Call& call, std::size_t index, std::int64_t last) {
  return sequence_position(call.has_input(index) ? call.known_integer(call.input(index)) : last,
                           std::ssize(call.sequence(0)), last);
}

Items lower_sequence_empty(const Call& /*call*/) { return {Sequence{}}; }

Items lower_sequence_construct(const Call& call) { return {Sequence(call.inputs())}; }

Items lower_sequence_length(const Call& call) {
  return {integer_list(call.builder(), {std::ssize(call.sequence(0))}).reshape({})};
}

Items lower_sequence_at(const Call& call) {
  const Sequence& sequence = call.sequence(0);
  BRAID_REQUIRE(call.has_input(1), "the position is missing");
  return {sequence[position_in(call, 1, std::ssize(sequence) - 1)]};
}

Items lower_sequence_insert(const Call& call) {
  Sequence sequence = call.sequence(0);
  const std::int64_t position = position_in(call, 2, std::ssize(sequence));
  if (position == std::ssize(sequence)) {
    sequence.push_back(call.input(1));
    return {sequence};
  }
  std::vector<Value> values = sequence.values();
  values.insert(values.begin() + position, call.input(1));
  return {Sequence(std::move(values))};
}

Items lower_sequence_erase(const Call& call) {
  std::vector<Value> values = call.sequence(0).values();
  values.erase(values.begin() + position_in(call, 1, std::ssize(values) - 1));
  return {Sequence(std::move(values))};
}

Items lower_split_to_sequence(const Call& call) {
  const Value& x = call.input(0);
  const std::int64_t axis = call.integer("axis", 0);
  if (call.has_input(1) && call.input(1).rank() > 0)
    return {split(x, axis, call.known_integers(1))};

  const std::int64_t length = call.has_input(1) ? call.known_integer(call.input(1)) : 1;
  BRAID_REQUIRE(length > 0, "the parts cannot have a length of {}", length);
  if (std::cmp_greater(x.size(axis) / length, most_tensors))
    fail<UnsupportedError>("it gives more than {} tensors", most_tensors);
  const bool keeps_axis = call.has_input(1) || call.flag("keepdims", true);
  Sequence parts;
  for (std::int64_t start = 0; start < x.size(axis); start += length) {
    parts.push_back(keeps_axis ? x.slice(axis, start, start + length) : x.select(axis, start));
  }
  return {parts};
}

Items lower_concat_from_sequence(const Call& call) {
  const auto axis = call.get<std::int64_t>("axis");
  const std::vector<Value> parts = call.sequence(0).values();
  return {call.flag("new_axis") ? stack(parts, axis) : concat(parts, axis)};
}

}  // namespace

std::int64_t sequence_position(std::int64_t position, std::int64_t length, std::int64_t last) {
  BRAID_REQUIRE(position >= -length && position <= last && last >= 0,
                "position {} is out of range for a sequence of {}", position, length);
  return position < 0 ? position + length : position;
}

OperatorRules sequence_rules() {
  constexpr std::size_t many = OperatorRule::any_number;
  return {
      {"ConcatFromSequence", 11, 1, lower_concat_from_sequence, {"axis", "new_axis"}},
      {"SequenceAt", 11, 2, lower_sequence_at},
      {"SequenceConstruct", 11, many, lower_sequence_construct},
      {"SequenceEmpty", 11, 0, lower_sequence_empty, {element_type("dtype")}},
      {"SequenceErase", 11, 2, lower_sequence_erase},
      {"SequenceInsert", 11, 3, lower_sequence_insert},
      {"SequenceLength", 11, 1, lower_sequence_length},
      {"SplitToSequence", 11, 2, lower_split_to_sequence, {"axis", "keepdims"}},
  };
}

}  // namespace braid::onnx_import
