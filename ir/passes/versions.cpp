// The part of Rewrite that turns writes to mutable tensors into values, and back.

#include <braid/ir/operator.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <numeric>

namespace braid::passes {

void Rewrite::number_versions() {
  std::vector<TensorId> current(tensors_.size());
  std::iota(current.begin(), current.end(), 0);
  const auto must_be_stored = [&](TensorId id) {
    if (current[id] != id) tensor(current[id]).role = Role::State;
  };
  for (InstructionSlot& slot : slots_) {
    for (View& input : slot.instruction.inputs) input.tensor = current[input.tensor];
    for (View& output : slot.instruction.outputs) {
      if (!is_mutable(output)) continue;
      // A task may write less than it declares.
      if (!is_whole(output) || is_opaque(slot.instruction)) must_be_stored(output.tensor);
      const Tensor& first = tensor(output.tensor);
      add_tensor({.type = first.type, .is_mutable = true, .on_host = first.on_host}).home =
          output.tensor;
      current[output.tensor] = tensors_.size() - 1;
      output.tensor = tensors_.size() - 1;
    }
  }
  for (TensorId id = 0; id < current.size(); ++id) {
    if (tensor(id).role != Role::Temporary) must_be_stored(id);
  }
}

TensorId Rewrite::previous_version(TensorId id) const {
  const std::set<TensorId>& versions = tensors_[home(id)].versions;
  const auto self = versions.lower_bound(id);
  return self == versions.begin() ? home(id) : *std::prev(self);
}

/// What would overwrite an input before `reader`, in the place of `id`, has read it.
std::optional<InstructionId> Rewrite::overwriter(InstructionId id, const Instruction& reader,
                                                 std::size_t input) const {
  if (!is_mutable(reader.inputs[input]) || is_opaque(reader)) return std::nullopt;
  const View& read = reader.inputs[input];
  const std::set<TensorId>& versions = tensors_[home(read.tensor)].versions;
  for (auto next = versions.upper_bound(read.tensor); next != versions.end(); ++next) {
    const InstructionId writer = *writers(*next).begin();
    if (!is_before(writer, id)) break;
    const bool is_absorbed =
        sole_consumer(writer) == id && std::ranges::count(reader.inputs, *next, &View::tensor) == 0;
    if (!is_absorbed) return writer;
  }
  for (std::size_t i = 0; i < reader.outputs.size(); ++i) {
    const View& output = reader.outputs[i];
    if (home(output.tensor) != home(read.tensor)) continue;
    View stored = read;
    stored.tensor = output.tensor;
    if (!(can_overwrite(reader, input, i) && same_elements(stored, output)) &&
        overlaps(stored, output))
      return id;
  }
  return std::nullopt;
}

bool Rewrite::can_run_at(InstructionId id, const Instruction& instruction) const {
  for (std::size_t i = 0; i < instruction.inputs.size(); ++i) {
    if (overwriter(id, instruction, i)) return false;
  }
  return true;
}

void Rewrite::keep_overwritten_versions() {
  for (InstructionId id = 0; id < slots_.size(); ++id) {
    if (slots_[id].is_erased) continue;
    std::vector<View>& inputs = slots_[id].instruction.inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto writer = overwriter(id, (*this)[id], i);
      if (!writer) continue;
      const View read = inputs[i];
      inputs[i] = copy_before(*writer, read, read.dtype, storage_order(read), read.rank());
    }
  }
}

void Rewrite::store_versions() {
  keep_overwritten_versions();
  std::vector<Tensor> stored;
  std::vector<TensorId> stored_in;
  stored_in.reserve(tensors_.size());
  for (TensorSlot& slot : tensors_) {
    stored_in.push_back(slot.home.value_or(stored.size()));
    if (!slot.home) stored.push_back(std::move(slot.tensor));
  }
  program_.tensors = std::move(stored);
  for (InstructionSlot& slot : slots_) {
    for (View& view : slot.instruction.inputs) view.tensor = stored_in[view.tensor];
    for (View& view : slot.instruction.outputs) view.tensor = stored_in[view.tensor];
  }
}

}  // namespace braid::passes
