// Branches, loops and sequences. All are resolved here, so that the program is a plain list.

#include <braid/ir/onnx/limits.h>
#include <braid/ir/onnx/operators/common.h>

#include <algorithm>

namespace braid::onnx_import {
namespace {

Items lower_if(const Call& call) {
  const bool condition = call.known_integer(call.input(0)) != 0;
  return call.lower(*call.get<Subgraph>(condition ? "then_branch" : "else_branch"), {});
}

/// What a loop that never runs gives for an output that it would have stacked.
Value no_iterations(Builder& builder, const Port& port) {
  BRAID_REQUIRE(port.dtype, "it never runs, and its body gives no type for '{}'", port.name);
  Shape shape = {0};
  for (const DeclaredSize& size : port.shape.value_or(std::vector<DeclaredSize>{})) {
    shape.push_back(size.fixed.value_or(0));
  }
  return builder.constant(Array({*port.dtype, shape}));
}

/// The body takes (iteration, condition, carried...) and gives (condition, carried..., stacked...).
Items lower_loop(const Call& call) {
  Builder& builder = call.builder();
  const Graph& body = *call.get<Subgraph>("body");
  Items carried(call.items().begin() + std::min<std::int64_t>(2, std::ssize(call.items())),
                call.items().end());
  BRAID_REQUIRE(body.outputs.size() > carried.size(), "its body needs at least {} outputs",
                carried.size() + 1);
  const std::size_t first_stacked = 1 + carried.size();
  std::vector<std::vector<Value>> stacked(body.outputs.size() - first_stacked);

  const std::int64_t trips = call.has_input(0) ? call.known_integer(call.input(0)) : INT64_MAX;
  Value condition = call.has_input(1) ? call.input(1) : builder.scalar(1, DType::Bool);
  for (std::int64_t i = 0; i < trips && call.known_integer(condition) != 0; ++i) {
    if (i == most_iterations) {
      fail<UnsupportedError>("loops are unrolled, and it runs more than {} times", most_iterations);
    }
    if (i * body.nodes.size() > most_nodes)
      fail<UnsupportedError>("unrolled, it has more than {} nodes", most_nodes);
    check_growth(builder);
    const Builder::Scope scope(builder, std::to_string(i));
    Items inputs = {integer_list(builder, {i}).reshape({}), condition};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Items outputs = call.lower(body, std::move(inputs));
    if (call.has_input(1)) condition = tensor_of(outputs[0]);
    std::copy_n(outputs.begin() + 1, carried.size(), carried.begin());
    for (std::size_t k = 0; k < stacked.size(); ++k)
      stacked[k].push_back(tensor_of(outputs[first_stacked + k]));
  }
  for (std::size_t k = 0; k < stacked.size(); ++k) {
    carried.emplace_back(stacked[k].empty()
                             ? no_iterations(builder, body.outputs[first_stacked + k])
                             : stack(stacked[k], 0));
  }
  return carried;
}

/// Input `index` as a position from 0 to `last`. Negative ones count from the sequence's end.
std::int64_t position_in(const Call& call, std::size_t index, std::int64_t last) {
  const std::int64_t length = std::ssize(call.sequence(0));
  const std::int64_t position =
      call.has_input(index) ? call.known_integer(call.input(index)) : last;
  BRAID_REQUIRE(position >= -length && position <= last && last >= 0,
                "position {} is out of range for a sequence of {}", position, length);
  return position < 0 ? position + length : position;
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

OperatorRules control_rules() {
  constexpr std::size_t many = OperatorRule::any_number;
  return {
      {"ConcatFromSequence", 11, 1, lower_concat_from_sequence, {"axis", "new_axis"}},
      {"If", 1, 1, lower_if, {"then_branch", "else_branch"}},
      {"Loop", 1, many, lower_loop, {"body"}},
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
