#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/expression_loops.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/ir/expression.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <vector>

namespace braid::cpu {
namespace {

constexpr std::int64_t elements_between_checks = 1 << 16;

class Elementwise final : public Kernel {
 public:
  explicit Elementwise(const Instruction& instruction)
      : size_(instruction.outputs[0].size()),
        block_size_(std::min<std::int64_t>(size_, 512)),
        loops_(make_loops(instruction)) {}

  void run(const Arguments& arguments) const override {
    Block block = {arguments.scratch, arguments.operands, 0, block_size_};
    load(uniform_inputs_, block);
    loops_.run(Varies::Never, block);
    for (; block.first < size_; block.first += block_size_) {
      block.count = std::min(block_size_, size_ - block.first);
      load(strided_inputs_, block);
      loops_.run(Varies::Everywhere, block);
      for (const auto& [k, sequence] : stored_outputs_)
        sequence.store(block.operands[k], block.first, block.count, loops_.address_of(k, block));
      if ((block.first + block_size_) % elements_between_checks == 0) check_interrupt();
    }
  }

 private:
  using Block = ExpressionLoops::Block;

  /// Those that go through buffers, each with its number.
  using Operands = std::vector<std::pair<std::size_t, Sequence>>;

  ExpressionLoops make_loops(const Instruction& instruction) {
    std::vector<View> operands = operands_of(instruction);
    coalesce_unordered(operands);
    const Expression expression = expression_of(instruction);
    std::vector<ExpressionLoops::Input> inputs;
    for (std::size_t k = 0; k < instruction.inputs.size(); ++k) {
      const View& view = operands[k];
      const bool is_dense = is_contiguous(view);
      const bool is_uniform = !is_dense && footprint(view).size() == 1;
      inputs.push_back({view.dtype, is_uniform ? Varies::Never : Varies::Everywhere, is_dense});
      if (is_dense) continue;
      (is_uniform ? uniform_inputs_ : strided_inputs_).emplace_back(k, Sequence(view, view.dtype));
    }
    std::vector<ExpressionLoops::Result> results;
    for (std::size_t k = inputs.size(); k < operands.size(); ++k) {
      const View& view = operands[k];
      const std::size_t value = instruction.opcode == op::update
                                    ? attribute(instruction, attr::results)[results.size()]
                                    : last_value(expression);
      const bool is_dense = instruction.outputs.size() == 1 && is_contiguous(view);
      results.push_back({value, view.dtype, is_dense});
      if (!is_dense) stored_outputs_.emplace_back(k, Sequence(view, view.dtype));
    }
    return {*this, expression, inputs, results, block_size_};
  }

  void load(const Operands& inputs, const Block& block) const {
    for (const auto& [k, sequence] : inputs)
      sequence.load(block.operands[k], block.first, block.count, loops_.address_of(k, block));
  }

  std::int64_t size_, block_size_;
  Operands uniform_inputs_, strided_inputs_, stored_outputs_;
  ExpressionLoops loops_;
};

class CopyKernel final : public Kernel {
 public:
  explicit CopyKernel(const Instruction& instruction)
      : copy_(instruction.inputs[0], instruction.outputs[0]) {
    name = "copy";
  }

  void run(const Arguments& arguments) const override {
    copy_(arguments.operands[0], arguments.operands[1]);
  }

 private:
  Copy copy_;
};

}  // namespace

KernelPointer make_elementwise(const Instruction& instruction) {
  if (instruction.opcode == op::copy) return std::make_unique<CopyKernel>(instruction);
  return std::make_unique<Elementwise>(instruction);
}

}  // namespace braid::cpu
