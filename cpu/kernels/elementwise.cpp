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
  std::size_t bytes = 0;    ///< The size of the operand's elements, or the slot's offset.
  bool is_uniform = false;  ///< It is the same in every block, so it is computed once.
};

struct Block {
  const Arguments& arguments;
  std::int64_t first, count;

  std::byte* operator[](const Place& place) const {
    if (place.operand == Place::in_scratch) return arguments.scratch + place.bytes;
    return arguments.operands[place.operand] + first * place.bytes;
  }
};

/// The type that each step computes in. A cast to float32 takes its argument as that at once.
std::vector<DType> computing_types(const Expression& expression, std::span<const View> inputs) {
  std::vector<DType> types = arithmetic_types(expression, dtypes_of(inputs));
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Expression::Step& step = expression.steps[i];
    if (step.opcode == op::copy && step.dtype == DType::Float32) types[i] = DType::Float32;
  }
  return types;
}

/// Masks and quantised numbers would be slow to take through 64 bits on their way to float32.
DType held_type(const Expression& expression, std::span<const DType> types, std::size_t input,
                DType dtype) {
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (types[i] != DType::Float32 && std::ranges::count(expression.steps[i].arguments, input) > 0)
      return arithmetic_type(dtype);
  }
  return DType::Float32;
}

/// A comparison gives 0 or 1, which every type holds, so that need not be narrowed.
bool compares(const Expression::Step& step) {
  return scalar_operator(step.opcode).gives == ScalarOperator::Gives::Bool;
}

class Elementwise final : public Kernel {
 public:
  explicit Elementwise(const Instruction& instruction)
      : size_(instruction.outputs[0].size()), block_size_(std::min<std::int64_t>(size_, 512)) {
    std::vector<View> operands = operands_of(instruction);
    coalesce_unordered(operands);
    std::vector<Place> values;
    const Expression expression = expression_of(instruction);
    const std::vector<DType> types = computing_types(expression, instruction.inputs);
    for (std::size_t i = 0; i < instruction.inputs.size(); ++i)
      values.push_back(load(operands[i], i, held_type(expression, types, i, operands[i].dtype)));
    add_expression(instruction, operands, types, std::move(values));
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

  /// Stores nothing before the last step, because the outputs may be the inputs.
  void add_expression(const Instruction& instruction, const std::vector<View>& operands,
                      const std::vector<DType>& types, std::vector<Place> values) {
    const bool is_update = instruction.opcode == op::update;
    const Expression expression = expression_of(instruction);
    std::size_t output = instruction.inputs.size();
    const Shape last = {std::ssize(values) + std::ssize(types) - 1};
    const Shape results = is_update ? attribute(instruction, attr::results) : last;
    std::vector<std::size_t> reads(values.size() + types.size());
    for (const std::int64_t value : results) ++reads[value];
    for (const Expression::Step& step : expression.steps) {
      for (const std::size_t value : step.arguments) ++reads[value];
    }
    for (std::size_t i = 0; i < types.size(); ++i) {
      const Expression::Step& step = expression.steps[i];
      // Storing the last value converts it anyway.
      const bool is_stored =
          !is_update && i + 1 == types.size() && step.dtype == operands[output].dtype;
      if (is_stored && Sequence(operands[output], types[i]).is_direct())
        return apply(step, types[i], values, {step.dtype, output, size_of(step.dtype)});
      const bool is_uniform = std::ranges::all_of(
          step.arguments, [&](std::size_t value) { return values[value].is_uniform; });
      const Place result = is_uniform ? add_slot(types[i], true) : take_slot(types[i]);
      apply(step, types[i], values, result);
      values.push_back(is_stored || compares(step) ? result : converted(result, kept_type(step)));
      for (const std::size_t value : step.arguments) {
        if (--reads[value] == 0 && value >= instruction.inputs.size() && !values[value].is_uniform)
          free_slots_.push_back(values[value]);
      }
    }
    for (const std::int64_t value : results) {
      store(values[value], operands[output], output);
      ++output;
    }
  }

  Place add_slot(DType dtype, bool is_uniform = false) {
    return {.dtype = dtype, .bytes = reserve(block_size_, dtype), .is_uniform = is_uniform};
  }

  std::vector<Pass>& passes_for(const Place& result) { return result.is_uniform ? once_ : passes_; }

  /// One whose value is no longer needed, so that a long expression stays in the cache.
  Place take_slot(DType dtype) {
    const auto found = std::ranges::find(free_slots_, dtype, &Place::dtype);
    if (found == free_slots_.end()) return add_slot(dtype);
    const Place slot = *found;
    free_slots_.erase(found);
    return slot;
  }

  Place load(const View& view, std::size_t operand, DType held) {
    const Sequence sequence(view, held);
    if (sequence.is_direct()) return {held, operand, size_of(held)};
    const Place slot = add_slot(held, footprint(view).size() == 1);
    passes_for(slot).emplace_back([=](const Block& block) {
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
    const Place slot = add_slot(dtype, value.is_uniform);
    passes_for(slot).emplace_back([=, move = find_mover(value.dtype, dtype)](const Block& block) {
      move(block[value], block[slot], {.inner = {block.count}});
    });
    return slot;
  }

  void apply(const Expression::Step& step, DType arithmetic, const std::vector<Place>& values,
             Place result) {
    std::vector<Place> in;
    in.reserve(3);
    for (const std::size_t i : step.arguments) in.push_back(converted(values[i], arithmetic));
    in.resize(3, Place(in[0]));
    const ScalarLoop loop = find_scalar_loop(step.opcode, arithmetic);
    passes_for(result).emplace_back([=](const Block& block) {
      loop(block[in[0]], block[in[1]], block[in[2]], block[result], block.count);
    });
  }

  std::int64_t size_, block_size_;
  std::vector<Pass> once_, passes_;
  std::vector<Place> free_slots_;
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
