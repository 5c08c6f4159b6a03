#pragma once

#include <braid/ir/array.h>
#include <braid/ir/attributes.h>
#include <braid/ir/shape.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace braid {

using TensorId = std::size_t;       ///< An index into Program::tensors.
using InstructionId = std::size_t;  ///< An index into Program::instructions.

enum class Role : std::uint8_t {
  Input,      ///< The caller supplies it for each run.
  Output,     ///< The program writes all of it for the caller.
  Constant,   ///< Fixed, and shared by all instances.
  State,      ///< Mutable, one for each instance, and kept from run to run.
  Temporary,  ///< Lives within one run.
};

/// A dense, row-major block of elements. Instructions reach it through views.
struct Tensor {
  std::string name;  ///< Any text. Unique among inputs, among outputs and among state.
  TensorType type;
  Role role = Role::Temporary;
  bool is_mutable = false;  ///< Otherwise each element is written at most once.
  bool on_host = false;     ///< A temporary in memory that host tasks can reach.
  Array value;              ///< A constant's value, or state's first value.

  /// A hint, for a model with open sizes, that another size may need other values from it.
  bool varies_with_sizes = false;
};

/// A strided region of a tensor: element `i` is at `offset + dot(i, strides)`. A stride may be
/// negative or, for reading, zero, which is how operands are broadcast.
struct View {
  TensorId tensor = 0;
  DType dtype = DType::Float32;  ///< Always the tensor's.
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;

  [[nodiscard]] std::int64_t rank() const { return std::ssize(shape); }
  [[nodiscard]] std::int64_t size() const { return element_count(shape); }
  [[nodiscard]] TensorType type() const { return {dtype, shape}; }
  bool operator==(const View&) const = default;
};

/// A label for reports. It orders nothing.
enum class Category : std::uint8_t { Inference, Loss, Gradient, Optimisation };

/// Runs on the host once its inputs are complete, and fills the outputs. The arrays are valid only
/// during the call. Instances that run at once call it at once.
using HostTask = std::function<void(std::span<const Array> inputs, std::span<const Array> outputs)>;

/// A number that device tasks are given at launch. Each instance can change it between runs.
struct Scalar {
  std::string name;
  DType dtype = DType::Float32;
  double initial = 0;
};

/// A user's own work on a device, which alone knows how to issue it: see <braid/cuda/work.h>.
struct DeviceTask {
  virtual ~DeviceTask() = default;

  std::vector<Scalar> scalars;
  bool can_capture = true;
  bool runs_alone = false;
};

/// A handle to an operator's definition. operators/opcodes.h lists them.
enum class Opcode : std::uint8_t;

/// Elementwise work. Its values are numbered: first the inputs, then the literals, then the result
/// of each step. The last is its result, and with no steps it passes its first input on.
struct Expression {
  struct Step {
    Opcode opcode;  ///< One of operators/scalar.h.
    std::vector<std::size_t> arguments;
    DType dtype;

    bool operator==(const Step&) const = default;
  };

  std::size_t inputs = 1;
  std::vector<float> literals;
  std::vector<Step> steps;

  [[nodiscard]] bool empty() const { return steps.empty(); }
  bool operator==(const Expression&) const = default;
};

struct Program;

struct Instruction {
  Opcode opcode{};
  std::vector<View> inputs;
  std::vector<View> outputs;
  Attributes attributes;
  std::string name;  ///< Any text, for messages and reports.
  Category category = Category::Inference;
  std::vector<InstructionId> after;  ///< Earlier instructions that must finish first, data aside.
  std::shared_ptr<const HostTask> host_task;      ///< Set for op::host_task alone.
  std::shared_ptr<const DeviceTask> device_task;  ///< Set for op::device_task alone.

  /// Work that is fused with the operator: see operators/fusion.h.
  std::map<std::size_t, Expression> prologues;  ///< By the input that each applies to.
  Expression epilogue;

  /// The programs that a branch or a loop runs: see operators/control.h.
  std::vector<std::shared_ptr<const Program>> bodies;
};

namespace training {
struct Origins;
}

/// A list of instructions. Its meaning is that of running them one by one, in order.
struct Program {
  std::vector<Tensor> tensors;
  std::vector<Instruction> instructions;
  std::vector<TensorId> inputs;   ///< The tensors of Role::Input, in the caller's order.
  std::vector<TensorId> outputs;  ///< The tensors of Role::Output, in the caller's order.

  /// What the model's file says of its named constants, if anything. A run does not depend on it.
  std::shared_ptr<const training::Origins> origins;
};

/// Throws InputError, naming the instruction or tensor, unless `program` has a defined meaning:
/// operands fit their operators and lie inside their tensors, nothing is read before it is written,
/// and only mutable tensors are overwritten.
void validate(const Program& program);

[[nodiscard]] std::string_view to_string(Role role);
[[nodiscard]] std::string_view to_string(Category category);
[[nodiscard]] std::string_view to_string(Opcode opcode);

/// Throws InputError if there is no such opcode.
[[nodiscard]] Opcode opcode_named(std::string_view name);

/// For messages: "instruction 7 (matmul 'head0/query')" and "tensor 3 ('x')".
[[nodiscard]] std::string describe_instruction(const Program& program, InstructionId id);
[[nodiscard]] std::string describe_tensor(const Program& program, TensorId id);

}  // namespace braid
