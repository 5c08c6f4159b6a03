#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/training/losses.h>

namespace braid::training {
namespace {

/// Labels what `make` adds. What follows is labelled as the last instruction before it was.
template <class Make>
Value as_loss(Builder& builder, Make make) {
  const std::vector<Instruction>& so_far = builder.program().instructions;
  const Category before = so_far.empty() ? Category::Inference : so_far.back().category;
  const Builder::Scope scope(builder, "loss");
  builder.set_category(Category::Loss);
  Value loss = make();
  builder.set_category(before);
  return loss;
}

Value mean(const Value& x) { return reduce(op::reduce_mean, x, all_axes(x.rank())); }

}  // namespace

Value cross_entropy(const Value& logits, const Value& targets) {
  BRAID_REQUIRE(
      is_floating(logits.dtype()) && logits.rank() > 0 && logits.view().size() > 0 &&
          !is_floating(targets.dtype()) && targets.dtype() != DType::Bool &&
          targets.shape() == Shape(logits.shape().begin(), logits.shape().end() - 1),
      "cross_entropy takes floating logits [..., classes] and integer targets [...], not {} and {}",
      to_string(logits.view().type()), to_string(targets.view().type()));
  Builder& builder = logits.builder();
  return as_loss(builder, [&] {
    const Value logs = builder.call(op::log_softmax, {compose::widen(logits)},
                                    {attr::axes(Axes{logits.rank() - 1})})[0];
    const auto number = [&](double value, DType dtype) { return builder.scalar(value, dtype); };
    const Value given = cast(targets, DType::Int64);
    const Value is_ignored = elementwise(op::equal, {given, number(ignored_target, DType::Int64)});
    const Value index = elementwise(op::where, {is_ignored, number(0, DType::Int64), given});
    const Value picked = builder.call(op::gather, {logs, index}, {attr::from_end(false)})[0];
    const Value zero = number(0, logs.dtype());
    const Value terms = elementwise(op::where, {is_ignored, zero, elementwise(op::neg, {picked})});
    const Value share = mean(elementwise(op::where, {is_ignored, zero, number(1, logs.dtype())}));
    const Value least = number(1 / static_cast<double>(targets.view().size()), logs.dtype());
    return mean(terms) / elementwise(op::maximum, {share, least});
  });
}

Value squared_error(const Value& predictions, const Value& targets) {
  BRAID_REQUIRE(is_floating(predictions.dtype()) && is_floating(targets.dtype()) &&
                    predictions.shape() == targets.shape() && targets.view().size() > 0,
                "squared_error takes floating predictions and targets of one shape, not {} and {}",
                to_string(predictions.view().type()), to_string(targets.view().type()));
  return as_loss(predictions.builder(), [&] {
    const Value error = compose::widen(predictions) - targets;
    return mean(error * error);
  });
}

}  // namespace braid::training
