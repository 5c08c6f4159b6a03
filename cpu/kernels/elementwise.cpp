// An expression becomes a list of passes, which run in turn on each block of elements. A block's
// values stay in the first-level cache, and each pass is one simple loop.

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/scalar_loops.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/ir/element.h>
#include <braid/ir/expression.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operator.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <functional>
#include <vector>

namespace braid::cpu {
namespace {

constexpr std::int64_t elements_between_checks = 1 << 16;

/// Where a block of one value lies: in a dense operand, or in a slot of the scratch block.
struct Place {
  static constexpr std::size_t in_scratch = -1;

  DType dtype;
  std::size_t operand = in_scratch;
  std::size_t bytes = 0;  ///< The size of the operand's elements, or the slot's offset.
};

struct Block {
  const Arguments& arguments;
  std::int64_t first, count;

  std::byte* operator[](const Place& place) const {
    if (place.operand == Place::in_scratch) return arguments.scratch + place.bytes;
    return arguments.operands[place.operand] + first * place.bytes;
  }
};

class Elementwise final : public Kernel {
 public:
  explicit Elementwise(const Instruction& instruction)
      : size_(instruction.outputs[0].size()), block_size_(std::min<std::int64_t>(size_, 512)) {
    std::vector<View> operands = operands_of(instruction);
    coalesce_unordered(operands);
    std::vector<Place> values;
    for (std::size_t i = 0; i < instruction.inputs.size(); ++i)
      values.push_back(load(operands[i], i));
    if (instruction.opcode == op::update) {
      add_update(instruction, operands, std::move(values));
    } else {
      add_expression(instruction, operands.back(), std::move(values));
    }
  }

  void run(const Arguments& arguments) const override {
    for (const Pass& pass : once_) pass({arguments, 0, block_size_});
    for (std::int64_t first = 0; first < size_; first += block_size_) {
      const Block block = {arguments, first, std::min(block_size_, size_ - first)};
      for (const Pass& pass : passes_) pass(block);
      if ((first + block_size_) % elements_between_checks == 0) check_interrupt();
    }
  }

 private:
  using Pass = std::function<void(const Block&)>;

  /// Stores nothing until every step is done, because the outputs may be the inputs.
  void add_update(const Instruction& instruction, const std::vector<View>& operands,
                  std::vector<Place> values) {
    for (const Expression::Step& step : expression_of(instruction).steps) {
      const Place result = add_slot(step.arithmetic);
      apply(step, values, result);
      values.push_back(converted(result, step.kept_type()));
    }
    std::size_t operand = instruction.inputs.size();
    for (const std::int64_t value : attribute(instruction, attr::results)) {
      store(values[value], operands[operand], operand);
      ++operand;
    }
  }

  void add_expression(const Instruction& instruction, const View& output,
                      std::vector<Place> values) {
    const std::size_t operand = instruction.inputs.size();
    const std::vector<Expression::Step> steps = expression_of(instruction).steps;
    for (const Expression::Step& step : steps) {
      // Storing the last value converts it anyway.
      const bool is_stored = &step == &steps.back() && step.dtype == output.dtype;
      if (is_stored && Sequence(output, step.arithmetic).is_direct()) {
        apply(step, values, {step.dtype, operand, size_of(step.dtype)});
        return;
      }
      const Place result = add_slot(step.arithmetic);
      apply(step, values, result);
      values.push_back(is_stored ? result : converted(result, step.kept_type()));
    }
    store(values.back(), output, operand);
  }

  Place add_slot(DType dtype) { return {.dtype = dtype, .bytes = reserve(block_size_, dtype)}; }

  Place load(const View& view, std::size_t operand) {
    const DType held = arithmetic_type(view.dtype);
    const Sequence sequence(view, held);
    if (sequence.is_direct()) return {held, operand, size_of(held)};
    const Place slot = add_slot(held);
    const bool is_uniform = footprint(view).size() == 1;
    (is_uniform ? once_ : passes_).emplace_back([=](const Block& block) {
      sequence.load(block.arguments.operands[operand], block.first, block.count, block[slot]);
    });
    return slot;
  }

  void store(Place value, const View& view, std::size_t operand) {
    passes_.emplace_back([=, sequence = Sequence(view, value.dtype)](const Block& block) {
      sequence.store(block.arguments.operands[operand], block.first, block.count, block[value]);
    });
  }

  Place converted(Place value, DType dtype) {
    if (value.dtype == dtype) return value;
    const Place slot = add_slot(dtype);
    passes_.emplace_back([=, move = find_mover(value.dtype, dtype)](const Block& block) {
      move(block[value], block[slot], {.inner = {block.count}});
    });
    return slot;
  }

  void apply(const Expression::Step& step, const std::vector<Place>& values, Place result) {
    std::vector<Place> in;
    in.reserve(3);
    for (const std::size_t i : step.arguments) in.push_back(converted(values[i], step.arithmetic));
    in.resize(3, Place(in[0]));
    const ScalarLoop loop = find_scalar_loop(step.scalar->opcode, step.arithmetic);
    passes_.emplace_back([=](const Block& block) {
      loop(block[in[0]], block[in[1]], block[in[2]], block[result], block.count);
    });
  }

  std::int64_t size_, block_size_;
  std::vector<Pass> once_, passes_;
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
