#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/ranges.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/precision.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace braid::passes {
namespace {

/// How large fixed values can be. Those that this pass computes are not yet there to look at.
class Bounds {
 public:
  explicit Bounds(const Rewrite& rewrite) : rewrite_(rewrite) {}

  [[nodiscard]] double of(const View& fixed) const {
    if (rewrite_.is_constant(fixed)) return magnitude(fixed).largest;
    const auto known = computed_.find(fixed.tensor);
    return known == computed_.end() ? HUGE_VAL : known->second;
  }

  /// Of a constant's whole tensor, which thousands of products may each read a part of.
  [[nodiscard]] Magnitude magnitude(const View& constant) const {
    const auto [known, is_new] = constants_.try_emplace(constant.tensor);
    if (is_new) known->second = magnitude_of(rewrite_.tensor(constant.tensor).value);
    return known->second;
  }

  void note(const View& computed, double bound) { computed_[computed.tensor] = bound; }

 private:
  const Rewrite& rewrite_;
  std::map<TensorId, double> computed_;
  mutable std::map<TensorId, Magnitude> constants_;
};

/// A matmul or conv, as it takes in the elementwise instruction that follows it.
class Epilogue {
 public:
  Epilogue(Rewrite& rewrite, Bounds& bounds, const Target& target, Instruction product,
           InstructionId follower)
      : rewrite_(rewrite),
        bounds_(bounds),
        target_(target),
        product_(std::move(product)),
        follower_(follower) {}

  /// The two as one instruction, if they can be. It belongs in the follower's place, where all of
  /// its operands are ready.
  std::optional<Instruction> fuse() && {
    const Instruction& next = rewrite_[follower_];
    const View& result = product_.outputs[0];
    const auto reads_result = [&](const View& input) { return input.tensor == result.tensor; };
    const bool is_activated = !product_.epilogue.empty();
    // On a GPU a relu stays alone, because libraries can take that in.
    const bool may_go_on =
        target_.cores() > 0 || (target_.is_gpu() && activation_of(product_) == Activation::Other);
    if (family_of(next) != Family::Elementwise || (is_activated && !may_go_on) ||
        std::ranges::count_if(next.inputs, reads_result) != 1) {
      return std::nullopt;
    }
    const auto read = std::ranges::find_if(next.inputs, reads_result);
    if (!rewrite_.is_whole(*read)) return std::nullopt;
    const auto in_product_terms = [&](const View& view) { return carry_over(result, *read, view); };
    const std::optional<View> output = in_product_terms(next.outputs[0]);
    if (!output) return std::nullopt;

    bool is_taken = false;
    const bool has_own_rule = next.opcode == op::copy || next.opcode == op::add ||
                              next.opcode == op::mul || next.opcode == op::relu;
    if (is_activated || !has_own_rule) {
      // A clip comes as two instructions.
      is_taken = activate(next, read - next.inputs.begin());
    } else if (next.opcode == op::copy) {
      is_taken = size_of(output->dtype) < size_of(result.dtype);  // It ends a detour.
    } else if (next.opcode == op::add || next.opcode == op::mul) {
      const auto other = in_product_terms(next.inputs[read == next.inputs.begin() ? 1 : 0]);
      is_taken = other && (next.opcode == op::add ? add(*other) : scale(*other));
    } else {
      product_.epilogue = relu_for(product_);
      is_taken = true;
    }
    if (!is_taken || (is_compound(product_) && !target_.runs_compound(product_)))
      return std::nullopt;
    product_.outputs[0] = *output;
    return std::move(product_);
  }

 private:
  [[nodiscard]] bool is_conv() const { return product_.opcode == op::conv; }
  [[nodiscard]] std::size_t bias_place() const { return first_addend(product_); }
  [[nodiscard]] bool has_residual() const { return product_.inputs.size() > bias_place() + 1; }
  [[nodiscard]] std::int64_t channel_axis() const {
    return is_conv() ? 1 : product_.outputs[0].rank() - 1;
  }

  /// Taking it in would cost a kernel, or a copy of the weights, for each size.
  [[nodiscard]] bool varies(const View& constant) const {
    return rewrite_.tensor(constant.tensor).varies_with_sizes;
  }

  /// One value for each output channel, if that is all that `operand` holds.
  [[nodiscard]] std::optional<View> per_channel(const View& operand) const {
    const View across = select_axes(operand, other_axes({channel_axis()}, operand.rank()));
    if (distinct_elements(across) != 1) return std::nullopt;
    return select_axes(operand, {channel_axis()});
  }

