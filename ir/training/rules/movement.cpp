// Operators that only move elements: those of assembly.h and indexing.h.

#include <braid/ir/operators/assembly.h>
#include <braid/ir/operators/indexing.h>
#include <braid/ir/require.h>
#include <braid/ir/training/rules/rules.h>

namespace braid::training {
namespace {

/// The instruction as if it had written the gradient.
Instruction onto_gradient(const Backward& backward) {
  Instruction instruction = backward.instruction;
  instruction.outputs = {backward.gradient.view()};
  return instruction;
}

/// `first`, and then `indices`.
std::vector<Value> with_indices(std::vector<Value> first, const std::vector<Value>& indices) {
  first.insert(first.end(), indices.begin(), indices.end());
  return first;
}

Value scatter(const Value& data, const Value& updates, const std::vector<Value>& indices) {
  return data.builder().call(op::scatter, with_indices({data, updates}, indices))[0];
}

/// What `data` holds at the places that a scatter with these indices would write.
Value gather_back(const Value& data, const std::vector<Value>& indices) {
  const std::int64_t axis = indices[0].rank() - 1;
  Shape shape = data.shape();
  shape.insert(shape.begin() + axis, indices[0].size(-1));
  const Value rows = data.unsqueeze(axis).broadcast_to(shape);
  return data.builder().call(op::gather, with_indices({rows}, indices))[0];
}

void of_concat(const Backward& backward) {
  const std::vector<View> parts = concat_parts(onto_gradient(backward));
  for (std::size_t i = 0; i < parts.size(); ++i)
    backward.give(i, Value(backward.builder(), parts[i]));
}

void of_pad(const Backward& backward) {
  Builder& builder = backward.builder();
  const Value inside(builder, padded_part(onto_gradient(backward)));
  backward.give(0, inside);
  if (!backward.wants(1)) return;
  const Value zeros = builder.scalar(0, backward.wide()).broadcast_to(inside.shape());
  const Value border = builder.call(op::pad, {zeros, builder.scalar(1, backward.wide())},
                                    backward.instruction.attributes)[0];
  backward.give(1, broadcast(backward.instruction.inputs[1], border.shape()),
                Term(backward.gradient) * border);
}

/// The axes along which the data is shared become the scatter's one axis of updates.
void of_gather(const Backward& backward) {
  const View& data = backward.instruction.inputs[0];
  const std::int64_t rank = backward.gradient.rank();
  const Axes shared = shared_axes(data, rank);
  const Axes kept = other_axes(shared, rank);
  const Shape shape = join({select_axes(data, kept).shape, {select_axes(data, shared).size()}});

  const auto fold = [&](const Value& value) {
    // An axis that is only broadcast must not be spelt out if the reshape has to copy.
    Value narrow = value.permute(join({kept, shared}));
    Shape narrow_shape = shape;
    for (std::int64_t axis = 0; axis < std::ssize(kept); ++axis) {
      if (narrow.view().strides[axis] != 0) continue;
      narrow = narrow.slice(axis, 0, 1);
      narrow_shape[axis] = 1;
    }
    return narrow.reshape(narrow_shape).broadcast_to(shape);
  };
  std::vector<Value> indices;
  for (std::size_t i = 1; i < backward.instruction.inputs.size(); ++i)
    indices.push_back(fold(backward.input(i)));
  const Value updates = fold(backward.gradient);
  const Value table(backward.builder(), select_axes(data, other_axes(shared, data.rank())));
  backward.give(0, table.view(), scatter_into_zeros(table, updates, indices));
}

void of_scatter(const Backward& backward) {
  const std::optional<Opcode> reduction = reduction_of(backward.instruction);
  if (reduction && reduction != op::add)
    fail<UnsupportedError>("it has no gradient with the reduction '{}'", to_string(*reduction));
  Builder& builder = backward.builder();
  const Value& gradient = backward.gradient;
  const Shape shape = backward.input(1).shape();
  std::vector<Value> indices;
  for (std::size_t i = 2; i < backward.instruction.inputs.size(); ++i)
    indices.push_back(backward.input(i));
  const Value gathered = gather_back(gradient, indices);
  if (reduction == op::add) {
    backward.give(0, gradient);
    backward.give(1, gathered);
    return;
  }
  const Value zeros = builder.scalar(0, gradient.dtype()).broadcast_to(shape);
  backward.give(0, scatter(gradient, zeros, indices));

  // Of several updates of one element, only the last counts.
  const Value turns = compose::iota(builder, shape.back()).broadcast_to(shape);
  const Value last =
      scatter(builder.scalar(0, DType::Int64).broadcast_to(gradient.shape()), turns, indices);
  backward.give(1, where(equal(gather_back(last, indices), turns), gathered, 0));
}

}  // namespace

Value scatter_into_zeros(const Value& model, const Value& updates,
                         const std::vector<Value>& indices) {
  Builder& builder = model.builder();
  Value result = buffer_like(model, arithmetic_type(model.dtype()));
  const Value zeros = builder.scalar(0, result.dtype()).broadcast_to(model.shape());
  builder.call_into(op::scatter, with_indices({zeros, updates}, indices), {result},
                    {attr::reduction(std::string(to_string(op::add)))});
  return result;
}

Rules movement_rules() {
  return {{op::concat, of_concat},
          {op::pad, of_pad},
          {op::gather, of_gather},
          {op::scatter, of_scatter}};
}

}  // namespace braid::training
