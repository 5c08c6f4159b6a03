#include <braid/ir/expression.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

// Beyond these, a kernel runs out of registers and takes long to compile.
constexpr std::size_t most_inputs = 16;
constexpr std::size_t most_steps = 64;

/// Builds one expression from several, sharing the inputs that they have in common.
class Splice {
 public:
  explicit Splice(const std::vector<View>& inputs) {
    for (const View& input : inputs) {
      if (value_of(input) == inputs_.size()) inputs_.push_back(input);
    }
  }

  [[nodiscard]] std::size_t value_of(const View& input) const {
    const auto is_same = [&](const View& known) { return same_elements(known, input); };
    return std::ranges::find_if(inputs_, is_same) - inputs_.begin();
  }

  /// Adds the steps of `source`, whose inputs are `values`, and returns the value of its result.
  std::size_t append(const Expression& source, std::vector<std::size_t> values) {
    return append_steps(expression_, inputs_.size(), source, std::move(values));
  }

  [[nodiscard]] std::optional<Instruction> into(Instruction instruction) const {
    if (inputs_.size() > most_inputs || expression_.steps.size() > most_steps) return std::nullopt;
    instruction.opcode = op::fused;
    instruction.inputs = inputs_;
    instruction.attributes = {attr::expression(to_string(expression_))};
    return instruction;
  }

 private:
  std::vector<View> inputs_;
  Expression expression_;
};

/// `consumer`, computing for itself what it read from `producer` through `read`.
std::optional<Instruction> inline_producer(const Rewrite& rewrite, Instruction producer,
                                           Instruction consumer, View read) {
  const View written = producer.outputs[0];
  if (!carry_all_over(read, written, producer.inputs)) {
    // The consumer's shape cannot describe the producer's inputs, so try it the other way round.
    if (!rewrite.is_whole(read) || !carry_all_over(written, read, consumer.inputs) ||
        !carry_all_over(written, read, consumer.outputs)) {
      return std::nullopt;
    }
    read = *carry_over(written, read, read);
  }
  std::vector<View> inputs = producer.inputs;
  std::ranges::remove_copy(consumer.inputs, std::back_inserter(inputs), read);
  Splice splice(inputs);

  std::vector<std::size_t> values;
  for (const View& input : producer.inputs) values.push_back(splice.value_of(input));
  const std::size_t produced = splice.append(expression_of(producer), values);
  values.clear();
  for (const View& input : consumer.inputs) {
    values.push_back(input == read ? produced : splice.value_of(input));
  }
  splice.append(expression_of(consumer), values);
  return splice.into(std::move(consumer));
}

bool is_elementwise(const Rewrite& rewrite, InstructionId id) {
  return rewrite.is_pure(id) && family_of(rewrite[id]) == Family::Elementwise;
}

/// Inlines one producer that nothing else reads, if there is one.
bool absorb_a_producer(Rewrite& rewrite, InstructionId id) {
  for (const View& read : rewrite[id].inputs) {
    const auto producer = rewrite.producer(read.tensor);
    if (!producer || !is_elementwise(rewrite, *producer) ||
        rewrite.sole_consumer(*producer) != id) {
      continue;
    }
    std::optional<Instruction> fused =
        inline_producer(rewrite, rewrite[*producer], rewrite[id], read);
    if (!fused || !rewrite.can_run_at(id, *fused)) continue;
    const TensorId result = read.tensor;
    rewrite.replace(id, std::move(*fused));
    if (rewrite.readers(result).empty()) rewrite.erase(*producer);
    return true;
  }
  return false;
}

}  // namespace

Program fuse_elementwise(Program program) {
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    while (is_elementwise(rewrite, id) && absorb_a_producer(rewrite, id)) {
    }
  }
  return rewrite.finish();
}

}  // namespace braid::passes
