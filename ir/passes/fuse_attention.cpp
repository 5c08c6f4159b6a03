#include <braid/ir/operator.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/precision.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cmath>

namespace braid::passes {
namespace {

/// Walks back from the product of weights and values, in that product's terms. The steps that it
/// passes are left for `remove_unused`.
class AttentionMatch {
 public:
  AttentionMatch(const Rewrite& rewrite, const Instruction& last)
      : rewrite_(rewrite), attention_(last), at_(last.inputs[0]) {}

  std::optional<Instruction> match() {
    pass_nan_guard();
    if (!pass_softmax()) return std::nullopt;
    const std::optional<View> mask = pass_mask();
    pass_scales(at_);

    const Instruction* scores = source_of(at_, op::matmul);
    if (scores == nullptr || scores->inputs.size() != 2 || has_full_precision(*scores) ||
        !scores->epilogue.empty() || !same_elements(at_, scores->outputs[0])) {
      return std::nullopt;
    }
    View queries = scores->inputs[0];
    View keys = transposed(scores->inputs[1]);
    pass_scales(queries);
    pass_scales(keys);
    // With fixed keys these are two ordinary layers, whose weights other passes arrange.
    if (!std::isfinite(scale_) || rewrite_.is_fixed(keys)) return std::nullopt;

    attention_.opcode = op::attention;
    attention_.inputs = {queries, keys, attention_.inputs[1]};
    if (mask) attention_.inputs.push_back(*mask);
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

  std::optional<View> pass_mask() {
    const Instruction* add = source_of(at_, op::add);
    if (add == nullptr) return std::nullopt;
    const auto leads_to_scores = [&](const View& view) {
      return source_of(view, op::matmul) != nullptr || source_of(view, op::mul) != nullptr ||
             source_of(view, op::div) != nullptr;
    };
    const std::size_t side = leads_to_scores(add->inputs[0]) ? 0 : 1;
    const std::optional<View> scores = behind(at_, *add, side);
    std::optional<View> mask = behind(at_, *add, 1 - side);
    if (!scores || !mask) return std::nullopt;
    at_ = *scores;
    return mask;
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
  double scale_ = 1;
};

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
    if (attention && rewrite.can_run_at(id, *attention)) rewrite.replace(id, std::move(*attention));
  }
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
