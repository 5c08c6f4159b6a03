#include <braid/ir/array_view.h>
#include <braid/ir/onnx/growth/reserves.h>
#include <braid/ir/onnx/known_values.h>
#include <braid/ir/onnx/limits.h>
#include <braid/ir/operator.h>
#include <braid/ir/require.h>
#include <braid/ir/training/origins.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <set>

namespace braid::onnx_import {

bool KnownValues::is_constant(const Value& value) {
  if (const Tensor& tensor = program_.tensors[value.view().tensor]; tensor.role == Role::Constant)
    return !may_change(tensor);
  catch_up();
  return !origins_[value.view().tensor].varies;
}

Array KnownValues::evaluate(const Value& value) {
  const View& view = value.view();
  if (view.size() == 0) return Array(view.type());
  check_table_size(static_cast<double>(view.size()));
  if (const Tensor& tensor = program_.tensors[view.tensor]; tensor.role == Role::Constant)
    return copy_of(values_.try_emplace(view.tensor, tensor.value).first->second, view);
  catch_up();
  for (const InstructionId id : prepare(value)) {
    const Instruction& instruction = program_.instructions[id];
    if (is_opaque(instruction)) {  // A custom operator's own code runs only as part of a plan.
      fail<UnsupportedError>(
          "a shape or condition depends on the result of {}, so it is not known at compile time",
          describe_instruction(program_, id));
    }
    if (instruction.outputs[0].size() == 0) continue;
    if (work_of(instruction).operations > most_operations_for_a_shape) {
      fail<UnsupportedError>("a shape or condition depends on {}, which takes over 2^36 operations",
                             describe_instruction(program_, id));
    }
    std::vector<std::byte*> operands;
    for (const View& operand : operands_of(instruction)) {
      operands.push_back(operand.size() == 0 ? nullptr
                                             : address_of(values_.at(operand.tensor), operand));
    }
    evaluator_.evaluate(instruction, operands);
  }
  return copy_of(values_.at(view.tensor), view);
}

std::vector<std::string> KnownValues::used_constants() const {
  std::vector<std::string> names;
  for (const auto& [id, value] : values_) {
    if (program_.tensors[id].role == Role::Constant) names.push_back(program_.tensors[id].name);
  }
  return names;
}

bool KnownValues::may_change(const Tensor& tensor) const {
  if (tensor.role == Role::Input || tensor.role == Role::State) return true;
  if (tensor.role != Role::Constant || weights_ == nullptr) return false;
  const auto weight = weights_->constants.find(tensor.name);
  return weight != weights_->constants.end() &&
         weight->second.kind != training::Origin::Kind::Fixed;
}

void KnownValues::catch_up() {
  for (TensorId id = origins_.size(); id < program_.tensors.size(); ++id) {
    origins_.push_back({.varies = may_change(program_.tensors[id])});
  }
  for (; instructions_seen_ < program_.instructions.size(); ++instructions_seen_) {
    const Instruction& instruction = program_.instructions[instructions_seen_];
    const bool varies =
        is_opaque(instruction) || std::ranges::any_of(instruction.inputs, [&](const View& input) {
          return origins_[input.tensor].varies;
        });
    for (const View& output : instruction.outputs) {
      origins_[output.tensor].writers.push_back(instructions_seen_);
      origins_[output.tensor].varies |= varies;
    }
  }
}

void KnownValues::pin(TensorId input) {
  const Tensor& tensor = program_.tensors[input];
  if (element_count(tensor.type.shape) > largest_pinned_input) {
    fail<UnsupportedError>(
        "a shape or condition depends on the data in input '{}', so it is not known at compile "
        "time; Braid compiles in the values of inputs with at most {} elements",
        tensor.name, largest_pinned_input);
  }
  if (tensor.name == Reserves::rows_input)
    fail<UnsupportedError>("a shape or condition depends on the length of a cache");
  const auto given = given_.find(tensor.name);
  BRAID_REQUIRE(given != given_.end(),
                "a shape or condition depends on the value of input '{}'; give that input",
                tensor.name);
  values_[input] = pinned_[tensor.name] = given->second.converted(tensor.type.dtype);
}

std::vector<InstructionId> KnownValues::prepare(const Value& wanted) {
  std::set<InstructionId> needed;
  for (std::vector<TensorId> pending = {wanted.view().tensor}; !pending.empty();) {
    const TensorId id = pending.back();
    pending.pop_back();
    if (values_.contains(id)) continue;
    const Tensor& tensor = program_.tensors[id];
    if (tensor.role == Role::Input) {
      pin(id);
      continue;
    }
    if (tensor.role == Role::State) {
      fail<UnsupportedError>(
          "a shape or condition depends on the state '{}', so it is not known at compile time",
          tensor.name);
    }
    values_[id] = tensor.role == Role::Constant ? tensor.value : Array(tensor.type);
    for (const InstructionId writer : origins_[id].writers) {
      needed.insert(writer);
      for (const View& operand : operands_of(program_.instructions[writer])) {
        if (operand.size() > 0) pending.push_back(operand.tensor);
      }
    }
  }
  return {needed.begin(), needed.end()};
}

}  // namespace braid::onnx_import
