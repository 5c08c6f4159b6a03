#include <braid/ir/element.h>
#include <braid/ir/expression.h>
#include <braid/ir/training/term.h>

#include <algorithm>
#include <map>

namespace braid::training {

/// A step if it has arguments, and otherwise a value or a number.
struct Term::Node {
  std::optional<DType> dtype;  ///< A number has none.
  std::optional<Value> value;
  double number = 0;
  Opcode opcode{};
  std::vector<Term> arguments;
  DType operand_type = DType::Float32;  ///< That of the numbers among the arguments.

  /// Takes apart what it alone holds, or a long formula would be destroyed by deep recursion.
  ~Node() {
    while (!arguments.empty()) {
      const std::shared_ptr<const Node> last = std::move(arguments.back().node_);
      arguments.pop_back();
      if (last.use_count() == 1) std::ranges::copy(last->arguments, std::back_inserter(arguments));
    }
  }
};

namespace {

using Node = Term::Node;

/// The operands and steps of an instruction that computes some terms.
class Listing {
 public:
  explicit Listing(const std::vector<Term>& results) {
    for (const Term& term : results) visit(term.node());
    Builder& builder = inputs_.at(0).builder();
    for (auto& [number, place] : numbers_) {
      place = inputs_.size();
      inputs_.push_back(builder.scalar(number.second, number.first));
    }
    for (std::size_t i = 0; i < steps_.size(); ++i) places_[steps_[i]] = inputs_.size() + i;
    for (const Value& input : inputs_) shape_ = broadcast_shapes(shape_, input.shape());
  }

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::size_t step_count() const { return steps_.size(); }
  [[nodiscard]] std::size_t place_of(const Term& term) const { return places_.at(&term.node()); }

  [[nodiscard]] std::vector<Value> inputs(const Shape& shape) const {
    std::vector<Value> all;
    all.reserve(inputs_.size());
    for (const Value& input : inputs_) all.push_back(input.broadcast_to(shape));
    return all;
  }

  [[nodiscard]] std::vector<std::size_t> arguments_of(const Node& step) const {
    std::vector<std::size_t> places;
    for (const Term& argument : step.arguments) {
      const Node& node = argument.node();
      places.push_back(node.dtype ? places_.at(&node)
                                  : numbers_.at({step.operand_type, node.number}));
    }
    return places;
  }

  /// `last` is the type of the last step.
  [[nodiscard]] Expression expression(std::optional<DType> last = {}) const {
    Expression whole{inputs_.size()};
    for (const Node* step : steps_) {
      const DType dtype = step == steps_.back() && last ? *last : *step->dtype;
      whole.steps.push_back({step->opcode, arguments_of(*step), dtype});
    }
    return whole;
  }

 private:
  /// Lists each step after its arguments. Without recursion, as a formula may be of any length.
  void visit(const Node& result) {
    std::vector<std::pair<const Node*, std::size_t>> path;  // With how many arguments are done.
    const auto enter = [&](const Node& node) {
      if (!places_.emplace(&node, 0).second) return;
      if (node.value) return add_input(node);
      path.emplace_back(&node, 0);
    };
    for (enter(result); !path.empty();) {
      auto& [step, done] = path.back();
      if (done == step->arguments.size()) {
        steps_.push_back(step);
        path.pop_back();
      } else if (const Node& argument = step->arguments[done++].node(); argument.dtype) {
        enter(argument);
      } else {
        numbers_.try_emplace({step->operand_type, argument.number});
      }
    }
  }

  void add_input(const Node& node) {
    const Value& value = node.value.value();
    const auto known = std::ranges::find(inputs_, value.view(), &Value::view);
    places_[&node] = known - inputs_.begin();
    if (known == inputs_.end()) inputs_.push_back(value);
  }

  std::vector<Value> inputs_;
  std::map<std::pair<DType, double>, std::size_t> numbers_;
  std::vector<const Node*> steps_;
  std::map<const Node*, std::size_t> places_;
  Shape shape_;
};

/// The largest divisor of `number` that is not above its square root.
std::int64_t middle_divisor(std::int64_t number) {
  std::int64_t best = 1;
  for (std::int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) best = divisor;
  }
  return best;
}

}  // namespace

Term::Term(const Value& value)
    : node_(std::make_shared<Node>(Node{.dtype = value.dtype(), .value = value})) {}