  /// Applies `opcode` to the bias and `operand`, if both are a fixed value for each channel.
  bool update_bias(Opcode opcode, const View& operand) {
    View& bias = product_.inputs[bias_place()];
    const std::optional<View> old = is_conv() ? bias : per_channel(bias);
    const std::optional<View> change = per_channel(operand);
    if (!old || !change || !rewrite_.is_fixed(*old) || !rewrite_.is_fixed(*change)) return false;
    const View updated =
        rewrite_.compute_before(follower_, opcode, {*old, *change}, arithmetic_type(old->dtype));
    const double before = bounds_.of(*old);
    bounds_.note(updated,
                 opcode == op::mul ? before * bounds_.of(*change) : before + bounds_.of(*change));
    bias = broadcast(updated, bias.shape);
    return true;
  }

  /// Takes a function of input `variable` alone, whose other inputs are fixed numbers.
  bool activate(const Instruction& function, std::size_t variable) {
    if (arithmetic_type(function) != DType::Float32) return false;
    Expression activation;
    std::vector<std::size_t> values(function.inputs.size(), 0);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (i == variable) continue;
      const std::optional<double> number = rewrite_.scalar_value(function.inputs[i]);
      if (!number || varies(function.inputs[i])) return false;
      activation.literals.push_back(static_cast<float>(*number));
      values[i] = activation.literals.size();
    }
    append_steps(activation, expression_of(function), values);
    product_.epilogue =
        product_.epilogue.empty() ? activation : chain(product_.epilogue, activation);
    return true;
  }

  [[nodiscard]] bool is_skip_connection(const View& operand) const {
    return !rewrite_.is_fixed(operand) && rewrite_.is_whole(operand) &&
           rewrite_.readers(operand.tensor).size() > 1;
  }

  bool add(const View& operand) {
    std::vector<View>& inputs = product_.inputs;
    const std::optional<View> bias = per_channel(operand);
    if (bias && inputs.size() == bias_place()) {
      inputs.push_back(is_conv() ? *bias : operand);
      return true;
    }
    if (bias && update_bias(op::add, operand)) return true;
    // With one row, every addend looks like a bias. Products with a residual cannot be merged, as
    // those of a recurrent cell should be, so only a skip connection becomes one.
    if (bias && !is_skip_connection(operand)) return false;
    // What is left is a residual. Libraries take it only in the layout and type of the result.
    const View& result = product_.outputs[0];
    if (has_residual() || operand.dtype != result.dtype || !is_dense(operand) ||
        storage_order(operand) != storage_order(result)) {
      return false;
    }
    if (is_conv() && inputs.size() == bias_input) {
      inputs.push_back(rewrite_.add_constant(Array({result.dtype, {result.shape[1]}})));
    }
    inputs.push_back(operand);
    return true;
  }

  /// A residual branch may have a tiny scale. Its weights would then have to stay in float32, which
  /// can cost a GPU far more than a kernel for the scale.
  [[nodiscard]] bool is_faint_branch(const View& weights, double scale) const {
    const std::optional<InstructionId> next = rewrite_.sole_consumer(follower_);
    return target_.is_gpu() && weights.dtype == DType::Float32 && scale < 1e-3 && next &&
           rewrite_[*next].opcode == op::add && !rewrite_.is_fixed(rewrite_[*next].inputs[1]);
  }

  /// Infinite weights would sum to NaN, and float16 ones have little range to spare. Weights that
  /// are scaled beyond it in float32 are safe, because `narrow_precision` then leaves them.
  [[nodiscard]] bool survive_scaling(const View& weights, const View& factors) const {
    const Magnitude scale = bounds_.magnitude(factors);
    if (!scale.is_finite) return false;
    return (weights.dtype != DType::Float16 && !is_faint_branch(weights, scale.largest)) ||
           (rewrite_.is_constant(weights) &&
            fits_float16(bounds_.magnitude(weights).largest * scale.largest));
  }

