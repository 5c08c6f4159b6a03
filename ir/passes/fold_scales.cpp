#include <braid/ir/expression.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/passes/fold_scales.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <variant>

namespace braid::passes {
namespace {

constexpr DType f32 = DType::Float32;

using NodeId = std::size_t;
using Step = Expression::Step;

struct CoreResult {};

/// A value of an epilogue: the core's result, an extra, a literal, or a step on earlier nodes.
using Node = std::variant<CoreResult, View, float, Step>;

/// A float32 value as factor * node + offset. With no node it is the constant `offset`. Constants
/// have no broadcast axes.
struct Affine {
  std::optional<NodeId> node;
  std::optional<View> factor, offset;
};

/// A node that is quantize(x, low, high) + zero, with all three the same whole numbers everywhere.
struct Codes {
  NodeId rounded;
  double low, high, zero;
};

double lowest_code(DType byte) { return byte == DType::Int8 ? -128 : 0; }

class EpilogueFolder {
 public:
  EpilogueFolder(Rewrite& rewrite, InstructionId id)
      : rewrite_(rewrite), id_(id), host_(rewrite[id]), shape_(host_.outputs[0].shape) {}

  Instruction run() {
    const Expression epilogue = host_.epilogue;
    const std::size_t own_inputs = host_.inputs.size() + 1 - epilogue.inputs;
    std::vector<NodeId> values = {add(CoreResult())};
    for (const View& extra : std::span(host_.inputs).subspan(own_inputs))
      values.push_back(add(extra));
    for (const float literal : epilogue.literals) values.push_back(add(literal));
    for (Step step : epilogue.steps) {
      for (std::size_t& argument : step.arguments) argument = values[argument];
      values.push_back(simplified(std::move(step)));
    }
    host_.inputs.resize(own_inputs);
    write_epilogue(saturating(values.back()));
    return std::move(host_);
  }

 private:
  NodeId add(Node node) {
    nodes_.push_back(std::move(node));
    forms_.push_back({.node = nodes_.size() - 1});
    const View* extra = std::get_if<View>(&nodes_.back());
    if (extra != nullptr && is_foldable(*extra))
      forms_.back() = {.offset = without_repeats(*extra)};
    return nodes_.size() - 1;
  }

  NodeId apply(Opcode opcode, std::vector<NodeId> arguments, DType dtype = f32) {
    return add(Step{opcode, std::move(arguments), dtype});
  }

  /// Null unless the node is such a step.
  [[nodiscard]] const Step* step_at(NodeId node, Opcode opcode) const {
    const Step* step = std::get_if<Step>(&nodes_[node]);
    return step != nullptr && step->opcode == opcode ? step : nullptr;
  }

  [[nodiscard]] bool is_float32(NodeId node) const {
    if (const Step* step = std::get_if<Step>(&nodes_[node])) return step->dtype == f32;
    if (const View* extra = std::get_if<View>(&nodes_[node])) return extra->dtype == f32;
    return node > 0 || !is_integer_product(host_);
  }

  [[nodiscard]] bool is_in_float32(const Step& step) const {
    return step.dtype == f32 &&
           std::ranges::all_of(step.arguments, [&](NodeId node) { return is_float32(node); });
  }

  /// Constants that vary only by column stay as small when they are combined.
  [[nodiscard]] bool is_foldable(const View& extra) const {
    const std::int64_t columns = host_.opcode == op::integer_conv ? 1 : extra.rank() - 1;
    return extra.dtype == f32 && rewrite_.is_constant(extra) &&
           !rewrite_.tensor(extra.tensor).varies_with_sizes &&
           without_repeats(extra).size() == without_repeats(extra).shape[columns];
  }

  static View without_repeats(View view) {
    for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
      if (view.strides[axis] == 0) view.shape[axis] = 1;
    }
    return view;
  }

  /// NaN unless the node is one constant number.
  [[nodiscard]] double number_at(NodeId node) const {
    const View* extra = std::get_if<View>(&nodes_[node]);
    return extra != nullptr && is_foldable(*extra) ? rewrite_.scalar_value(*extra).value_or(NAN)
                                                   : NAN;
  }