Term::Term(double number) : node_(std::make_shared<Node>(Node{.number = number})) {}

Term::Term(Opcode opcode, std::vector<Term> arguments, std::optional<DType> dtype) {
  const ScalarOperator* scalar = &scalar_operator(opcode);
  const std::size_t first = scalar->gives == ScalarOperator::Gives::Second ? 1 : 0;
  std::optional<DType> common;
  for (const Term& argument : std::span(arguments).subspan(first)) {
    const std::optional<DType> own = argument.node().dtype;
    if (!own) continue;
    common =
        is_floating(*own) ? arithmetic_type(common.value_or(*own), *own) : common.value_or(*own);
  }
  const DType operands = common.value_or(DType::Float32);
  const DType usual = scalar->gives == ScalarOperator::Gives::Bool ? DType::Bool : operands;
  node_ = std::make_shared<Node>(Node{.dtype = dtype.value_or(usual),
                                      .opcode = opcode,
                                      .arguments = std::move(arguments),
                                      .operand_type = operands});
}

bool Term::is_zero() const { return !node_->dtype && node_->number == 0; }

Value compute(const Term& term, DType dtype) {
  if (term.node().value) return *term.node().value;
  const Listing listing({term});
  std::vector<Value> inputs = listing.inputs(listing.shape());
  // What is the same all along an axis is computed once.
  for (std::int64_t axis = 0; axis < std::ssize(listing.shape()); ++axis) {
    const auto moves = [&](const Value& input) { return input.view().strides[axis] != 0; };
    if (std::ranges::any_of(inputs, moves)) continue;
    for (Value& input : inputs) input = input.slice(axis, 0, 1);
  }
  Builder& builder = inputs[0].builder();
  if (listing.step_count() > 1) {
    const Value result = builder.call(op::fused, inputs, {}, listing.expression(dtype))[0];
    return result.broadcast_to(listing.shape());
  }
  // Passes know a plain opcode, and can put it in a product's epilogue.
  std::vector<Value> arguments;
  for (const std::size_t place : listing.arguments_of(term.node()))
    arguments.push_back(inputs[place]);
  const auto repeats = [](const Value& value) {
    return std::ranges::count(value.view().strides, 0);
  };
  const Value result = buffer_like(*std::ranges::min_element(arguments, {}, repeats), dtype);
  builder.call_into(term.node().opcode, arguments, {result});
  return result.broadcast_to(listing.shape());
}

void update(const std::vector<std::pair<Value, Term>>& changes) {
  std::vector<Value> targets;
  std::vector<Term> terms;
  for (const auto& [target, term] : changes) {
    targets.push_back(target);
    terms.push_back(term);
  }
  const Listing listing(terms);
  Shape results;
  for (const Term& term : terms)
    results.push_back(static_cast<std::int64_t>(listing.place_of(term)));
  targets[0].builder().call_into(op::update, listing.inputs(targets[0].shape()), targets,
                                 {attr::results(results)}, listing.expression());
}

Value reduce_to(Opcode opcode, const Value& x, const Axes& axes, DType dtype) {
  View model = x.view();
  for (const std::int64_t axis : axes) model.shape[axis] = 1;
  Value result = buffer_like({x.builder(), model}, dtype);
  x.builder().call_into(opcode, {x}, {result}, {attr::axes(axes)});
  return result;
}

Value sum(const Value& x, const Axes& axes, DType dtype) {
  // A row is the work of a few threads, so long ones are summed in two rounds.
  constexpr std::int64_t longest_row = 4096;
  if (select_axes(x.view(), axes).size() <= longest_row)
    return reduce_to(op::reduce_sum, x, axes, dtype);
  const std::int64_t axis = *std::ranges::max_element(axes, {}, [&](auto a) { return x.size(a); });
  const std::int64_t length = x.size(axis);
  const std::int64_t pieces = length <= longest_row ? length : middle_divisor(length);
  if (pieces == 1) return reduce_to(op::reduce_sum, x, axes, dtype);

  Axes inner = axes;
  for (std::int64_t& each : inner) each += each >= axis ? 1 : 0;
  const Value partial = sum(split_axis(x, axis, pieces), inner, arithmetic_type(dtype));
  return reduce_to(op::reduce_sum, partial.select(axis + 1, 0), {axis}, dtype);
}

}  // namespace braid::training
