// LSTM, GRU and RNN, unrolled. The directions share no instruction, and a layer needs only a few
// steps of the one below it to start, so that the scheduler can run them side by side.

#include <braid/ir/compose/recurrent.h>
#include <braid/ir/element.h>
#include <braid/ir/onnx/limits.h>
#include <braid/ir/onnx/quantization/parameters.h>

namespace braid::onnx_import {
namespace {

/// ONNX's positions of the inputs.
enum Input : std::size_t { X, W, R, B, Lengths, FirstHidden, FirstCell, Peepholes };

/// DynamicQuantizeLSTM has these too, each with a zero point after it.
enum Scale : std::size_t { WScale = 8, RScale = 10 };

struct CellKind {
  std::int64_t gates;
  std::size_t states;
  Strings activations;  ///< The defaults for one direction.
  State (*step)(const Cell&, const Value& projected, const State&);
  bool is_quantized = false;
};

/// Those of all directions in a row. Each takes its parameters from the front of the two lists.
std::vector<Activate> read_activations(const Call& call, const CellKind& kind,
                                       std::int64_t directions) {
  Strings names = kind.activations;
  if (directions == 2) names.insert(names.end(), kind.activations.begin(), kind.activations.end());
  const std::size_t count = names.size();
  names = call.get("activations", names);
  BRAID_REQUIRE(names.size() >= count, "it needs {} activations, not {}", count, names.size());
  Numbers alphas = call.get("activation_alpha", Numbers{});
  Numbers betas = call.get("activation_beta", Numbers{});
  const auto next = [](Numbers& list, std::optional<double> fallback) {
    if (!fallback || list.empty()) return fallback.value_or(0);
    const double first = list.front();
    list.erase(list.begin());
    return first;
  };
  std::vector<Activate> functions;
  for (const std::string& name : names) {
    const GateActivation& gate = find_activation(name);
    functions.emplace_back(
        [apply = gate.apply, alpha = next(alphas, gate.alpha),
         beta = next(betas, gate.beta)](const Value& x) { return apply(x, alpha, beta); });
  }
  return functions;
}

class Layer {
 public:
  Layer(const Call& call, const CellKind& kind)
      : call_(call),
        kind_(kind),
        x_(batch_second(X)),
        directions_(call.text("direction", "") == "bidirectional" ? 2 : 1),
        width_(call.integer("hidden_size", call.input(R).size(-1))) {
    const std::int64_t all_gates = element_count({kind.gates, width_});
    require_shape(call.input(W), {directions_, all_gates, x_.size(2)}, "W");
    require_shape(call.input(R), {directions_, all_gates, width_}, "R");
    if (x_.size(0) > most_iterations)
      fail<UnsupportedError>("it is unrolled, and has more than {} steps", most_iterations);
    if (call.has_input(B)) require_shape(call.input(B), {directions_, 2 * all_gates}, "B");
    if (call.has_input(Lengths)) {
      require_shape(call.input(Lengths), {x_.size(1)}, "sequence_lens");
      lengths_ = checked_lengths(call, call.input(Lengths), x_.size(0));
    }
    if (call.has_input(Peepholes))
      require_shape(call.input(Peepholes), {directions_, 3 * width_}, "P");
  }

  [[nodiscard]] Items lower() const {
    std::vector<Value> outputs(x_.size(0) * directions_, zeros());
    std::vector<State> last;
    for (std::int64_t i = 0; i < directions_; ++i) last.push_back(unroll(i, outputs));

    const bool is_batch_first = call_.flag("layout");
    const Shape shape = {x_.size(0), directions_, x_.size(1), width_};
    const Value y =
        outputs.empty() ? scalar_like(x_, 0).broadcast_to(shape) : stack(outputs, 0).reshape(shape);
    Items results = {is_batch_first ? move_axis(y, 2, 0) : y};
    for (std::size_t i = 0; i < kind_.states; ++i) {
      std::vector<Value> parts;
      parts.reserve(last.size());
      for (const State& state : last) parts.push_back(state[i]);
      results.emplace_back(cast(stack(parts, is_batch_first ? 1 : 0), x_.dtype()));
    }
    return results;
  }

 private:
  [[nodiscard]] Value batch_second(std::size_t index) const {
    const Value& value = call_.input(index);
    require_rank(value, 3, fmt::format("input {}", index));
    return call_.flag("layout") ? value.transpose(0, 1) : value;
  }

  [[nodiscard]] Value zeros() const {
    return call_.builder()
        .scalar(0, arithmetic_type(x_.dtype()))
        .broadcast_to({x_.size(1), width_});
  }

  [[nodiscard]] Value multiply_quantized(const Value& x, const Value& weights, Scale scale,
                                         std::int64_t direction) const {
    const auto own = [&](std::size_t index) {
      BRAID_REQUIRE(call_.input(index).size(0) == directions_,
                    "input {} must have a row for each direction", index);
      return call_.input(index).select(0, direction);
    };
    return quantized_matmul(quantize_dynamically(x), {weights, {own(scale), own(scale + 1)}});
  }

  /// How many steps one matmul projects: all of them, unless they may still be under way. They are
  /// quantised together.
  [[nodiscard]] std::int64_t steps_per_projection() const {
    constexpr std::int64_t few = 4;
    const Role role = call_.builder().program().tensors[x_.view().tensor].role;
    return kind_.is_quantized || role == Role::Input || role == Role::Constant ? x_.size(0) : few;
  }

