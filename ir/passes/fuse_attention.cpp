#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/precision.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace braid::passes {
namespace {

/// The same matrices, with the batch axes of `model`.
std::optional<View> with_batch_of(const View& model, const View& matrices) {
  Shape shape(model.shape.begin(), model.shape.end() - 2);
  shape.insert(shape.end(), matrices.shape.end() - 2, matrices.shape.end());
  if (shape == matrices.shape) return matrices;
  return element_count(shape) == matrices.size() ? reshape(matrices, shape) : std::nullopt;
}

/// Walks back from the product of weights and values, in that product's terms. The steps that it
/// passes are left for `remove_unused`.
class AttentionMatch {
 public:
  AttentionMatch(const Rewrite& rewrite, const Instruction& last)
      : rewrite_(rewrite), attention_(last), at_(last.inputs[0]) {}

  /// It has an input for each of the masks and biases that are added to the scores.
  std::optional<Instruction> match() {
    pass_nan_guard();
    if (!pass_softmax()) return std::nullopt;
    while (pass_mask()) {
    }
    pass_scales(at_);

    const Instruction* scores = source_of(at_, op::matmul);
    if (scores == nullptr || scores->inputs.size() != 2 || has_full_precision(*scores) ||
        !scores->epilogue.empty()) {
      return std::nullopt;
    }
    const std::optional<View> result = with_batch_of(at_, scores->outputs[0]);
    if (!result || !same_elements(at_, *result)) return std::nullopt;
    std::array factors = {scores->inputs[0], transposed(scores->inputs[1])};
    for (View& factor : factors) {
      pass_scales(factor);
      const std::optional<View> split = with_batch_of(at_, factor);
      if (!split) return std::nullopt;
      factor = *split;
    }
    const auto& [queries, keys] = factors;
    // With fixed keys these are two ordinary layers, whose weights other passes arrange.
    if (!std::isfinite(scale_) || rewrite_.is_fixed(keys)) return std::nullopt;

    attention_.opcode = op::attention;
    attention_.inputs = {queries, keys, attention_.inputs[1]};
    attention_.inputs.insert(attention_.inputs.end(), masks_.begin(), masks_.end());
    attr::scale.set(attention_.attributes, scale_);
    return attention_;
  }

 private:
  /// What made `view`, if it is an `opcode` whose result goes nowhere but to `readers`
  /// instructions.
  [[nodiscard]] const Instruction* source_of(const View& view, Opcode opcode,
                                             std::size_t readers = 1) const {
    const auto id = rewrite_.producer(view.tensor);
    const bool fits =
        id && rewrite_[*id].opcode == opcode && rewrite_.readers(view.tensor).size() == readers;
    return fits ? &rewrite_[*id] : nullptr;
  }

  /// The operand of an elementwise `source` that lies behind `view` of its result.
  static std::optional<View> behind(const View& view, const Instruction& source,
                                    std::size_t input) {
    return carry_over(view, source.outputs[0], source.inputs[input]);
  }

  /// where(is_nan(p), 0, p), with which exporters make a wholly masked row give zeros.
  void pass_nan_guard() {
    const Instruction* where = source_of(at_, op::where);
    if (where == nullptr || rewrite_.scalar_value(where->inputs[1]) != 0.0) return;
    const Instruction* test = source_of(where->inputs[0], op::is_nan);
    const std::optional<View> weights = behind(at_, *where, 2);
    if (test == nullptr || !weights) return;
    const std::optional<View> tested = behind(where->inputs[0], *test, 0);
    if (!tested || !same_elements(*tested, where->inputs[2])) return;
    at_ = *weights;
    attr::nan_to_zero.set(attention_.attributes, true);
  }

  bool pass_softmax() {
    const Instruction* softmax =
        source_of(at_, op::softmax, attention_.attributes.contains(attr::nan_to_zero.name) ? 2 : 1);
    if (softmax == nullptr || !rewrite_.is_whole(at_)) return false;
    const View& result = softmax->outputs[0];
    const Axes axes = row_axes(*softmax);
    const std::optional<View> scores = behind(at_, *softmax, 0);
    if (!scores || !same_elements(select_axes(result, axes), select_axes(at_, {at_.rank() - 1})))
      return false;
    at_ = *scores;
    if (attribute(*softmax, attr::masked_to_zero))
      attr::masked_to_zero.set(attention_.attributes, true);
    return true;
  }

