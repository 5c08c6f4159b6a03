#include <braid/ir/builder.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/ir/region.h>
#include <braid/ir/require.h>
#include <braid/ir/text/expressions.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <utility>

namespace braid {
namespace {

/// Following the inputs keeps a convolutional network channels-last from end to end.
Axes choose_order(const Instruction& instruction, std::int64_t rank) {
  const ResultOrder order = traits_of(instruction).result_order;
  if (order == ResultOrder::ChannelsLast) return channels_last_order(rank);
  if (order == ResultOrder::RowMajor) return all_axes(rank);
  const auto elements_read = [&](const View& view) {
    return view.rank() == rank ? distinct_elements(view) : -1;
  };
  return storage_order(*std::ranges::max_element(instruction.inputs, {}, elements_read));
}

template <class Action>
auto blaming(Instruction& instruction, Action&& action) {
  try {
    return action(instruction);
  } catch (const InputError& error) {
    fail("{}: {}", to_string(instruction.opcode), error.what());
  }
}

}  // namespace

Builder::Scope::Scope(Builder& builder, std::string_view name)
    : builder_(builder), outer_length_(builder.scope_.size()) {
  if (outer_length_ > 0) builder.scope_ += '/';
  builder.scope_ += name;
}

Value Builder::input(std::string name, TensorType type) {
  Value value = add_tensor({std::move(name), std::move(type), Role::Input});
  program_.inputs.push_back(value.view().tensor);
  return value;
}

Value Builder::mutable_input(std::string name, TensorType type) {
  Value value = input(std::move(name), std::move(type));
  program_.tensors.back().is_mutable = true;
  return value;
}

Value Builder::constant(Array value, std::string name) {
  TensorType type = value.type();
  return add_tensor({.name = std::move(name),
                     .type = std::move(type),
                     .role = Role::Constant,
                     .value = std::move(value)});
}

Value Builder::scalar(double value, DType dtype) {
  return constant(Array::from_doubles({dtype, {}}, {value}));
}

Value Builder::size_constant(Array value) {
  Value added = constant(std::move(value));
  program_.tensors.back().varies_with_sizes = true;
  return added;
}

Value Builder::state(std::string name, Array initial) {
  const TensorType type = initial.type();
  return add_tensor({.name = std::move(name),
                     .type = type,
                     .role = Role::State,
                     .is_mutable = true,
                     .value = std::move(initial)});
}

Value Builder::buffer(TensorType type) { return add_tensor({scope_, std::move(type)}); }

Value Builder::mutable_buffer(TensorType type) {
  return add_tensor({.name = scope_, .type = std::move(type), .is_mutable = true});
}

Value Builder::whole(TensorId tensor) {
  BRAID_REQUIRE(tensor < program_.tensors.size(), "there is no tensor {}", tensor);
  return {*this, whole_view(tensor, program_.tensors[tensor].type)};
}

void Builder::output(std::string name, const Value& value) {
  const View view = views_of({value})[0];
  const Tensor& source = program_.tensors[view.tensor];
  const bool can_hand_over = source.role == Role::Temporary && !source.is_mutable &&
                             !source.on_host && is_contiguous(view) &&
                             view.size() == element_count(source.type.shape);
  TensorId id = view.tensor;
  if (!can_hand_over) {
    const Value copy = buffer(view.type());
    assign(copy, value);
    id = copy.view().tensor;
  }
  program_.tensors[id] = {std::move(name), view.type(), Role::Output};
  program_.outputs.push_back(id);
}

std::vector<Value> Builder::call(OpcodeOrName opcode, const std::vector<Value>& inputs,
                                 Attributes attributes, Expression epilogue) {
  Instruction instruction = start(opcode, inputs, std::move(attributes), std::move(epilogue));
  std::vector<Value> results;
  for (const TensorType& type : blaming(instruction, infer_results)) {
    results.push_back(add_result(instruction, type));
  }
  instruction.outputs = views_of(results);
  append(std::move(instruction));
  return results;
}

InstructionId Builder::call_into(OpcodeOrName opcode, const std::vector<Value>& inputs,
                                 const std::vector<Value>& outputs, Attributes attributes,
                                 Expression epilogue) {
  Instruction instruction = start(opcode, inputs, std::move(attributes), std::move(epilogue));
  instruction.outputs = views_of(outputs);
  blaming(instruction, check_operands);
  return append(std::move(instruction));
}

InstructionId Builder::assign(const Value& target, const Value& source) {
  const Value staged =
      overlaps(target.view(), source.view()) ? call(op::copy, {source})[0] : source;
  return call_into(op::copy, {staged.broadcast_to(target.shape())}, {target});
}

std::vector<Value> Builder::host_task(const std::vector<Value>& inputs,
                                      const std::vector<TensorType>& results, HostTask task) {
  const auto on_host = [&](const TensorType& type) {
    return add_tensor({.name = scope_, .type = type, .on_host = true});
  };
  std::vector<Value> staged;
  for (const Value& input : inputs) {
    staged.push_back(on_host(input.view().type()));
    assign(staged.back(), input);
  }
  std::vector<Value> outputs;
  std::ranges::transform(results, std::back_inserter(outputs), on_host);

  Instruction instruction = start(op::host_task, staged);
  instruction.outputs = views_of(outputs);
  instruction.host_task = std::make_shared<const HostTask>(std::move(task));
  append(std::move(instruction));
  for (Value& output : outputs) output = call(op::copy, {output})[0];
  return outputs;
}

InstructionId Builder::device_task(std::shared_ptr<const DeviceTask> task,
                                   const std::vector<Value>& reads,
                                   const std::vector<Value>& writes) {
  Instruction instruction = start(op::device_task, reads);
  instruction.outputs = views_of(writes);
  instruction.device_task = std::move(task);
  blaming(instruction, check_operands);
  return append(std::move(instruction));
}

InstructionId Builder::last_instruction() const {
  BRAID_REQUIRE(!program_.instructions.empty(), "there is no instruction yet");
  return program_.instructions.size() - 1;
}

void Builder::order(InstructionId earlier, InstructionId later) {
  BRAID_REQUIRE(earlier < later && later < program_.instructions.size(),
                "instruction {} cannot wait for {}: an edge must follow program order", later,
                earlier);
  program_.instructions[later].after.push_back(earlier);
}

Program Builder::finish() {
  validate(program_);
  return std::exchange(program_, {});
}

Value Builder::add_tensor(Tensor tensor) {
  check_interrupt();
  static_cast<void>(tensor.type.bytes());
  View view = whole_view(program_.tensors.size(), tensor.type);
  program_.tensors.push_back(std::move(tensor));
  return {*this, std::move(view)};
}

Value Builder::add_result(const Instruction& instruction, const TensorType& type) {
  const Axes order = choose_order(instruction, std::ssize(type.shape));
  if (std::ranges::is_sorted(order)) return buffer(type);
  Shape stored;
  for (const std::int64_t axis : order) stored.push_back(type.shape[axis]);
  return buffer({type.dtype, stored}).permute(inverse_permutation(order));
}

std::vector<View> Builder::views_of(const std::vector<Value>& values) const {
  std::vector<View> views;
  views.reserve(values.size());
  for (const Value& value : values) {
    BRAID_REQUIRE(&value.builder() == this && value.view().tensor < program_.tensors.size(),
                  "a value belongs to another program");
    views.push_back(value.view());
  }
  return views;
}

Instruction Builder::start(Opcode opcode, const std::vector<Value>& inputs, Attributes attributes,
                           Expression epilogue) const {
  Instruction instruction{opcode, views_of(inputs), {}, std::move(attributes), scope_, category_};
  instruction.epilogue = std::move(epilogue);
  if (!instruction.attributes.empty()) blaming(instruction, text::read_expressions);
  return instruction;
}

InstructionId Builder::append(Instruction instruction) {
  check_interrupt();
  program_.instructions.push_back(std::move(instruction));
  return last_instruction();
}

}  // namespace braid