  [[nodiscard]] State first_state(std::int64_t direction) const {
    State state(kind_.states, zeros());
    for (std::size_t i = 0; i < kind_.states; ++i) {
      if (!call_.has_input(FirstHidden + i)) continue;
      const Value given = batch_second(FirstHidden + i);
      require_shape(given, {directions_, x_.size(1), width_}, "an initial state");
      state[i] = widen(given.select(0, direction));
    }
    return state;
  }

  /// Fills this direction's share of `outputs`, which is [step, direction], and gives the last
  /// state.
  State unroll(std::int64_t direction, std::vector<Value>& outputs) const {
    const bool is_reversed = direction == 1 || call_.text("direction", "") == "reverse";
    const Builder::Scope scope(call_.builder(), is_reversed ? "reverse" : "forward");
    const auto parameter = [&](Input index) {
      return widen(call_.input(index).select(0, direction));
    };

    Cell cell{parameter(R).transpose(0, 1)};
    cell.resets_after_product = call_.flag("linear_before_reset");
    cell.couples_gates = call_.flag("input_forget");
    cell.activations = read_activations(call_, kind_, directions_);
    cell.activations.erase(cell.activations.begin(),
                           cell.activations.begin() + direction * std::ssize(kind_.activations));
    if (call_.has("clip")) cell.clip = call_.get<double>("clip");
    if (call_.has_input(Peepholes)) cell.peepholes = parameter(Peepholes);
    std::optional<Value> bias;
    if (call_.has_input(B)) {
      const Value both = parameter(B).reshape({2, kind_.gates * width_});
      if (cell.resets_after_product) cell.recurrence_bias = both.select(0, 1);
      bias = cell.recurrence_bias ? both.select(0, 0) : both.select(0, 0) + both.select(0, 1);
    }
    const Value weights = parameter(W).transpose(0, 1);
    if (kind_.is_quantized) {
      cell.multiply = [&](const Value& hidden) {
        return multiply_quantized(hidden, cell.recurrence, RScale, direction);
      };
    }
    const auto project = [&](const Value& steps) {
      if (!kind_.is_quantized) return matmul(widen(steps), weights, bias);
      const Value product = multiply_quantized(steps, weights, WScale, direction);
      return bias ? product + *bias : product;
    };
    const std::int64_t chunk = steps_per_projection();
    std::vector<Value> projected;
    for (std::int64_t first = 0; first < x_.size(0); first += chunk)
      projected.push_back(project(x_.slice(0, first, std::min(first + chunk, x_.size(0)))));

    State state = first_state(direction);
    for (std::int64_t i = 0; i < x_.size(0); ++i) {
      check_growth(call_.builder());
      const std::int64_t step = is_reversed ? x_.size(0) - 1 - i : i;
      const Builder::Scope step_scope(call_.builder(), std::to_string(step));
      State next = kind_.step(cell, projected[step / chunk].select(0, step % chunk), state);
      Value output = next[0];
      if (lengths_) {
        // A sequence keeps its state outside its length, so in reverse it starts at its own end.
        const Value lengths = lengths_->unsqueeze(1);
        const Value is_live =
            elementwise(op::less, {scalar_like(lengths, static_cast<double>(step)), lengths});
        output = where(is_live, output, zeros());
        for (std::size_t k = 0; k < state.size(); ++k) next[k] = where(is_live, next[k], state[k]);
      }
      outputs[step * directions_ + direction] = cast(output, x_.dtype());
      state = next;
    }
    return state;
  }

  const Call& call_;
  const CellKind& kind_;
  Value x_;  ///< [step, batch, features]
  std::int64_t directions_;
  std::int64_t width_;
  std::optional<Value> lengths_;
};

OperatorRule recurrent(std::string_view name, std::size_t inputs, CellKind kind,
                       std::vector<AttributeRule> attributes) {
  std::vector<std::string_view> activations;
  for (const GateActivation& gate : gate_activations()) activations.push_back(gate.name);
  attributes.insert(attributes.end(), {"activation_alpha", "activation_beta",
                                       in_any_case(one_of("activations", activations)), "clip",
                                       one_of("direction", {"forward", "reverse", "bidirectional"}),
                                       "hidden_size", one_of("layout", {"0", "1"})});
  return {name, 7, inputs,
          [kind = std::move(kind)](const Call& call) { return Layer(call, kind).lower(); },
          std::move(attributes)};
}

/// ONNX Runtime's LSTM with 8-bit weights, which it stores transposed.
OperatorRule quantized_lstm(CellKind kind) {
  kind.is_quantized = true;
  OperatorRule rule =
      recurrent("com.microsoft.DynamicQuantizeLSTM", 12, std::move(kind), {"input_forget"});
  rule.oldest_opset = 1;
  rule.lower = [lower = rule.lower](const Call& call) {
    Items items = call.items();
    for (const Input weights : {W, R}) {
      require_rank(call.input(weights), 3, "the weights");
      items[weights] = call.input(weights).transpose(1, 2);
    }
    return lower(call.with(std::move(items)));
  };
  return rule;
}

}  // namespace

OperatorRules recurrent_rules() {
  const CellKind lstm = {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step};
  return {
      quantized_lstm(lstm),
      recurrent("GRU", 6, {3, 1, {"Sigmoid", "Tanh"}, gru_step}, {"linear_before_reset"}),
      recurrent("LSTM", 8, lstm, {"input_forget"}),
      recurrent("RNN", 6, {1, 1, {"Tanh"}, rnn_step}, {}),
  };
}

}  // namespace braid::onnx_import
