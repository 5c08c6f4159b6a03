#include <braid/ir/expression.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/passes/split_axes.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

// Beyond these, a kernel runs out of registers and takes long to compile.
constexpr std::size_t most_inputs = 16;
constexpr std::size_t most_steps = 64;

/// The values that `views` are among `inputs`, which gains those that it lacks. `read` gets none.
std::vector<std::size_t> enlist(std::vector<View>& inputs, const std::vector<View>& views,
                                const View& read) {
  std::vector<std::size_t> values;
  values.reserve(views.size());
  for (const View& view : views) {
    const auto is_same = [&](const View& known) { return same_elements(known, view); };
    values.push_back(std::ranges::find_if(inputs, is_same) - inputs.begin());
    if (view != read && values.back() == inputs.size()) inputs.push_back(view);
  }
  return values;
}

/// `consumer`, computing for itself what it read from `producer` as input `index`.
std::optional<Instruction> inline_producer(const Rewrite& rewrite, const Instruction& producer,
                                           Instruction consumer, std::size_t index) {
  const View& written = producer.outputs[0];
  std::vector<View> sources = producer.inputs;
  if (!split_and_carry_over(consumer, consumer.inputs[index], written, sources)) {
    // The consumer's shape cannot describe the producer's inputs, so try it the other way round.
    const View whole = consumer.inputs[index];
    if (!rewrite.is_whole(whole) || !carry_all_over(written, whole, consumer.inputs) ||
        !carry_all_over(written, whole, consumer.outputs)) {
      return std::nullopt;
    }
  }
  const View read = consumer.inputs[index];
  std::vector<View> inputs;
  inputs.reserve(sources.size() + consumer.inputs.size());
  const std::vector<std::size_t> of_producer = enlist(inputs, sources, read);
  std::vector<std::size_t> of_consumer = enlist(inputs, consumer.inputs, read);
  Expression both{inputs.size()};
  const std::size_t produced = append_steps(both, expression_of(producer), of_producer);
  for (std::size_t i = 0; i < of_consumer.size(); ++i) {
    if (consumer.inputs[i] == read) of_consumer[i] = produced;
  }
  append_steps(both, expression_of(consumer), of_consumer);
  if (inputs.size() > most_inputs || both.steps.size() > most_steps) return std::nullopt;
  consumer.opcode = op::fused;
  consumer.inputs = std::move(inputs);
  consumer.attributes.clear();
  consumer.epilogue = std::move(both);
  return consumer;
}

bool is_elementwise(const Rewrite& rewrite, InstructionId id) {
  return rewrite.is_pure(id) && family_of(rewrite[id]) == Family::Elementwise;
}

/// Work that does so will become that product's epilogue, which only one product can have.
bool reads_integer_sums(const Rewrite& rewrite, const Instruction& work) {
  return std::ranges::any_of(work.inputs, [&](const View& input) {
    const auto id = input.dtype == DType::Int32 ? rewrite.producer(input.tensor) : std::nullopt;
    return id && is_integer_product(rewrite[*id]);
  });
}

/// A GPU does that work while it waits for memory, but a core would pay for each element. It
/// computes a single value only once.
bool would_repeat_much(const Instruction& producer, const View& read) {
  constexpr std::int64_t fewest_repeats = 1024;
  const std::int64_t own = producer.outputs[0].size();
  return own > 1 && read.size() >= own + fewest_repeats;
}

/// Inlines one producer that nothing else reads, if there is one. Without `may_dequantize`, what an
/// integer product would store as bytes stays so.
bool absorb_a_producer(Rewrite& rewrite, const Target& target, InstructionId id,
                       bool may_dequantize) {
  for (std::size_t index = 0; index < rewrite[id].inputs.size(); ++index) {
    const View& read = rewrite[id].inputs[index];
    const auto producer = rewrite.producer(read.tensor);
    if (!producer || !is_elementwise(rewrite, *producer) ||
        rewrite.sole_consumer(*producer) != id) {
      continue;
    }
    if (target.cores() > 0 && would_repeat_much(rewrite[*producer], read)) continue;
    if (is_eight_bit(read.dtype) && reads_integer_sums(rewrite, rewrite[*producer]) &&
        (reads_integer_sums(rewrite, rewrite[id]) ||
         !(may_dequantize || is_eight_bit(rewrite[id].outputs[0].dtype)))) {
      continue;
    }
    std::optional<Instruction> fused =
        inline_producer(rewrite, rewrite[*producer], rewrite[id], index);
    if (!fused || !rewrite.can_run_at(id, *fused)) continue;
    const TensorId result = read.tensor;
    rewrite.replace(id, std::move(*fused));
    if (rewrite.readers(result).empty()) rewrite.erase(*producer);
    return true;
  }
  return false;
}

}  // namespace

Program fuse_elementwise(Program program, const Target& target) {
  const bool has_integer_products = std::ranges::any_of(program.instructions, is_integer_product);
  Rewrite rewrite(std::move(program));
  // A skip connection is then dequantised by the kernel that adds it, and not by that which makes
  // it.
  for (const bool may_dequantize : {false, true}) {
    if (!may_dequantize && !has_integer_products) continue;
    for (const InstructionId id : rewrite.ids()) {
      while (is_elementwise(rewrite, id) &&
             absorb_a_producer(rewrite, target, id, may_dequantize)) {
      }
    }
  }
  return rewrite.finish();
}

}  // namespace braid::passes
