#include <braid/engine/generation/token_program.h>
#include <braid/engine/state/kept.h>
#include <braid/ir/functions.h>
#include <braid/ir/link.h>
#include <braid/ir/operator.h>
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

/// If a product makes the logits, it does so only for the last token.
void drop_earlier_logits(Program& program, TensorId logits) {
  Instruction* product = nullptr;
  std::size_t uses = 0;
  for (Instruction& instruction : program.instructions) {
    for_each_operand(instruction, [&](const View& view) { uses += view.tensor == logits ? 1 : 0; });
    if (instruction.opcode == op::matmul && instruction.outputs[0].tensor == logits)
      product = &instruction;
  }
  if (uses != 1 || product == nullptr || !product->attributes.empty()) return;
  TensorType& type = program.tensors[logits].type;
  View& result = product->outputs[0];
  const std::int64_t axis = result.rank() - 2;
  const std::int64_t rows = result.shape[axis];
  if (!is_contiguous(result) || result.shape.back() != type.shape.back() ||
      rows * result.shape.back() != element_count(type.shape))
    return;
  for (std::size_t i = 0; i < product->inputs.size(); ++i) {
    if (i != 1) product->inputs[i] = slice(product->inputs[i], axis, rows - 1, 1);
  }
  result.shape[axis] = 1;
  type.shape = {type.shape.back()};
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
  drop_earlier_logits(decoder, found - decoder.tensors.data());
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
