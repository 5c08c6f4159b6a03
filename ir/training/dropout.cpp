#include <braid/ir/element.h>
#include <braid/ir/passes/replace_each.h>
#include <braid/ir/require.h>
#include <braid/ir/training/dropout.h>

#include <array>
#include <cmath>
#include <random>
#include <utility>

namespace braid::training {
namespace {

constexpr double word_values = 0x1p32;

Term low_word(const Term& x) { return call(op::bitwise_and, x, word_values - 1); }

/// The standard fixes what a seed sequence gives, so every machine gets the same key.
std::uint32_t key_of(std::uint64_t seed, std::int64_t rank, std::uint64_t site) {
  std::seed_seq sequence = {seed, seed >> 32, static_cast<std::uint64_t>(rank), site};
  std::array<std::uint32_t, 1> key{};
  sequence.generate(key.begin(), key.end());
  return key[0];
}

/// Each element's row-major position, from one small table for each axis.
Term positions(Builder& builder, Shape shape) {
  Term position = builder.scalar(0, DType::UInt64);
  Shape table_shape;
  for (std::int64_t stride = 1; !shape.empty(); shape.pop_back()) {
    std::vector<std::int64_t> entries(shape.back());
    for (std::int64_t i = 0; i < shape.back(); ++i) entries[i] = i * stride;
    table_shape.insert(table_shape.begin(), shape.back());
    position =
        position + builder.constant(Array::from_integers({DType::UInt64, table_shape}, entries));
    table_shape[0] = 1;
    stride *= shape.back();
  }
  return position;
}

void drop(const Instruction& dropout, const Value& runs, std::uint32_t key) {
  Builder& builder = runs.builder();
  const Builder::Scope scope(builder, dropout.name);
  builder.set_category(dropout.category);
  const Value x(builder, dropout.inputs[0]);
  if (static_cast<double>(x.view().size()) > word_values)
    fail<UnsupportedError>("dropout '{}' has more than 2^32 elements", dropout.name);
  const auto rate = attribute(dropout, attr::rate);
  const Term bits = philox(positions(builder, x.shape()), low_word(as(runs, DType::UInt64)), key);
  const Value is_dropped = compute(bits < std::floor(rate * word_values), DType::Bool);
  const Value scaled = compute(Term(x) * (1 / (1 - rate)), arithmetic_type(x.dtype()));
  const Value zeros = builder.scalar(0, scaled.dtype()).broadcast_to(x.shape());
  builder.call_into(op::where, {is_dropped, zeros, scaled}, {Value(builder, dropout.outputs[0])});
}

}  // namespace

Term philox(Term first, Term second, std::uint32_t key) {
  constexpr double multiplier = 0xd256d193;
  constexpr std::uint32_t key_step = 0x9e3779b9;
  for (int round = 0; round < 10; ++round, key += key_step) {
    const Term product = first * multiplier;
    first = call(op::bitwise_xor, call(op::bitwise_xor, call(op::shift_right, product, 32), key),
                 second);
    second = low_word(product);
  }
  return first;
}

Program expand_dropout(Program program, TensorId runs, std::uint64_t seed, std::int64_t rank) {
  Builder builder(Program{.tensors = program.tensors});
  const std::vector<Instruction>& added = builder.program().instructions;
  std::uint64_t site = 0;
  passes::replace_each(program, [&](Instruction instruction, std::vector<Instruction>& list) {
    if (instruction.opcode != op::dropout) return list.push_back(std::move(instruction));
    std::size_t next = added.size();
    drop(instruction, builder.whole(runs), key_of(seed, rank, site++));
    for (; next < added.size(); ++next) list.emplace_back(added[next]).after = instruction.after;
  });
  program.tensors = builder.program().tensors;
  return program;
}

}  // namespace braid::training
