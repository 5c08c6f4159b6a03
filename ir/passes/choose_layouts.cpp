#include <braid/ir/operators/matmul.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

/// The type in which to multiply: libraries want both factors alike.
DType factor_type(const Instruction& product) {
  const DType a = product.inputs[0].dtype;
  const DType b = product.inputs[1].dtype;
  return a == b ? a : std::max({a, b, DType::Float32});
}

void arrange(Rewrite& rewrite, InstructionId id) {
  Instruction product = rewrite[id];
  const bool is_conv = product.opcode == "conv";
  const View output = product.outputs[0];
  const auto order_for = [&](const View& view) {
    return is_conv ? channels_last_order(view.rank()) : all_axes(view.rank());
  };

  const DType factors = factor_type(product);
  for (std::size_t i = 0; i < product.inputs.size(); ++i) {
    View& input = product.inputs[i];
    const bool is_factor = i < 2;
    const DType dtype = is_factor ? factors : output.dtype;
    const bool fits = is_conv ? is_channels_last(input) : !is_factor || as_blas_matrix(input);
    if (fits && input.dtype == dtype) continue;
    const std::int64_t broadcast_axes = is_conv ? 0 : input.rank() - (is_factor ? 2 : 0);
    input = rewrite.copy_before(id, input, dtype, order_for(input), broadcast_axes);
  }

  const std::optional<BlasMatrix> matrix = as_blas_matrix(output);
  if (is_conv ? is_channels_last(output) : matrix && matrix->row_major) {
    return rewrite.replace(id, product);
  }
  product.outputs = {rewrite.add_temporary(output.type(), order_for(output))};
  rewrite.insert_before(id, product);
  rewrite.replace(id, {"copy", product.outputs, {output}, {}, product.name, product.category});
}

}  // namespace

Program choose_layouts(Program program) {
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& instruction = rewrite[id];
    if ((instruction.opcode == "conv" || instruction.opcode == "matmul") && rewrite.is_pure(id) &&
        is_floating(instruction.inputs[0].dtype) && instruction.inputs[0].size() > 0 &&
        instruction.outputs[0].size() > 0) {
      arrange(rewrite, id);
    }
  }
  // Siblings that read one operand have each asked for the same copy.
  return share_duplicates(rewrite.finish());
}

}  // namespace braid::passes
