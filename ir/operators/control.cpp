// See control.h.

#include <braid/ir/in_context.h>
#include <braid/ir/operators/control.h>
#include <braid/ir/operators/definitions.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cstddef>
#include <vector>

namespace braid {
namespace {

/// The positions of the inputs that it updates.
std::vector<std::size_t> variables_of(const Program& body) {
  std::vector<std::size_t> variables;
  for (std::size_t i = 0; i < body.inputs.size(); ++i) {
    if (body.tensors.at(body.inputs[i]).is_mutable) variables.push_back(i);
  }
  return variables;
}

std::vector<TensorType> results_of(const Program& body, const Instruction& instruction) {
  BRAID_REQUIRE(body.inputs.size() == instruction.inputs.size(), "a body takes {} inputs, not {}",
                body.inputs.size(), instruction.inputs.size());
  for (std::size_t i = 0; i < body.inputs.size(); ++i) {
    const TensorType& type = body.tensors.at(body.inputs[i]).type;
    BRAID_REQUIRE(type == instruction.inputs[i].type(), "input {} of a body is {}, not {}", i,
                  to_string(type), to_string(instruction.inputs[i].type()));
  }
  std::vector<TensorType> results;
  results.reserve(instruction.outputs.size());
  for (const TensorId id : body.outputs) results.push_back(body.tensors.at(id).type);
  for (const std::size_t i : variables_of(body)) results.push_back(instruction.inputs[i].type());
  return results;
}

std::vector<TensorType> infer_control(const Instruction& instruction) {
  const bool is_loop = instruction.opcode == op::loop;
  const auto& bodies = instruction.bodies;
  BRAID_REQUIRE(bodies.size() == (is_loop ? 1 : 2) && bodies.front() && bodies.back(),
                "it needs {}", is_loop ? "one body" : "two bodies");
  const View& condition = instruction.inputs[0];
  BRAID_REQUIRE(condition.dtype == DType::Bool && condition.size() == 1,
                "its condition must be one bool, not {}", to_string(condition.type()));
  std::vector<TensorType> results = results_of(*bodies.front(), instruction);
  const std::vector<std::size_t> variables = variables_of(*bodies.front());
  BRAID_REQUIRE(results == results_of(*bodies.back(), instruction) &&
                    variables == variables_of(*bodies.back()),
                "its bodies must have outputs of the same types, and the same mutable inputs");
  BRAID_REQUIRE(is_loop == (!variables.empty() && variables[0] == 0),
                "its condition must {}be mutable in its body", is_loop ? "" : "not ");
  BRAID_REQUIRE(!is_loop || bodies[0]->outputs.empty(),
                "its body cannot have outputs; it gives its results in its mutable inputs");
  return results;
}

void validate_body(const Program& body) {
  validate(body);
  const auto is_foreign = [](const Tensor& one) { return one.role == Role::State || one.on_host; };
  BRAID_REQUIRE(std::ranges::none_of(body.tensors, is_foreign) &&
                    std::ranges::count(body.instructions, op::host_task, &Instruction::opcode) == 0,
                "a body cannot have a host task, or state of its own");
  for (const Instruction& instruction : body.instructions) {
    BRAID_REQUIRE(!instruction.device_task || !instruction.device_task->runs_alone,
                  "a task in a body cannot run alone");
  }
}

}  // namespace

bool has_loop(const Program& program) {
  return std::ranges::any_of(program.instructions, [](const Instruction& instruction) {
    return any_within(instruction, [](const Instruction& one) { return one.opcode == op::loop; });
  });
}

void validate_bodies(const Program& program, const Instruction& instruction) {
  for_each_operand(instruction, [&](const View& view) {
    const Tensor& tensor = program.tensors[view.tensor];
    BRAID_REQUIRE(!tensor.on_host && view.size() == element_count(tensor.type.shape) &&
                      (view.size() == 0 || is_contiguous(view)),
                  "it must take all of {}, in row-major order and on the device",
                  describe_tensor(program, view.tensor));
  });
  const Program& first = *instruction.bodies[0];
  const std::vector<std::size_t> variables = variables_of(first);
  for (std::size_t i = 0; i < instruction.outputs.size(); ++i) {
    const View& output = instruction.outputs[i];
    const bool is_variable = i >= first.outputs.size();
    const View* own =
        is_variable ? &instruction.inputs[variables[i - first.outputs.size()]] : nullptr;
    BRAID_REQUIRE(
        is_variable ? output.tensor == own->tensor
                    : output.dtype == first.tensors[first.outputs[i]].type.dtype,
        "output {} must be {}", i,
        is_variable ? "the input that its body updates" : "of the type that its body gives");
    BRAID_REQUIRE(std::ranges::count(instruction.inputs, output.tensor, &View::tensor) +
                          std::ranges::count(instruction.outputs, output.tensor, &View::tensor) ==
                      (is_variable ? 2 : 1),
                  "it writes {}, which is another of its operands too",
                  describe_tensor(program, output.tensor));
  }
  for (std::size_t i = 0; i < instruction.bodies.size(); ++i) {
    in_context([&] { return fmt::format("body {}", i); },
               [&] { validate_body(*instruction.bodies[i]); });
  }
}

namespace definitions {

const Operator branch = {Control, 1, many, {}, Sensitive, Steady, NoRule, infer_control};
const Operator loop = {Control, 1, many, {}, Sensitive, Steady, NoRule, infer_control};

}  // namespace definitions
}  // namespace braid