  /// Only if the codes fit in a `byte`.
  [[nodiscard]] std::optional<Codes> codes_at(NodeId node, DType byte) const {
    const Step* shift = step_at(node, op::add);
    const NodeId rounded = shift != nullptr ? shift->arguments[0] : node;
    const Step* rounding = step_at(rounded, op::quantize);
    if (rounding == nullptr || !is_in_float32(*rounding) || !is_float32(node) ||
        !is_eight_bit(byte))
      return std::nullopt;
    const double zero = shift != nullptr ? number_at(shift->arguments[1]) : 0;
    const Codes codes{rounded, number_at(rounding->arguments[1]) + zero,
                      number_at(rounding->arguments[2]) + zero, zero};
    const auto fits = [&](double code) {
      return code == std::round(code) && code >= lowest_code(byte) &&
             code < lowest_code(byte) + 256;
    };
    return fits(codes.low) && fits(codes.high) && fits(zero) ? std::optional(codes) : std::nullopt;
  }

  /// The earlier node that a step only gets back, such as codes before they were a byte, or before
  /// they had their zero point.
  [[nodiscard]] std::optional<NodeId> undone_by(const Step& step) const {
    const Step* store = step.opcode == op::copy ? step_at(step.arguments[0], op::copy) : nullptr;
    if (store != nullptr && store->dtype == step.dtype) return step.arguments[0];
    if (step.dtype != f32) return std::nullopt;
    if (store != nullptr && codes_at(store->arguments[0], store->dtype)) return store->arguments[0];
    if (step.opcode != op::sub) return std::nullopt;
    for (const DType byte : {DType::Int8, DType::UInt8}) {
      const std::optional<Codes> codes = codes_at(step.arguments[0], byte);
      if (codes && codes->zero == number_at(step.arguments[1])) return codes->rounded;
    }
    return std::nullopt;
  }

  NodeId simplified(Step step) {
    if (const std::optional<NodeId> earlier = undone_by(step)) return *earlier;
    if (!is_in_float32(step)) return add(std::move(step));
    std::optional<Affine> form = form_of(step);
    // Only here is a form spelt out, so all other work keeps its bits.
    if (step.opcode == op::quantize && forms_[step.arguments[0]].node)
      step.arguments[0] = spell(forms_[step.arguments[0]]);
    const NodeId node = add(std::move(step));
    if (form) forms_[node] = std::move(*form);
    return node;
  }

  /// Nothing unless the step combines a value with a constant.
  std::optional<Affine> form_of(const Step& step) {
    if (step.arguments.size() != 2) return std::nullopt;
    Affine a = forms_[step.arguments[0]];
    Affine b = forms_[step.arguments[1]];
    if (!a.node && (step.opcode == op::mul || step.opcode == op::add)) std::swap(a, b);
    if (b.node) return std::nullopt;
    if (step.opcode == op::add) return shifted(a, *b.offset);
    if (step.opcode == op::sub) return shifted(a, combine(op::mul, *b.offset, constant(-1)));
    // Dividing the factor by a tiny number could make it infinite.
    const bool divides = step.opcode == op::div && std::abs(number_at(step.arguments[1])) > 0x1p-64;
    if (step.opcode != op::mul && !divides) return std::nullopt;
    if (a.node) a.factor = combine(step.opcode, a.factor ? *a.factor : constant(1), *b.offset);
    if (a.offset) a.offset = combine(step.opcode, *a.offset, *b.offset);
    return a;
  }

  View constant(double number) {
    return rewrite_.add_constant(Array::from_doubles({f32, Shape(shape_.size(), 1)}, {{number}}));
  }

  View combine(Opcode opcode, const View& a, const View& b) {
    const Shape shape = a.size() > b.size() ? a.shape : b.shape;
    return rewrite_.compute_before(id_, opcode, {broadcast(a, shape), broadcast(b, shape)}, f32);
  }

  Affine shifted(Affine form, const View& by) {
    form.offset = form.offset ? combine(op::add, *form.offset, by) : by;
    return form;
  }

