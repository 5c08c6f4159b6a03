#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/attention.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/passes/attention_masks.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/passes/decoding/formula.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/precision.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace braid::passes {
namespace {

using Kind = ScoreStep::Kind;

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

  std::optional<UnmaskedAttention> match() {
    while (pass_cast()) {
    }
    pass_zeroing();
    if (!pass_softmax()) return std::nullopt;
    if (zeroed_ && !pass_fill_like(*zeroed_)) return std::nullopt;
    while (pass_cast() || pass_scale(at_) || pass_addition(op::add) || pass_addition(op::sub) ||
           pass_fill() || pass_floor()) {
    }
    const bool is_capped = pass_cap();
    while (is_capped && (pass_cast() || pass_scale(at_))) {
    }

    const Instruction* scores = source_of(at_, op::matmul);
    if (scores == nullptr || has_full_precision(*scores) || !scores->epilogue.empty() ||
        (is_capped && scores->inputs.size() > bias_input))
      return std::nullopt;
    split_batch_like_copies(*scores);
    const std::optional<View> result = with_batch_of(at_, scores->outputs[0]);
    if (!result || !same_elements(at_, *result)) return std::nullopt;
    for (const View& addend : std::span(scores->inputs).subspan(bias_input)) {
      const std::optional<View> split = with_batch_of(at_, addend);
      if (!split) return std::nullopt;
      steps_.push_back({Kind::Add, *split, scale_});
    }
    std::array factors = {scores->inputs[0], transposed(scores->inputs[1])};
    for (View& factor : factors) {
      while (pass_scale(factor)) {
      }
      const std::optional<View> split = with_batch_of(at_, factor);
      if (!split) return std::nullopt;
      factor = *split;
    }
    const auto& [queries, keys] = factors;
    // With fixed keys these are two ordinary layers, whose weights other passes arrange.
    if (!std::isfinite(scale_) || rewrite_.is_fixed(keys)) return std::nullopt;

    attention_.opcode = op::attention;
    attention_.inputs = {queries, keys, attention_.inputs[1]};
    attr::scale.set(attention_.attributes, scale_);
    narrow_widened_factors();
    return UnmaskedAttention{attention_, {steps_.rbegin(), steps_.rend()}, zeroed_.has_value()};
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

  /// A half-precision model often has its softmax in float32, as the kernels do anyway.
  bool pass_cast() {
    const Instruction* copy = source_of(at_, op::copy);
    if (copy == nullptr ||
        !is_idle_copy(copy->inputs[0].dtype, at_.dtype, attention_.outputs[0].dtype))
      return false;
    const std::optional<View> earlier = behind(at_, *copy, 0);
    if (earlier) at_ = *earlier;
    return earlier.has_value();
  }

  /// Makes a wholly masked row give zeros. Exporters write where(is_nan(p), 0, p), and models such
  /// as DeBERTa apply their mask again.
  void pass_zeroing() {
    const Instruction* where = source_of(at_, op::where);
    if (where != nullptr && source_of(where->inputs[0], op::is_nan) == nullptr) {
      if (!pass_fill()) return;
      zeroed_ = steps_.back();
      steps_.pop_back();
      return;
    }
    if (where == nullptr || rewrite_.scalar_value(where->inputs[1]) != 0.0) return;
    const Instruction& test = *source_of(where->inputs[0], op::is_nan);
    const std::optional<View> weights = behind(at_, *where, 2);
    if (!weights) return;
    const std::optional<View> tested = behind(where->inputs[0], test, 0);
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
    for (const Opcode opcode :
         {op::add, op::sub, op::mul, op::div, op::copy, op::where, op::tanh}) {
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
    for (ScoreStep& step : steps_) views.push_back(&step.operand);
    if (scores.rank() <= at_.rank() || !std::ranges::all_of(views, [&](const View* view) {
          return with_batch_of(scores, *view).has_value();
        }))
      return;
    for (View* view : views) *view = *with_batch_of(scores, *view);
  }

  /// Factors that are copied to merge their batch axes can be traced further only with those apart.
  void split_batch_like_copies(const Instruction& scores) {
    const std::array factors = {scores.inputs[0], scores.inputs[1], attention_.inputs[1]};
    const bool only_adds =
        std::ranges::count(steps_, Kind::Add, &ScoreStep::kind) == std::ssize(steps_);
    if (only_adds && factors[1].dtype == factors[2].dtype) return;
    for (const View& factor : factors) {
      if (const Instruction* copy = source_of(factor, op::copy)) split_batch_like(copy->outputs[0]);
    }
  }

  /// Kernels take factors of one type. Where only some were widened, it reads them from before.
  void narrow_widened_factors() {
    std::vector<View> factors = attention_.inputs;
    const DType narrow =
        std::ranges::min(factors, {}, [](const View& view) { return size_of(view.dtype); }).dtype;
    for (View& factor : factors) {
      if (factor.dtype != narrow) factor = Formula(rewrite_, factor).source().value_or(factor);
      if (factor.dtype != narrow) return;
    }
    attention_.inputs = std::move(factors);
  }

  /// Passes an elementwise `source`, whose inputs at these places are the scores and the operand.
  bool pass_step(const Instruction& source, std::size_t of_scores, std::size_t of_operand,
                 ScoreStep step) {
    if (!behind(at_, source, of_operand)) split_batch_like(source.outputs[0]);
    const std::optional<View> scores = behind(at_, source, of_scores);
    const std::optional<View> operand = behind(at_, source, of_operand);
    if (!scores || !operand) return false;
    at_ = *scores;
    step.operand = *operand;
    step.number *= scale_;
    steps_.push_back(std::move(step));
    return true;
  }

  bool pass_addition(Opcode opcode) {
    const Instruction* source = source_of(at_, opcode);
    if (source == nullptr) return false;
    if (opcode == op::sub) return pass_step(*source, 0, 1, {.kind = Kind::Add, .number = -1});
    const std::size_t side = leads_to_scores(source->inputs[0], 8) ? 0 : 1;
    return pass_step(*source, side, 1 - side, {.kind = Kind::Add, .number = 1});
  }

  /// The constant that an input holds, as the result's type has it.
  [[nodiscard]] std::optional<double> number_in(const Instruction& source,
                                                std::size_t input) const {
    const std::optional<double> number = rewrite_.scalar_value(source.inputs[input]);
    if (!number) return std::nullopt;
    return with_element_type(source.outputs[0].dtype,
                             [&]<class T>(T) { return convert<double>(convert<T>(*number)); });
  }

  bool pass_fill() {
    const Instruction* where = source_of(at_, op::where);
    if (where == nullptr || where->inputs[0].dtype != DType::Bool) return false;
    const bool hides_true = number_in(*where, 1).has_value();
    const std::optional<double> fill = number_in(*where, hides_true ? 1 : 2);
    return fill && pass_step(*where, hides_true ? 2 : 1, 0, {Kind::Fill, {}, *fill, hides_true});
  }

  bool pass_fill_like(const ScoreStep& zeroing) {
    return zeroing.number == 0 && pass_fill() && steps_[0].hides_true == zeroing.hides_true &&
           same_elements(steps_[0].operand, zeroing.operand);
  }

  /// With which some models keep a sum of masks from reaching -inf.
  bool pass_floor() {
    const Instruction* maximum = source_of(at_, op::maximum);
    const std::optional<double> floor = maximum != nullptr ? number_in(*maximum, 1) : std::nullopt;
    return floor && scale_ > 0 &&
           pass_step(*maximum, 0, 1, {.kind = Kind::Floor, .number = *floor});
  }

  /// c tanh(x) is a soft cap of |c| on the scores c x, so the scales that follow it stay in theirs.
  bool pass_cap() {
    const Instruction* tanh = source_of(at_, op::tanh);
    if (tanh == nullptr || !is_softcap(std::fabs(scale_))) return false;
    const std::optional<View> scores = behind(at_, *tanh, 0);
    if (!scores) return false;
    at_ = *scores;
    attr::softcap.set(attention_.attributes, std::fabs(scale_));
    return true;
  }

  bool pass_scale(View& view) {
    return pass_scale(view, op::mul, 1) || pass_scale(view, op::mul, 0) ||
           pass_scale(view, op::div, 1);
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
  std::vector<ScoreStep> steps_;  ///< The last comes first.
  std::optional<ScoreStep> zeroed_;
  double scale_ = 1;
};

}  // namespace

Program fuse_attention(Program program) {
  if (!contains(program, op::softmax)) return program;
  Rewrite rewrite(std::move(program));
  AttentionMasks masks(rewrite);
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& last = rewrite[id];
    if (last.opcode != op::matmul || !rewrite.is_pure(id) || last.inputs.size() != 2 ||
        !last.attributes.empty() || !last.epilogue.empty())
      continue;
    std::optional<UnmaskedAttention> match = AttentionMatch(rewrite, last).match();
    if (!match) continue;
    Instruction reader = match->attention;
    for (const ScoreStep& step : match->steps) reader.inputs.push_back(step.operand);
    if (rewrite.can_run_at(id, reader)) masks.replace(id, std::move(*match));
  }
  return remove_unused(rewrite.finish());
}

}  // namespace braid::passes
