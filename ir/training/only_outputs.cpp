#include <braid/ir/passes/passes.h>
#include <braid/ir/require.h>
#include <braid/ir/training/origins.h>
#include <braid/ir/training/parameters.h>
#include <braid/ir/training/step.h>

#include <algorithm>
#include <set>

namespace braid::training {
namespace {

std::set<std::string> constant_names(const Program& program) {
  std::set<std::string> names;
  for (const NamedConstant& constant : named_constants(program)) names.insert(constant.name);
  for (const Tensor& tensor : program.tensors) {
    if (tensor.role == Role::Constant) names.insert(tensor.name);
  }
  return names;
}

/// So that weights for the whole model still fit what is left of it.
void note_dropped(Program& program, std::set<std::string> names) {
  for (const std::string& name : constant_names(program)) names.erase(name);
  if (names.empty()) return;
  Origins origins = origins_of(program);
  for (const std::string& name : names) {
    origins.omitted[name] = {};
    const auto origin = origins.constants.find(name);
    if (origin == origins.constants.end()) continue;
    if (!origin->second.transpose_of.empty()) origins.omitted[origin->second.transpose_of] = {};
    origins.constants.erase(origin);
  }
  program.origins = std::make_shared<const Origins>(std::move(origins));
}

}  // namespace

Program only_outputs(Program program, const std::vector<std::string>& names) {
  validate(program);
  const auto name_of = [&](TensorId id) { return program.tensors[id].name; };
  for (const std::string& name : names) {
    BRAID_REQUIRE(std::ranges::count(program.outputs, name, name_of) > 0,
                  "the program has no output named '{}'", name);
  }
  std::set<std::string> constants = constant_names(program);
  const auto demote = [&](std::vector<TensorId>& list, const auto& is_dropped) {
    for (const TensorId id : list) {
      if (is_dropped(id)) program.tensors[id].role = Role::Temporary;
    }
    std::erase_if(list, is_dropped);
    program = passes::remove_unused(std::move(program));
  };
  demote(program.outputs, [&](TensorId id) { return std::ranges::count(names, name_of(id)) == 0; });

  std::vector<bool> is_touched(program.tensors.size(), false);
  for (const Instruction& instruction : program.instructions) {
    for (const View& view : instruction.inputs) is_touched[view.tensor] = true;
    for (const View& view : instruction.outputs) is_touched[view.tensor] = true;
  }
  demote(program.inputs, [&](TensorId id) { return !is_touched[id]; });
  note_dropped(program, std::move(constants));
  return program;
}

}  // namespace braid::training
