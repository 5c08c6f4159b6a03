#pragma once

#include <braid/ir/program.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

class Builder;

/// An operator as callers give it. A name that no opcode has throws InputError, so Braid's own code
/// gives the opcode, which the compiler checks.
class OpcodeOrName {
 public:
  OpcodeOrName(Opcode opcode) : opcode_(opcode) {}

  template <std::convertible_to<std::string_view> Name>
  OpcodeOrName(const Name& name) : opcode_(opcode_named(name)) {}

  operator Opcode() const { return opcode_; }

 private:
  Opcode opcode_;
};

/// A view of a tensor in a program that is being built. It must not outlive its builder.
/// Negative axes count from the end. Only `reshape` ever adds an instruction.
class Value {
 public:
  Value(Builder& builder, View view) : builder_(&builder), view_(std::move(view)) {}

  [[nodiscard]] Builder& builder() const { return *builder_; }
  [[nodiscard]] const View& view() const { return view_; }
  [[nodiscard]] DType dtype() const { return view_.dtype; }
  [[nodiscard]] const Shape& shape() const { return view_.shape; }
  [[nodiscard]] std::int64_t rank() const { return view_.rank(); }
  [[nodiscard]] std::int64_t size(std::int64_t axis) const;

  [[nodiscard]] Value permute(const Axes& order) const;
  [[nodiscard]] Value transpose(std::int64_t first, std::int64_t second) const;
  [[nodiscard]] Value broadcast_to(const Shape& shape) const;
  [[nodiscard]] Value unsqueeze(std::int64_t axis) const;
  [[nodiscard]] Value flip(std::int64_t axis) const;

  /// Python's `start:stop:step`: negative bounds count from the end, and both are clamped.
  [[nodiscard]] Value slice(std::int64_t axis, std::int64_t start, std::int64_t stop,
                            std::int64_t step = 1) const;

  /// One index of `axis`, which is dropped.
  [[nodiscard]] Value select(std::int64_t axis, std::int64_t index) const;

  /// One size may be -1. A view where strides allow it, and otherwise a copy.
  [[nodiscard]] Value reshape(Shape shape) const;

 private:
  Builder* builder_;
  View view_;
};

/// Writes a Program in order. functions.h has the operators. A call that is wrong throws
/// InputError.
class Builder {
 public:
  /// While it lives, new instructions are named "NAME/...", inside any enclosing scope.
  class [[nodiscard]] Scope {
   public:
    Scope(Builder& builder, std::string_view name);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { builder_.scope_.resize(outer_length_); }

   private:
    Builder& builder_;
    std::size_t outer_length_;
  };

  Builder() = default;
  /// Carries on from a program. `whole` gives its tensors.
  explicit Builder(Program start) : program_(std::move(start)) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Value input(std::string name, TensorType type);

  /// An input that the program may write, in the caller's own buffer.
  Value mutable_input(std::string name, TensorType type);

  /// Shares `value`'s elements, which must not change afterwards.
  Value constant(Array value, std::string name = {});
  Value scalar(double value, DType dtype);

  /// A constant that follows from a model's open sizes. It is kept out of weights and kernels, so
  /// that all sizes can share those.
  Value size_constant(Array value);

  /// A mutable tensor that each instance keeps from run to run.
  Value state(std::string name, Array initial);

  /// A tensor for `assign` and `call_into` to fill, in any number of parts, each element once.
  Value buffer(TensorType type);

  /// A buffer that may be overwritten.
  Value mutable_buffer(TensorType type);

  /// All of a tensor that the program already has.
  Value whole(TensorId tensor);

  /// Gives the caller what `value` holds at this point of the program.
  void output(std::string name, const Value& value);

  /// Adds an instruction that writes new tensors. Inputs are taken as they are, not broadcast.
  /// Attributes may spell its expressions, as in a text program.
  std::vector<Value> call(OpcodeOrName opcode, const std::vector<Value>& inputs,
                          Attributes attributes = {}, Expression epilogue = {});

  /// Adds an instruction that writes into `outputs`.
  InstructionId call_into(OpcodeOrName opcode, const std::vector<Value>& inputs,
                          const std::vector<Value>& outputs, Attributes attributes = {},
                          Expression epilogue = {});

  /// `target[...] = source`, broadcast and converted. The two may overlap.
  InstructionId assign(const Value& target, const Value& source);

  /// Calls `task` on the host in each run, with copies of `inputs`, while other streams go on.
  std::vector<Value> host_task(const std::vector<Value>& inputs,
                               const std::vector<TensorType>& results, HostTask task);

  /// For devices' own ways of adding work, such as `cuda::callback`.
  InstructionId device_task(std::shared_ptr<const DeviceTask> task, const std::vector<Value>& reads,
                            const std::vector<Value>& writes);

  /// A body is called once, at once, and writes its instructions with this builder. It may use any
  /// earlier value, and assign to mutable ones. Of its own values, only its results outlive it.
  using BranchBody = std::function<std::vector<Value>()>;
  using LoopBody = std::function<std::vector<Value>(const std::vector<Value>& carried)>;

  /// Runs one of the bodies, as the one bool in `condition` says, and gives its results. Those of
  /// the two must have the same types.
  std::vector<Value> branch(const Value& condition, const BranchBody& if_true,
                            const BranchBody& if_false);

  /// `while (carried[0]) carried = body(carried)`, from `initial`, whose first value is one bool.
  /// The values keep their types. Gives the last ones.
  std::vector<Value> loop(const std::vector<Value>& initial, const LoopBody& body);

  /// A point in the program's growth.
  struct Mark {
    TensorId tensors = 0;
    InstructionId instructions = 0;
  };

  [[nodiscard]] Mark mark() const {
    return {program_.tensors.size(), program_.instructions.size()};
  }

  /// Takes back what was added since `mark`, but for inputs. The values made since are void.
  void rewind(Mark mark);

  [[nodiscard]] InstructionId last_instruction() const;

  /// Makes `later` wait for `earlier` even if they share no data.
  void order(InstructionId earlier, InstructionId later);

  /// Labels the instructions that follow.
  void set_category(Category category) { category_ = category; }

  /// The program so far.
  [[nodiscard]] const Program& program() const { return program_; }

  /// Validates the program and hands it over. The builder is then empty, and its values are void.
  [[nodiscard]] Program finish();

 private:
  Value add_tensor(Tensor tensor);
  Value add_result(const Instruction& instruction, const TensorType& type);
  [[nodiscard]] std::vector<View> views_of(const std::vector<Value>& values) const;
  [[nodiscard]] Instruction start(Opcode opcode, const std::vector<Value>& inputs,
                                  Attributes attributes = {}, Expression epilogue = {}) const;
  InstructionId append(Instruction instruction);

  Program program_;
  std::string scope_;
  Category category_ = Category::Inference;
};

}  // namespace braid
