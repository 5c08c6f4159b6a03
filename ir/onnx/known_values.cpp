#include <braid/ir/array_view.h>
#include <braid/ir/onnx/growth/reserves.h>
#include <braid/ir/onnx/known_values.h>
#include <braid/ir/onnx/limits.h>
#include <braid/ir/operator.h>
#include <braid/ir/region.h>
#include <braid/ir/require.h>
#include <braid/ir/training/origins.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <set>

namespace braid::onnx_import {
namespace {

[[noreturn]] void depends_on(const std::string& what) {
  fail<DependsOnDataError>("a shape or condition depends on {}, so it is not known at compile time",
                           what);
}

bool is_whole(const Program& program, const View& view) {
  return distinct_elements(view) == element_count(program.tensors[view.tensor].type.shape);
}

/// Whether other values of `input` are sure to give another result.
bool keeps_values(const Instruction& instruction, const View& input) {
  if (instruction.opcode != op::copy && instruction.opcode != op::concat) return false;
  const DType result = instruction.outputs[0].dtype;
  return result == input.dtype || (!is_floating(input.dtype) && result != DType::Bool);
}

}  // namespace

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
  if (tensor.role == Role::Input || tensor.is_mutable) return true;
  if (tensor.role != Role::Constant || weights_ == nullptr) return false;
  const auto weight = weights_->constants.find(tensor.name);
  return weight != weights_->constants.end() &&
         weight->second.kind != training::Origin::Kind::Fixed;
}

void KnownValues::forget_from(InstructionId first) {
  instructions_seen_ = std::min(instructions_seen_, first);
}

void KnownValues::catch_up() {
  for (TensorId id = origins_.size(); id < program_.tensors.size(); ++id) {
    origins_.push_back({.varies = may_change(program_.tensors[id])});
  }
  for (; instructions_seen_ < program_.instructions.size(); ++instructions_seen_) {
    const Instruction& instruction = program_.instructions[instructions_seen_];
    bool varies = is_opaque(instruction);
    bool is_computed = varies;
    for (const View& input : instruction.inputs) {
      if (!origins_[input.tensor].varies || input.size() == 0) continue;
      varies = true;
      is_computed = is_computed || origins_[input.tensor].is_computed ||
                    !is_whole(program_, input) || !keeps_values(instruction, input);
    }
    for (const View& output : instruction.outputs) {
      Origin& origin = origins_[output.tensor];
      origin.writers.push_back(instructions_seen_);
      origin.varies |= varies;
      origin.is_computed |= is_computed;
    }
  }
}

void KnownValues::pin(TensorId input) {
  const Tensor& tensor = program_.tensors[input];
  const auto given = given_.find(tensor.name);
  BRAID_REQUIRE(given != given_.end(),
                "a shape or condition depends on the value of input '{}'; give that input",
                tensor.name);
  values_[input] = pinned_[tensor.name] = given->second.converted(tensor.type.dtype);
}

void KnownValues::require_known(TensorId id, const Value& wanted) const {
  const Tensor& tensor = program_.tensors[id];
  if (tensor.role == Role::State) depends_on(fmt::format("the state '{}'", tensor.name));
  if (tensor.is_mutable) depends_on("a value that a loop carries");
  for (const InstructionId writer : origins_[id].writers) {
    if (is_opaque(program_.instructions[writer]))
      depends_on("the result of " + describe_instruction(program_, writer));
  }
  if (tensor.role != Role::Input) return;
  if (tensor.name == Reserves::rows_input)
    fail<UnsupportedError>("a shape or condition depends on the length of a cache");
  if (element_count(tensor.type.shape) > largest_pinned_input) {
    fail<DependsOnDataError>(
        "a shape or condition depends on the data in input '{}', so it is not known at compile "
        "time; Braid compiles in the values of inputs with at most {} elements",
        tensor.name, largest_pinned_input);
  }
  const View& size = wanted.view();
  const bool is_the_size = !origins_[size.tensor].is_computed && is_whole(program_, size);
  if (pinning_ == Pinning::None || (pinning_ == Pinning::Sizes && !is_the_size))
    depends_on(fmt::format("the data in input '{}'", tensor.name));
}

/// Changes nothing until it has found that all can be known, because a caller may go on without.
std::vector<InstructionId> KnownValues::prepare(const Value& wanted) {
  std::set<InstructionId> needed;
  std::set<TensorId> missing;
  for (std::vector<TensorId> pending = {wanted.view().tensor}; !pending.empty();) {
    const TensorId id = pending.back();
    pending.pop_back();
    if (values_.contains(id) || !missing.insert(id).second) continue;
    require_known(id, wanted);
    for (const InstructionId writer : origins_[id].writers) {
      needed.insert(writer);
      for_each_operand(program_.instructions[writer], [&](const View& operand) {
        if (operand.size() > 0) pending.push_back(operand.tensor);
      });
    }
  }
  for (const TensorId id : missing) {
    if (program_.tensors[id].role == Role::Input) pin(id);
  }
  for (const TensorId id : missing) {
    const Tensor& tensor = program_.tensors[id];
    if (tensor.role != Role::Input)
      values_[id] = tensor.role == Role::Constant ? tensor.value : Array(tensor.type);
  }
  return {needed.begin(), needed.end()};
}

}  // namespace braid::onnx_import
