#include <braid/engine/generation/token_program.h>
#include <braid/engine/state/kept.h>
#include <braid/ir/functions.h>
#include <braid/ir/link.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/precision.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <map>
#include <span>
#include <string>
#include <utility>

namespace braid::generation {
namespace {

Value token_in(Builder& builder) {
  return builder.state("generation/token", Array({DType::Int64, {1}}));
}

/// The instruction that writes this tensor, if it has only so many other uses.
Instruction* sole_writer(Program& program, TensorId tensor, std::size_t reads) {
  Instruction* writer = nullptr;
  std::size_t uses = 0;
  for (Instruction& instruction : program.instructions) {
    for_each_operand(instruction, [&](const View& view) { uses += view.tensor == tensor ? 1 : 0; });
    if (instruction.outputs.size() == 1 && instruction.outputs[0].tensor == tensor)
      writer = &instruction;
  }
  return uses == reads + 1 ? writer : nullptr;
}

/// Whether it is all of its tensor, as rows of so many columns along its last axis but one.
bool is_rows(const Program& program, const View& view, std::int64_t columns) {
  return view.rank() > 1 && is_contiguous(view) && view.shape.back() == columns &&
         view.shape.end()[-2] * columns == element_count(program.tensors[view.tensor].type.shape);
}

/// Has a product, and any elementwise work after it, make the logits of the last token alone.
/// Returns whether the tensor has shrunk to that row.
bool drop_earlier_logits(Program& program, TensorId logits, std::int64_t columns, int depth = 0) {
  constexpr int longest_chain = 8;
  Instruction* writer = sole_writer(program, logits, depth > 0 ? 1 : 0);
  if (writer == nullptr || !is_rows(program, writer->outputs[0], columns)) return false;
  const bool is_elementwise = family_of(*writer) == Family::Elementwise;
  const bool is_matmul = writer->opcode == op::block_matmul || writer->opcode == op::matmul;
  if (!is_elementwise && (!is_matmul || is_wrapped(*writer))) return false;
  View& result = writer->outputs[0];
  const std::int64_t axis = result.rank() - 2;
  for (std::size_t i = 0; i < writer->inputs.size(); ++i) {
    if (is_matmul && i > 0 && i < first_addend(*writer)) continue;
    View& input = writer->inputs[i];
    const bool has_shrunk = is_elementwise && depth < longest_chain &&
                            program.tensors[input.tensor].role == Role::Temporary &&
                            is_rows(program, input, columns) &&
                            drop_earlier_logits(program, input.tensor, columns, depth + 1);
    input = slice(input, axis, has_shrunk ? 0 : result.shape[axis] - 1, 1);
  }
  result.shape[axis] = 1;
  program.tensors[logits].type.shape = {columns};
  return true;
}

/// A product with one term gains nothing from a lower precision. It is how positions become angles,
/// which TF32 would ruin.
void spare_outer_products(Program& program) {
  for (Instruction& instruction : program.instructions) {
    if (instruction.opcode == op::matmul && instruction.inputs[0].shape.back() == 1)
      give_full_precision(instruction);
  }
}

/// An export has a 0 and a -inf for each layer. With one of each, the layers share one mask.
void share_numbers(Program& program) {
  std::map<std::pair<DType, std::string>, TensorId> firsts;
  for (Instruction& instruction : program.instructions) {
    for (View& input : instruction.inputs) {
      const Tensor& tensor = program.tensors[input.tensor];
      if (tensor.role != Role::Constant || tensor.varies_with_sizes ||
          element_count(tensor.type.shape) != 1)
        continue;
      const std::span bytes = tensor.value.bytes();
      const std::string bits(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      input.tensor = firsts.try_emplace({input.dtype, bits}, input.tensor).first->second;
    }
  }
}

Program sampling(Program decoder, bool is_prompt) {
  const Tensor* found = find_tensor(decoder, Role::Output, "logits");
  BRAID_REQUIRE(found != nullptr && !found->type.shape.empty() && found->type.bytes() > 0,
                "a decoder's program must have the output 'logits'");
  drop_earlier_logits(decoder, found - decoder.tensors.data(), found->type.shape.back());
  spare_outer_products(decoder);
  share_numbers(decoder);

  Builder builder;
  for (const TensorId id : decoder.outputs) {
    if (decoder.tensors[id].name != "logits")  // They go unread.
      builder.input(decoder.tensors[id].name, decoder.tensors[id].type);
  }
  const auto setting = [&](const char* name, const TensorType& type) {
    Value kept = builder.state(name, Array(type));
    if (!is_prompt) return kept;
    Value given = builder.input(name, type);
    builder.assign(kept, given);
    return given;
  };
  const Value settings = setting(settings_input, {DType::Float32, {3}});
  const Value seed = setting(seed_input, {DType::Int64, {1}});
  const Value position = rows_in(builder).unsqueeze(0);
  const Value key = concat({seed, position}, 0);
  const Value parity = elementwise(op::bitwise_and, {position, builder.scalar(1, DType::Int64)});
  const Value logits = builder.input("logits", found->type).reshape({-1, found->type.shape.back()});
  const Value token = token_in(builder);
  builder.call_into(op::sample, {logits.slice(0, -1, INT64_MAX), settings, key}, {token});
  const Value drawn = builder.state(drawn_state, Array({DType::Int64, {2}}));
  builder.call_into(op::scatter, {drawn, token, parity}, {drawn});
  return link(std::move(decoder), builder.finish());
}

}  // namespace

Program prompt_program(Program decoder) { return sampling(std::move(decoder), true); }

Program step_program(Program decoder) {
  Builder builder;
  builder.output("tokens", token_in(builder));
  return link(builder.finish(), sampling(std::move(decoder), false));
}

}  // namespace braid::generation
