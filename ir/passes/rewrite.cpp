#include <braid/ir/element.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <iterator>
#include <utility>

namespace braid::passes {

bool contains(const Program& program, Opcode opcode) {
  return std::ranges::count(program.instructions, opcode, &Instruction::opcode) > 0;
}

Rewrite::Rewrite(Program program)
    : program_(std::move(program)), original_count_(program_.instructions.size()) {
  for (Tensor& tensor : program_.tensors) {
    tensors_.push_back({tensor, Instructions(&memory_), Instructions(&memory_)});
    has_versions_ = has_versions_ || tensor.is_mutable;
  }
  for (Instruction& instruction : program_.instructions) {
    for (const InstructionId earlier : instruction.after) slots_[earlier].is_awaited = true;
    slots_.push_back({instruction});
  }
  if (has_versions_) number_versions();
  for (InstructionId id = 0; id < original_count_; ++id) link(id);
}

std::vector<InstructionId> Rewrite::ids() const {
  std::vector<InstructionId> order;
  order.reserve(slots_.size());
  for (InstructionId id = 0; id < original_count_; ++id) list(id, order);
  return order;
}

std::optional<double> Rewrite::scalar_value(const View& view) const {
  if (!is_constant(view) || !is_floating(view.dtype) || distinct_elements(view) != 1)
    return std::nullopt;
  return with_element_type(view.dtype, [&]<class T>(T) {
    return convert<double>(tensor(view.tensor).value.elements<T>()[view.offset]);
  });
}

bool Rewrite::is_before(InstructionId a, InstructionId b) const {
  if (slots_[a].anchor == slots_[b].anchor) return a < b;
  if (a > b) return slots_[a].anchor == b || is_before(*slots_[a].anchor, b);
  return is_before(a, *slots_[b].anchor);
}

bool Rewrite::is_pure(InstructionId id) const {
  const InstructionSlot& slot = slots_[id];
  return !slot.is_erased && !slot.is_awaited && !slot.has_effects;
}

bool Rewrite::is_whole(const View& view) const {
  const std::int64_t size = view.size();
  return size > 0 && size == element_count(tensor(view.tensor).type.shape) && is_dense(view);
}

bool Rewrite::defines_temporary(InstructionId id) const {
  const std::vector<View>& outputs = slots_[id].instruction.outputs;
  return is_pure(id) && outputs.size() == 1 && tensor(outputs[0].tensor).role == Role::Temporary &&
         is_whole(outputs[0]);
}

std::optional<InstructionId> Rewrite::producer(TensorId id) const {
  if (writers(id).size() != 1 || !defines_temporary(*writers(id).begin())) return std::nullopt;
  return *writers(id).begin();
}

bool Rewrite::arrives_in_parts(TensorId id) const {
  if (writers(id).size() != 1) return !writers(id).empty();
  const Instruction& writer = (*this)[*writers(id).begin()];
  return writer.opcode == op::concat || (tensor(id).is_mutable && !is_whole(writer.outputs[0]));
}

std::optional<InstructionId> Rewrite::sole_consumer(InstructionId id) const {
  if (!defines_temporary(id)) return std::nullopt;
  const auto& consumers = readers(slots_[id].instruction.outputs[0].tensor);
  if (consumers.size() != 1 || !is_pure(*consumers.begin())) return std::nullopt;
  return *consumers.begin();
}

View Rewrite::add_temporary(const TensorType& type, Axes order) {
  if (order.empty()) order = all_axes(std::ssize(type.shape));
  const TensorType stored = select_axes(whole_view(0, type), order).type();
  add_tensor({.type = stored});
  return select_axes(whole_view(tensors_.size() - 1, stored), inverse_permutation(order));
}

View Rewrite::add_constant(Array value) {
  View view = add_temporary(value.type());
  tensor(view.tensor).role = Role::Constant;
  tensor(view.tensor).value = std::move(value);
  return view;
}

void Rewrite::replace(InstructionId id, Instruction instruction) {
  unlink(id);
  slots_[id].instruction = std::move(instruction);
  slots_[id].positions.clear();
  link(id);
}

void Rewrite::erase(InstructionId id) {
  unlink(id);
  slots_[id].is_erased = true;
}

Instruction Rewrite::take(InstructionId id) {
  erase(id);
  return std::move(slots_[id].instruction);
}

bool Rewrite::redirect_readers(const View& whole, const View& partner,
                               const std::function<bool(const Instruction&)>& is_acceptable) {
  // Operands change in place, because a concat of thousands may be redirected once for each.
  const TensorId source = whole.tensor;
  const TensorId destination = partner.tensor;
  std::vector<std::pair<View*, View>> originals;
  const auto redirect = [&](InstructionId id) {
    Instruction& reader = slots_[id].instruction;
    if (is_opaque(reader)) return false;  // It relies on the strides that it was written for.
    for (const std::size_t i : positions_of(id, source)) {
      const std::optional<View> moved = carry_over(reader.inputs[i], whole, partner);
      if (!moved) return false;
      originals.emplace_back(&reader.inputs[i], std::exchange(reader.inputs[i], *moved));
      if (overwriter(id, reader, i)) return false;
    }
    return !is_acceptable || is_acceptable(reader);
  };
  for (const InstructionId id : readers(source)) {
    if (redirect(id)) continue;
    for (auto& [input, original] : originals) *input = std::move(original);
    return false;
  }
  for (const InstructionId id : std::exchange(tensors_[source].readers, Instructions(&memory_))) {
    tensors_[destination].readers.insert(id);
    for (const std::size_t i : std::exchange(positions_of(id, source), {}))
      positions_of(id, destination).push_back(i);
    if (is_fixed(partner)) {
      link_outputs(id);
    } else {  // There is no need to look at the other inputs.
      for (const View& output : slots_[id].instruction.outputs)
        tensors_[output.tensor].is_made_from_constants = false;
    }
  }
  return true;
}

InstructionId Rewrite::insert_before(InstructionId id, Instruction instruction) {
  instruction.name = slots_[id].instruction.name;
  instruction.category = slots_[id].instruction.category;
  instruction.after = slots_[id].instruction.after;
  const InstructionId added = slots_.size();
  slots_.push_back(
      {.instruction = added_instructions_.emplace_back(std::move(instruction)), .anchor = id});
  slots_[id].inserted_before.push_back(added);
  link(added);
  return added;
}

View Rewrite::compute_before(InstructionId id, Opcode opcode, std::vector<View> inputs, DType dtype,
                             Attributes attributes) {
  Instruction instruction{opcode, std::move(inputs), {}, std::move(attributes)};
  View result = add_temporary({dtype, infer_results(instruction)[0].shape});
  instruction.outputs = {result};
  insert_before(id, std::move(instruction));
  return result;
}

View Rewrite::copy_before(InstructionId id, const View& view, DType dtype, const Axes& order,
                          std::int64_t broadcast_axes) {
  View source = view;
  for (std::int64_t axis = 0; axis < broadcast_axes; ++axis) {
    if (view.strides[axis] == 0) source.shape[axis] = 1;
  }
  const View copy = add_temporary({dtype, source.shape}, order);
  insert_before(id, {op::copy, {source}, {copy}});
  return broadcast(copy, view.shape);
}

Program Rewrite::finish() {
  if (has_versions_) {
    store_versions();
  } else {
    std::ranges::move(added_tensors_, std::back_inserter(program_.tensors));
  }
  const std::vector<InstructionId> order = ids();
  if (order.size() == original_count_ && added_instructions_.empty()) return std::move(program_);
  std::vector<InstructionId> new_id(slots_.size());
  // Most passes only remove some, and the rest can then close up where they are.
  std::vector<Instruction> grown(added_instructions_.empty() ? 0 : order.size());
  std::vector<Instruction>& list = added_instructions_.empty() ? program_.instructions : grown;
  for (InstructionId place = 0; place < order.size(); ++place) {
    check_interrupt();
    Instruction& instruction = slots_[order[place]].instruction;
    new_id[order[place]] = place;
    for (InstructionId& earlier : instruction.after) earlier = new_id[earlier];
    if (&instruction != &list[place]) list[place] = std::move(instruction);
  }
  list.resize(order.size());
  if (&list == &grown) program_.instructions = std::move(grown);
  return std::move(program_);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the check misses the move.
Rewrite::TensorSlot& Rewrite::add_tensor(Tensor tensor) {
  tensors_.push_back({added_tensors_.emplace_back(std::move(tensor)), Instructions(&memory_),
                      Instructions(&memory_)});
  return tensors_.back();
}

std::vector<std::size_t>& Rewrite::positions_of(InstructionId reader, TensorId tensor) {
  InstructionSlot& slot = slots_[reader];
  if (slot.positions.empty()) {
    const std::vector<View>& inputs = slot.instruction.inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) slot.positions[inputs[i].tensor].push_back(i);
  }
  return slot.positions[tensor];
}

void Rewrite::link(InstructionId id) {
  check_interrupt();
  const Instruction& instruction = slots_[id].instruction;
  const auto is_on_host = [&](const View& view) { return tensor(view.tensor).on_host; };
  // Passes know of only one result for elementwise work.
  slots_[id].has_effects = !instruction.after.empty() || is_opaque(instruction) ||
                           instruction.opcode == op::update ||
                           std::ranges::any_of(instruction.inputs, is_on_host) ||
                           std::ranges::any_of(instruction.outputs, is_on_host);
  for (const View& view : instruction.inputs) {
    Instructions& readers = tensors_[view.tensor].readers;
    readers.insert(readers.end(), id);
  }
  link_outputs(id);
}

void Rewrite::link_outputs(InstructionId id) {
  const Instruction& instruction = slots_[id].instruction;
  const bool has_fixed_inputs =
      std::ranges::all_of(instruction.inputs, [&](const View& view) { return is_fixed(view); });
  for (const View& view : instruction.outputs) {
    tensors_[view.tensor].writers.insert(id);
    tensors_[view.tensor].is_made_from_constants =
        has_fixed_inputs && defines_temporary(id) && !is_mutable(view);
    if (!is_mutable(view)) continue;
    std::set<TensorId>& versions = tensors_[home(view.tensor)].versions;
    versions.insert(versions.end(), view.tensor);
  }
}

void Rewrite::unlink(InstructionId id) {
  check_interrupt();
  for (const View& view : slots_[id].instruction.inputs) tensors_[view.tensor].readers.erase(id);
  for (const View& view : slots_[id].instruction.outputs) {
    tensors_[view.tensor].writers.erase(id);
    if (writers(view.tensor).empty()) tensors_[home(view.tensor)].versions.erase(view.tensor);
  }
}

void Rewrite::list(InstructionId id, std::vector<InstructionId>& order) const {
  for (const InstructionId inserted : slots_[id].inserted_before) list(inserted, order);
  if (!slots_[id].is_erased) order.push_back(id);
}

}  // namespace braid::passes
