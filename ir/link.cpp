#include <braid/ir/link.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <map>
#include <utility>

namespace braid {

Program link(Program first, Program second) {
  // By the role and the name of what they join in `second`.
  std::map<std::pair<Role, std::string>, TensorId> offered;
  for (TensorId id = 0; id < first.tensors.size(); ++id) {
    const Tensor& tensor = first.tensors[id];
    if (tensor.role == Role::Output) offered[{Role::Input, tensor.name}] = id;
    if (tensor.role == Role::State) offered[{Role::State, tensor.name}] = id;
  }

  const TensorId first_new = first.tensors.size();
  std::vector<TensorId> ids;
  for (Tensor& tensor : second.tensors) {
    const bool can_join = tensor.role == Role::Input || tensor.role == Role::State;
    const auto found = can_join ? offered.find({tensor.role, tensor.name}) : offered.end();
    ids.push_back(found != offered.end() ? found->second : first.tensors.size());
    if (found == offered.end()) {
      first.tensors.push_back(std::move(tensor));
      continue;
    }
    Tensor& joined = first.tensors[found->second];
    BRAID_REQUIRE(joined.type == tensor.type, "'{}' is {} in one place and {} in another",
                  tensor.name, to_string(joined.type), to_string(tensor.type));
    if (joined.role == Role::Output) joined.role = Role::Temporary;
    joined.is_mutable = tensor.is_mutable;
  }

  std::erase_if(first.outputs, [&](TensorId id) { return first.tensors[id].role != Role::Output; });
  for (const TensorId id : second.inputs) {
    if (ids[id] >= first_new) first.inputs.push_back(ids[id]);
  }
  for (const TensorId id : second.outputs) first.outputs.push_back(ids[id]);
  const InstructionId earlier = first.instructions.size();
  for (Instruction& instruction : second.instructions) {
    for (View& view : instruction.inputs) view.tensor = ids[view.tensor];
    for (View& view : instruction.outputs) view.tensor = ids[view.tensor];
    for (InstructionId& id : instruction.after) id += earlier;
    first.instructions.push_back(std::move(instruction));
  }
  if (!first.origins) first.origins = std::move(second.origins);
  return first;
}

const Tensor* find_tensor(const Program& program, Role role, std::string_view name) {
  const auto found = std::ranges::find_if(program.tensors, [&](const Tensor& tensor) {
    return tensor.role == role && tensor.name == name;
  });
  return found != program.tensors.end() ? &*found : nullptr;
}

}  // namespace braid