  /// Scales fixed weights, and the bias, in place of the result.
  bool scale(const View& operand) {
    View weights = product_.inputs[1];
    for (std::int64_t axis = 0; !is_conv() && axis < weights.rank() - 2; ++axis) {
      if (weights.strides[axis] == 0) weights.shape[axis] = 1;  // The whole batch shares them.
    }
    const std::optional<View> factors = per_channel(operand);
    if (!is_floating(weights.dtype) || !factors || !rewrite_.is_constant(*factors) ||
        varies(*factors) || !rewrite_.is_fixed(weights) || has_residual() ||
        rewrite_.readers(weights.tensor).size() > 1 ||
        distinct_elements(weights) != weights.size() || !survive_scaling(weights, *factors) ||
        (product_.inputs.size() > bias_input && !update_bias(op::mul, operand))) {
      return false;
    }
    View spread{factors->tensor, factors->dtype, weights.shape, Strides(weights.rank(), 0),
                factors->offset};
    spread.strides[is_conv() ? 0 : channel_axis()] = factors->strides[0];
    const View scaled = rewrite_.add_temporary(weights.type(), storage_order(weights));
    rewrite_.insert_before(follower_, {op::mul, {weights, spread}, {scaled}});
    product_.inputs[1] = broadcast(scaled, product_.inputs[1].shape);
    return true;
  }

  Rewrite& rewrite_;
  Bounds& bounds_;
  const Target& target_;
  Instruction product_;
  InstructionId follower_;
};

/// Whether `step` scales or shifts by constants, in float32.
bool is_in_detour(const Rewrite& rewrite, const Instruction& step) {
  return (step.opcode == op::mul || step.opcode == op::add) &&
         step.outputs[0].dtype == DType::Float32 && rewrite.is_constant(step.inputs[1]);
}

/// Whether `step` is an activation that gives the type of the factors, although it reads wider
/// sums. In an epilogue, those are not rounded either.
bool narrows_again(const Instruction& product, const Instruction& step) {
  const DType dtype = step.outputs[0].dtype;
  return step.opcode == op::fused && dtype == product.inputs[0].dtype &&
         size_of(dtype) < size_of(product.outputs[0].dtype) && !has_full_precision(product) &&
         product.inputs.size() <= first_addend(product) + 1;
}

/// What a product must take in at once, so that its result keeps its type. That is its reader,
/// unless the reader starts a detour through float32, as a batch norm in a half type does.
std::vector<InstructionId> followers_of(const Rewrite& rewrite, InstructionId product) {
  const DType dtype = rewrite[product].outputs[0].dtype;
  if (!is_floating(dtype)) return {};
  std::vector<InstructionId> followers;
  for (auto id = rewrite.sole_consumer(product); id; id = rewrite.sole_consumer(*id)) {
    const Instruction& step = rewrite[*id];
    followers.push_back(*id);
    if (followers.size() == 1 && narrows_again(rewrite[product], step)) return followers;
    if (step.outputs[0].dtype == dtype) {
      if (followers.size() == 1 || step.opcode == op::copy) return followers;
      break;
    }
    if (!is_in_detour(rewrite, step)) break;
  }
  return {};
}

/// A bias or residual may be stored in the type of the result. The sum that it was part of may have
/// fitted there while it alone does not.
bool addends_fit(const Rewrite& rewrite, const Bounds& bounds, const Instruction& product) {
  const auto fits = [&](const View& addend) {
    return !rewrite.is_fixed(addend) || bounds.of(addend) <= largest_float16;
  };
  return product.outputs[0].dtype != DType::Float16 ||
         std::ranges::all_of(std::span(product.inputs).subspan(first_addend(product)), fits);
}

/// Gives the product's new place, if it could take in what follows it.
std::optional<InstructionId> absorb(Rewrite& rewrite, Bounds& bounds, const Target& target,
                                    InstructionId id) {
  const std::vector<InstructionId> followers = followers_of(rewrite, id);
  if (followers.empty() || family_of(rewrite[followers[0]]) != Family::Elementwise)
    return std::nullopt;
  std::optional<Instruction> fused = rewrite[id];
  for (const InstructionId follower : followers) {
    fused = Epilogue(rewrite, bounds, target, std::move(*fused), follower).fuse();
    if (!fused) return std::nullopt;
  }
  if (!addends_fit(rewrite, bounds, *fused) || !rewrite.can_run_at(followers.back(), *fused))
    return std::nullopt;
  for (const InstructionId follower : followers) rewrite.erase(std::exchange(id, follower));
  rewrite.replace(id, std::move(*fused));
  return id;
}

}  // namespace

Program fuse_epilogues(Program program, const Target& target) {
  Rewrite rewrite(std::move(program));
  Bounds bounds(rewrite);
  // From the end, so that of two products that are added, the later one takes the sum: the earlier
  // is more likely to be ready, and to be off the critical path.
  std::vector<InstructionId> ids = rewrite.ids();
  std::ranges::reverse(ids);
  for (const InstructionId id : ids) {
    if (!is_product(rewrite[id])) continue;
    for (std::optional place = id; place;) place = absorb(rewrite, bounds, target, *place);
  }
  return rewrite.finish();
}

}  // namespace braid::passes
