#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/epilogue.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/ranges.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::passes {
namespace {

/// A matmul or conv, as it takes in the elementwise instruction that follows it.
class Epilogue {
 public:
  Epilogue(Rewrite& rewrite, const Target& target, InstructionId product, InstructionId follower)
      : rewrite_(rewrite), target_(target), product_(rewrite[product]), follower_(follower) {}

  /// The two as one instruction, if they can be. It belongs in the follower's place, where all of
  /// its operands are ready.
  std::optional<Instruction> fuse() {
    const Instruction& next = rewrite_[follower_];
    const View& result = product_.outputs[0];
    const auto reads_result = [&](const View& input) { return input.tensor == result.tensor; };
    if (family_of(next) != Family::Elementwise || activation_of(product_) != Activation::None ||
        std::ranges::count_if(next.inputs, reads_result) != 1 || !is_floating(result.dtype) ||
        next.outputs[0].dtype != result.dtype) {
      return std::nullopt;
    }
    const auto read = std::ranges::find_if(next.inputs, reads_result);
    if (!rewrite_.is_whole(*read)) return std::nullopt;
    const auto in_product_terms = [&](const View& view) { return carry_over(result, *read, view); };
    const std::optional<View> output = in_product_terms(next.outputs[0]);
    if (!output) return std::nullopt;

    bool is_taken = false;
    if (next.opcode == "add" || next.opcode == "mul") {
      const auto other = in_product_terms(next.inputs[read == next.inputs.begin() ? 1 : 0]);
      is_taken = other && (next.opcode == "add" ? add(*other) : scale(*other));
    } else if (next.opcode == "relu") {
      product_.attributes["activation"] = next.opcode;
      is_taken = true;
    } else {
      is_taken = activate(next, read - next.inputs.begin());
    }
    if (!is_taken || (is_compound(product_) && !target_.runs_compound(product_)))
      return std::nullopt;
    product_.outputs = {*output};
    return product_;
  }

 private:
  [[nodiscard]] bool is_conv() const { return product_.opcode == "conv"; }
  [[nodiscard]] std::int64_t channel_axis() const {
    return is_conv() ? 1 : product_.outputs[0].rank() - 1;
  }

  /// One value for each output channel, if that is all that `operand` holds.
  [[nodiscard]] std::optional<View> per_channel(const View& operand) const {
    const View across = select_axes(operand, other_axes({channel_axis()}, operand.rank()));
    if (footprint(across).size() != 1) return std::nullopt;
    return select_axes(operand, {channel_axis()});
  }

  /// Applies `opcode` to the bias and `operand`, if both are a fixed value for each channel.
  bool update_bias(const char* opcode, const View& operand) {
    View& bias = product_.inputs[2];
    const std::optional<View> old = is_conv() ? bias : per_channel(bias);
    const std::optional<View> change = per_channel(operand);
    if (!old || !change || !rewrite_.is_fixed(*old) || !rewrite_.is_fixed(*change)) return false;
    const View updated =
        rewrite_.compute_before(follower_, opcode, {*old, *change}, arithmetic_type(old->dtype));
    bias = broadcast(updated, bias.shape);
    return true;
  }

  /// Takes a function of input `variable` alone, whose other inputs are fixed numbers.
  bool activate(const Instruction& function, std::size_t variable) {
    if (arithmetic_type(function) != DType::Float32 || function.opcode == "copy") return false;
    Expression activation;
    std::vector<std::size_t> values(function.inputs.size(), 0);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (i == variable) continue;
      const std::optional<double> number = rewrite_.scalar_value(function.inputs[i]);
      if (!number) return false;
      activation.literals.push_back(static_cast<float>(*number));
      values[i] = activation.literals.size();
    }
    append_steps(activation, 1, expression_of(function), values);
    product_.attributes["activation"] = to_string(activation);
    return true;
  }

  bool add(const View& operand) {
    std::vector<View>& inputs = product_.inputs;
    const std::optional<View> bias = per_channel(operand);
    if (bias && inputs.size() > bias_input) return update_bias("add", operand);
    if (bias) {
      inputs.push_back(is_conv() ? *bias : operand);
      return true;
    }
    // What is left is a residual. Libraries take it only in the layout and type of the result.
    const View& result = product_.outputs[0];
    if (inputs.size() > residual_input || operand.dtype != result.dtype || !is_dense(operand) ||
        storage_order(operand) != storage_order(result)) {
      return false;
    }
    if (is_conv() && inputs.size() == 2) {
      inputs.push_back(rewrite_.add_constant(Array({result.dtype, {result.shape[1]}})));
    }
    inputs.push_back(operand);
    return true;
  }

  /// Infinite weights would sum to NaN, and float16 ones have little range to spare. Weights that
  /// are scaled beyond it in float32 are safe, because `narrow_precision` then leaves them.
  [[nodiscard]] bool survive_scaling(const View& weights, const View& factors) const {
    const auto magnitude = [&](const View& view) {
      return magnitude_of(rewrite_.tensor(view.tensor).value);
    };
    const Magnitude scale = magnitude(factors);
    if (!scale.is_finite) return false;
    return weights.dtype != DType::Float16 ||
           (rewrite_.is_constant(weights) &&
            fits_float16(magnitude(weights).largest * scale.largest));
  }

  /// Scales fixed weights, and the bias, in place of the result.
  bool scale(const View& operand) {
    View& weights = product_.inputs[1];
    const std::optional<View> factors = per_channel(operand);
    if (!factors || !rewrite_.is_constant(*factors) || !rewrite_.is_fixed(weights) ||
        product_.inputs.size() > 3 || rewrite_.readers(weights.tensor).size() > 1 ||
        footprint(weights).size() != weights.size() || !survive_scaling(weights, *factors) ||
        (product_.inputs.size() > 2 && !update_bias("mul", operand))) {
      return false;
    }
    View spread{factors->tensor, factors->dtype, weights.shape, Strides(weights.rank(), 0),
                factors->offset};
    spread.strides[is_conv() ? 0 : channel_axis()] = factors->strides[0];
    const View scaled = rewrite_.add_temporary(weights.type(), storage_order(weights));
    rewrite_.insert_before(follower_, {"mul", {weights, spread}, {scaled}});
    weights = scaled;
    return true;
  }

  Rewrite& rewrite_;
  const Target& target_;
  Instruction product_;
  InstructionId follower_;
};

}  // namespace

Program fuse_epilogues(Program program, const Target& target) {
  Rewrite rewrite(std::move(program));
  // From the end, so that of two products that are added, the later one takes the sum: the earlier
  // is more likely to be ready, and to be off the critical path.
  std::vector<InstructionId> ids = rewrite.ids();
  std::ranges::reverse(ids);
  for (InstructionId id : ids) {
    if (rewrite[id].opcode != "matmul" && rewrite[id].opcode != "conv") continue;
    while (const auto follower = rewrite.sole_consumer(id)) {
      std::optional<Instruction> fused = Epilogue(rewrite, target, id, *follower).fuse();
      if (!fused) break;
      rewrite.erase(id);
      rewrite.replace(id = *follower, std::move(*fused));
    }
  }
  return rewrite.finish();
}

}  // namespace braid::passes