  [[nodiscard]] bool leads_to_scores(const View& view, int most_steps) const {
    if (!rewrite_.is_whole(view)) return false;
    if (source_of(view, op::matmul) != nullptr) return true;
    for (const Opcode opcode : {op::add, op::mul, op::div}) {
      const Instruction* step = most_steps > 0 ? source_of(view, opcode) : nullptr;
      const auto goes_on = [&](const View& input) {
        return leads_to_scores(input, most_steps - 1);
      };
      if (step != nullptr) return std::ranges::any_of(step->inputs, goes_on);
    }
    return false;
  }

  /// Splits the batch axes as those of `scores` are, since a mask may repeat along a part of one.
  void split_batch_like(const View& scores) {
    std::vector<View*> views = {&at_, &attention_.inputs[1], attention_.outputs.data()};
    for (View& mask : masks_) views.push_back(&mask);
    if (scores.rank() <= at_.rank() || !std::ranges::all_of(views, [&](const View* view) {
          return with_batch_of(scores, *view).has_value();
        }))
      return;
    for (View* view : views) *view = *with_batch_of(scores, *view);
  }

  bool pass_mask() {
    const Instruction* add = source_of(at_, op::add);
    if (add == nullptr) return false;
    const std::size_t side = leads_to_scores(add->inputs[0], 4) ? 0 : 1;
    if (!behind(at_, *add, 1 - side)) split_batch_like(add->outputs[0]);
    const std::optional<View> scores = behind(at_, *add, side);
    const std::optional<View> mask = behind(at_, *add, 1 - side);
    if (!scores || !mask) return false;
    at_ = *scores;
    masks_.push_back(*mask);
    return true;
  }

  void pass_scales(View& view) {
    while (pass_scale(view, op::mul, 1) || pass_scale(view, op::mul, 0) ||
           pass_scale(view, op::div, 1)) {
    }
  }

  bool pass_scale(View& view, Opcode opcode, std::size_t side) {
    const Instruction* source = source_of(view, opcode);
    if (source == nullptr) return false;
    const std::optional<double> factor = rewrite_.scalar_value(source->inputs[side]);
    const std::optional<View> unscaled = behind(view, *source, 1 - side);
    if (!factor || !unscaled) return false;
    scale_ = opcode == op::mul ? scale_ * *factor : scale_ / *factor;
    view = *unscaled;
    return true;
  }

  const Rewrite& rewrite_;
  Instruction attention_;
  View at_;
  std::vector<View> masks_;
  double scale_ = 1;
};

/// Leaves the attention one mask, which is the sum of all. A constant one gets contiguous rows.
void join_masks(Rewrite& rewrite, InstructionId id, Instruction& attention) {
  std::vector<View>& inputs = attention.inputs;
  for (; inputs.size() > mask_input + 1; inputs.pop_back()) {
    View first = inputs[mask_input];
    View second = inputs.back();
    for (std::int64_t axis = 0; axis < first.rank(); ++axis) {
      if (first.strides[axis] == 0 && second.strides[axis] == 0)
        first.shape[axis] = second.shape[axis] = 1;
    }
    const DType dtype =
        first.dtype == second.dtype ? first.dtype : arithmetic_type(first.dtype, second.dtype);
    inputs[mask_input] = broadcast(rewrite.compute_before(id, op::add, {first, second}, dtype),
                                   inputs[mask_input].shape);
  }
  View& mask = inputs.back();
  if (inputs.size() > mask_input && rewrite.is_fixed(mask) && mask.strides.back() > 1)
    mask = rewrite.copy_before(id, mask, mask.dtype, {}, mask.rank() - 1);
}

}  // namespace

Program fuse_attention(Program program) {
  if (!contains(program, op::softmax)) return program;
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& last = rewrite[id];
    if (last.opcode != op::matmul || !rewrite.is_pure(id) || last.inputs.size() != 2 ||
        !last.attributes.empty() || !last.epilogue.empty())
      continue;
    std::optional<Instruction> attention = AttentionMatch(rewrite, last).match();
    if (!attention || !rewrite.can_run_at(id, *attention)) continue;
    join_masks(rewrite, id, *attention);
    rewrite.replace(id, std::move(*attention));
  }
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