  /// As one multiply-add.
  NodeId spell(const Affine& form) {
    NodeId node = *form.node;
    if (form.factor) node = apply(op::mul, {node, add(broadcast(*form.factor, shape_))});
    if (form.offset) node = apply(op::add, {node, add(broadcast(*form.offset, shape_))});
    forms_[node] = form;
    return node;
  }

  /// Whether a zero point may be added before the rounding. Ties go to even, so an odd one would
  /// turn them, but a GELU is next to a tie at most. A matmul must stay like its siblings, whatever
  /// their zero points.
  [[nodiscard]] bool may_shift_first(const Affine& form, double zero) const {
    if (!form.node) return false;
    if (step_at(*form.node, op::gelu) != nullptr || step_at(*form.node, op::gelu_tanh) != nullptr)
      return true;
    return host_.opcode != op::integer_matmul && std::fmod(zero, 2) == 0;
  }

  /// If the result is codes that fill their byte, its bounds become literals. A GPU then clamps,
  /// rounds and packs in one instruction.
  NodeId saturating(NodeId result) {
    const Step* store = step_at(result, op::copy);
    const auto codes =
        store != nullptr ? codes_at(store->arguments[0], store->dtype) : std::nullopt;
    if (!codes || codes->high - codes->low != 255) return result;
    NodeId x = step_at(codes->rounded, op::quantize)->arguments[0];
    if (may_shift_first(forms_[x], codes->zero)) {
      x = spell(shifted(forms_[x], constant(codes->zero)));
    } else {
      x = apply(op::add, {apply(op::round, {x}), add(broadcast(constant(codes->zero), shape_))});
    }
    const NodeId low = add(static_cast<float>(codes->low));
    const NodeId high = add(static_cast<float>(codes->high));
    return apply(op::copy, {apply(op::quantize, {x, low, high})}, store->dtype);
  }

  /// Of the nodes that lead to `result`.
  void write_epilogue(NodeId result) {
    std::vector<bool> is_needed(result + 1);
    is_needed[0] = is_needed[result] = true;
    for (NodeId node = result; node > 0; --node) {
      const Step* step = std::get_if<Step>(&nodes_[node]);
      if (step == nullptr || !is_needed[node]) continue;
      for (const NodeId argument : step->arguments) is_needed[argument] = true;
    }
    Expression& epilogue = host_.epilogue = {};
    std::vector<std::size_t> values(result + 1);
    std::size_t next = 1;
    const auto for_each_needed = [&]<class Kind>(std::type_identity<Kind>, const auto& write) {
      for (NodeId node = 0; node <= result; ++node) {
        if (!is_needed[node] || !std::holds_alternative<Kind>(nodes_[node])) continue;
        write(std::get<Kind>(nodes_[node]));
        values[node] = next++;
      }
    };
    for_each_needed(std::type_identity<View>(),
                    [&](const View& extra) { host_.inputs.push_back(extra); });
    epilogue.inputs = next;
    for_each_needed(std::type_identity<float>(),
                    [&](float literal) { epilogue.literals.push_back(literal); });
    for_each_needed(std::type_identity<Step>(), [&](Step step) {
      for (std::size_t& argument : step.arguments) argument = values[argument];
      epilogue.steps.push_back(std::move(step));
    });
  }

  Rewrite& rewrite_;
  InstructionId id_;
  Instruction host_;
  Shape shape_;
  std::deque<Node> nodes_;    ///< A deque, so that references outlive additions.
  std::deque<Affine> forms_;  ///< Of each node.
};

}  // namespace

Program fold_scales(Program program) {
  Rewrite rewrite(std::move(program));
  for (const InstructionId id : rewrite.ids()) {
    const Instruction& host = rewrite[id];
    const bool has_inexact_core =
        host.opcode == op::attention || family_of(host) == Family::Normalize;
    if ((is_integer_product(host) || has_inexact_core) && rewrite.is_pure(id) &&
        host.outputs[0].size() > 0 &&
        std::ranges::count(host.epilogue.steps, op::quantize, &Step::opcode) > 0)
      rewrite.replace(id, EpilogueFolder(rewrite, id).run());
  }
  return rewrite.finish();
}

}  // namespace braid::passes
