#include <braid/ir/operators/attention.h>
#include <braid/ir/operators/definitions.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cmath>

namespace braid {
namespace {

std::vector<TensorType> infer_matmul(const Instruction& instruction) {
  const View& a = instruction.inputs[0];
  const View& b = instruction.inputs[1];
  BRAID_REQUIRE(a.dtype != DType::Bool, "it does not take bool");
  BRAID_REQUIRE(a.rank() >= 2 && a.rank() == b.rank() && a.shape.back() == b.shape[b.rank() - 2] &&
                    std::equal(a.shape.begin(), a.shape.end() - 2, b.shape.begin()),
                "{} cannot be multiplied by {}", to_string(a.shape), to_string(b.shape));
  for (const View& input : instruction.inputs) require_compatible(a.dtype, input.dtype);
  TensorType result = a.type();
  result.shape.back() = b.shape.back();
  for (const View& addend : std::span(instruction.inputs).subspan(bias_input)) {
    BRAID_REQUIRE(addend.shape == result.shape, "the bias and residual must have the shape {}",
                  to_string(result.shape));
  }
  return {result};
}

std::vector<TensorType> infer_normed_matmul(const Instruction& instruction) {
  const std::span inputs = instruction.inputs;
  const View& x = inputs[0];
  const View& w = inputs[1];
  BRAID_REQUIRE(std::ranges::all_of(inputs, is_floating, &View::dtype), "it takes only floats");
  BRAID_REQUIRE(x.rank() == 2 && w.rank() == 2 && x.shape[1] == w.shape[0],
                "{} cannot be multiplied by {}", to_string(x.shape), to_string(w.shape));
  BRAID_REQUIRE(inputs[bias_input].shape == Shape{w.shape[1]},
                "the bias must have an element for each column");
  BRAID_REQUIRE(attribute(instruction, attr::epsilon) >= 0, "epsilon cannot be negative");
  const TensorType product{x.dtype, {x.shape[0], w.shape[1]}};
  if (inputs.size() <= scale_input) return {product};
  BRAID_REQUIRE(inputs.size() > shift_input && inputs[scale_input].shape == Shape{x.shape[1]} &&
                    inputs[shift_input].shape == Shape{x.shape[1]},
                "it needs both a scale and a shift, as long as a row");
  return {product, x.type()};
}

double count_operations(const Instruction& instruction) {
  return 2.0 * static_cast<double>(instruction.inputs[0].size()) *
         static_cast<double>(instruction.inputs[1].shape.back());
}

std::vector<TensorType> infer_attention(const Instruction& instruction) {
  const std::span inputs = instruction.inputs;
  const std::optional<std::size_t> hidden = find_hidden(instruction);
  const std::optional<std::size_t> spans = find_spans(instruction);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    BRAID_REQUIRE((is_floating(inputs[i].dtype) || i == hidden) && inputs[i].rank() >= 2,
                  "it does not take {}", to_string(inputs[i].type()));
  }
  BRAID_REQUIRE(hidden || inputs.size() <= mask_input + 2,
                "the input between the mask and the spans must be bool");
  const auto matrices = [&](std::int64_t rows, std::int64_t columns) {
    Shape shape(inputs[0].shape.begin(), inputs[0].shape.end() - 2);
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const std::int64_t queries = inputs[0].shape.end()[-2];
  const std::int64_t keys = inputs[1].shape.end()[-2];
  const std::int64_t width = inputs[2].shape.back();
  BRAID_REQUIRE(inputs[1].shape == matrices(keys, inputs[0].shape.back()) &&
                    inputs[2].shape == matrices(keys, width),
                "the queries {}, keys {} and values {} do not fit", to_string(inputs[0].shape),
                to_string(inputs[1].shape), to_string(inputs[2].shape));
  BRAID_REQUIRE(inputs.size() == 3 || inputs[3].shape == matrices(queries, keys),
                "the mask must have the shape {}", to_string(matrices(queries, keys)));
  BRAID_REQUIRE(!hidden || inputs[*hidden].shape == matrices(queries, keys),
                "what is hidden must have the shape {}", to_string(matrices(queries, keys)));
  BRAID_REQUIRE(!spans || inputs[*spans].shape == matrices(queries, 2),
                "the spans must have the shape {}", to_string(matrices(queries, 2)));
  BRAID_REQUIRE(std::isfinite(attribute(instruction, attr::scale)), "the scale must be finite");
  const double softcap = attribute(instruction, attr::softcap);
  BRAID_REQUIRE(softcap == 0 || is_softcap(softcap), "the soft cap cannot be {}", softcap);
  return {{inputs[0].dtype, matrices(queries, width)}};
}

double count_attention_operations(const Instruction& instruction) {
  return 2.0 * static_cast<double>(instruction.inputs[0].size() + instruction.outputs[0].size()) *
         static_cast<double>(instruction.inputs[1].shape.end()[-2]);
}

/// Merges the last batch axis into the rows, if `b` does not move along it and the strides agree.
void fold_batch_into_rows(std::vector<View>& operands) {
  const std::int64_t batch = operands[0].rank() - 3;
  if (batch < 0 || operands[1].strides[batch] != 0) return;
  std::vector<View> folded;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const View operand = i == 1 ? slice(operands[i], batch, 0, 1) : operands[i];
    Shape shape = operand.shape;
    shape[batch + 1] *= shape[batch];
    shape.erase(shape.begin() + batch);
    const std::optional<View> merged = reshape(operand, shape);
    if (!merged) return;
    folded.push_back(*merged);
  }
  operands = std::move(folded);
}

}  // namespace

std::vector<View> matmul_operands(const Instruction& instruction) {
  const std::vector<View> full = operands_of(instruction);
  const std::int64_t batch_rank = full[0].rank() - 2;
  std::vector<View> operands;
  operands.reserve(full.size());
  for (const View& view : full) operands.push_back(select_axes(view, all_axes(batch_rank)));
  coalesce(operands);
  for (std::size_t i = 0; i < full.size(); ++i) {
    for (const std::int64_t axis : {batch_rank, batch_rank + 1}) {
      operands[i].shape.push_back(full[i].shape[axis]);
      operands[i].strides.push_back(full[i].strides[axis]);
    }
  }
  fold_batch_into_rows(operands);
  return operands;
}

std::optional<BlasMatrix> as_blas_matrix(const View& view) {
  for (const bool row_major : {true, false}) {
    const std::int64_t inner = view.rank() - (row_major ? 1 : 2);
    const std::int64_t outer = view.rank() - (row_major ? 2 : 1);
    const std::int64_t length = std::max<std::int64_t>(view.shape[inner], 1);
    const std::int64_t leading = view.shape[outer] > 1 ? view.strides[outer] : length;
    if ((length == 1 || view.strides[inner] == 1) && leading >= length) {
      return BlasMatrix{row_major, leading};
    }
  }
  return std::nullopt;
}

namespace definitions {

// clang-format off
const Operator matmul = {Matmul, 2, 4, {}, Tolerant, Steady, Rule, infer_matmul, count_operations};
const Operator normed_matmul =
    {NormedMatmul, 3, 5, {attr::epsilon}, Tolerant, Steady, NoRule, infer_normed_matmul,
     count_operations};
const Operator attention =
    {Attention, 3, 6,
     {attr::scale, attr::softcap, attr::causal, attr::masked_to_zero, attr::nan_to_zero},
     Tolerant, Bounded, Rule, infer_attention, count_attention_operations};
// clang-format on

}  // namespace definitions
}  // namespace braid
