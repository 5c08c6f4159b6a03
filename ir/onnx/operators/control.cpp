// If, Loop and Scan. What is known at compile time is settled here. Otherwise they become a branch
// or a loop if their shapes allow that, and the host has to decide if not: see stages/stage.h.

#include <braid/ir/onnx/limits.h>
#include <braid/ir/onnx/operators/common.h>
#include <braid/ir/onnx/operators/control.h>
#include <braid/ir/onnx/operators/scan.h>
#include <braid/ir/onnx/stages/progress.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace braid::onnx_import {
namespace {

using Values = std::vector<Value>;

/// Unrolled turns fuse and overlap, but each takes time to compile.
constexpr std::int64_t most_turns_worth_unrolling = 32;

/// The room for stacked results that a loop may take without knowing that it will fill it.
constexpr double most_spare_bytes = 64 << 20;

[[noreturn]] void give_up() {
  fail<DependsOnDataError>("its shapes or its turns depend on values that the run computes");
}

void rewind(const Call& call, Builder::Mark mark) {
  call.scope().known().forget_from(mark.instructions);
  call.builder().rewind(mark);
}

/// Nothing, and no trace of it, if the graph cannot be lowered that way. A fault of the graph is
/// found by the way that is tried last, and so only if the run would meet it.
template <class Lower>
std::optional<Items> attempt(const Call& call, const Lower& lower) {
  const Builder::Mark start = call.builder().mark();
  try {
    return lower();
  } catch (const InputError&) {
    rewind(call, start);
    return std::nullopt;
  }
}

/// Lowers what the builder will then move into a body.
Values lower_body(const Call& call, const Graph& graph, const Values& inputs) {
  const InstructionId first = call.builder().mark().instructions;
  Values outputs;
  for (const Item& output : call.lower(graph, {inputs.begin(), inputs.end()}))
    outputs.push_back(tensor_of(output));
  call.scope().known().forget_from(first);
  const auto& written = call.builder().program().instructions;
  const auto is_for_host = [](const Instruction& one) {
    return one.host_task || (one.device_task && one.device_task->runs_alone);
  };
  if (std::any_of(written.begin() + static_cast<std::ptrdiff_t>(first), written.end(), is_for_host))
    give_up();
  return outputs;
}

bool is_constant(const Call& call, const Value& value) {
  return call.scope().known().is_constant(value);
}

Value as_scalar(const Value& value, DType dtype) {
  BRAID_REQUIRE(value.view().size() == 1, "a single number is needed, not {}",
                to_string(value.view().type()));
  return cast(value.reshape({}), dtype);
}

Items lower_if(const Call& call) {
  const Value& condition = call.input(0);
  const Graph& if_true = *call.get<Subgraph>("then_branch");
  const Graph& if_false = *call.get<Subgraph>("else_branch");
  const auto as_branch = [&] {
    const Values results = call.builder().branch(
        as_scalar(condition, DType::Bool), [&] { return lower_body(call, if_true, {}); },
        [&] { return lower_body(call, if_false, {}); });
    return Items(results.begin(), results.end());
  };
  if (call.scope().known().allows_bodies() && !is_constant(call, condition)) {
    if (std::optional<Items> results = attempt(call, as_branch)) return *results;
  }
  return call.lower(call.known_integer(condition) != 0 ? if_true : if_false, {});
}

class Loop {
 public:
  explicit Loop(const Call& call)
      : call_(call),
        builder_(call.builder()),
        body_(*call.get<Subgraph>("body")),
        first_stacked_(1 + carried_count(call.node(), body_)),
        initial_(call.items().end() - static_cast<std::ptrdiff_t>(first_stacked_ - 1),
                 call.items().end()),
        limit_(call.has_input(0) ? as_scalar(call.input(0), DType::Int64) : number(INT64_MAX)),
        condition_(call.has_input(1) ? as_scalar(call.input(1), DType::Bool)
                                     : builder_.scalar(1, DType::Bool)) {}

  [[nodiscard]] Items lower() const {
    const KnownValues& known = call_.scope().known();
    if (!known.allows_bodies()) return unroll(most_iterations, true);
    // Exporters write a `while` with the largest count, and its condition may yet be constant.
    const std::int64_t limit = is_constant(call_, limit_) ? known_now(limit_, false) : INT64_MAX;
    const bool is_counted = limit < INT32_MAX;
    const auto briefly = [&] { return unroll(most_turns_worth_unrolling, false); };
    if (!is_counted || limit <= most_turns_worth_unrolling) {
      if (std::optional<Items> results = attempt(call_, briefly)) return *results;
    }
    if (std::optional<Items> results = as_instruction()) return *results;
    if (known.pinning() == Pinning::Any) return unroll(most_iterations, true);
    if (!is_counted || limit > most_iterations) give_up();
    return unroll(most_iterations, false);
  }

 private:
  [[nodiscard]] Value number(std::int64_t value) const {
    return integer_list(builder_, {value}).reshape({});
  }

  [[nodiscard]] std::int64_t known_now(const Value& value, bool may_pin) const {
    if (!may_pin && !is_constant(call_, value)) give_up();
    return call_.scope().known().evaluate(value).to_integers()[0];
  }

  [[nodiscard]] bool is_true(const Value& condition) const {
    return is_constant(call_, condition) && known_now(condition, false) != 0;
  }

  [[nodiscard]] Items unroll(std::int64_t most_turns, bool may_pin) const {
    Items carried = initial_;
    std::vector<Values> stacked(body_.outputs.size() - first_stacked_);
    const std::int64_t limit = known_now(limit_, may_pin);
    const auto refuse = [&] {
      fail<UnsupportedError>("it has to be unrolled, and it runs more than {} times", most_turns);
    };
    if (limit > most_turns && !call_.has_input(1)) refuse();
    Value condition = condition_;
    for (std::int64_t i = 0; i < limit && known_now(condition, may_pin) != 0; ++i) {
      if (i == most_turns) refuse();
      if (i * body_.nodes.size() > most_nodes)
        fail<UnsupportedError>("unrolled, it has more than {} nodes", most_nodes);
      check_growth(builder_);
      const Builder::Scope scope(builder_, std::to_string(i));
      Items inputs = {number(i), condition};
      inputs.insert(inputs.end(), carried.begin(), carried.end());
      const Items outputs = call_.lower(body_, std::move(inputs));
      if (call_.has_input(1)) condition = as_scalar(tensor_of(outputs[0]), DType::Bool);
      std::copy_n(outputs.begin() + 1, carried.size(), carried.begin());
      for (std::size_t k = 0; k < stacked.size(); ++k)
        stacked[k].push_back(tensor_of(outputs[first_stacked_ + k]));
    }
    for (std::size_t k = 0; k < stacked.size(); ++k) {
      carried.emplace_back(stacked[k].empty()
                               ? builder_.constant(no_turns(body_.outputs[first_stacked_ + k]))
                               : stack(stacked[k], 0));
    }
    return carried;
  }

  /// The body's outputs. Its condition is true whenever it runs.
  [[nodiscard]] Values lower_turn(const Value& turn, const Values& carried) const {
    Values inputs = {turn, builder_.scalar(1, DType::Bool)};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    Values outputs = lower_body(call_, body_, inputs);
    outputs[0] = call_.has_input(1) ? as_scalar(outputs[0], DType::Bool) : inputs[1];
    return outputs;
  }

  struct Survey {
    bool may_stop_early = false;
    std::vector<TensorType> stacked;  ///< Of one turn.
  };

  /// Lowers the body only to look at it. Nothing if it cannot be that of an instruction.
  [[nodiscard]] std::optional<Survey> survey() const {
    Survey found;
    const Builder::Mark start = builder_.mark();
    const auto look = [&] {
      Values carried;
      for (const Item& item : initial_)
        carried.push_back(builder_.mutable_buffer(tensor_of(item).view().type()));
      const Values outputs = lower_turn(builder_.mutable_buffer({DType::Int64, {}}), carried);
      found.may_stop_early = !is_true(outputs[0]);
      for (std::size_t i = 1; i < outputs.size(); ++i) {
        const TensorType type = outputs[i].view().type();
        if (i >= first_stacked_) found.stacked.push_back(type);
        if (i < first_stacked_ && type != carried[i - 1].view().type()) give_up();
      }
      rewind(call_, start);
      return Items();
    };
    return attempt(call_, look) ? std::optional(found) : std::nullopt;
  }

  [[nodiscard]] bool is_worth_room(const Survey& found) const {
    if (!is_constant(call_, limit_)) return false;
    double bytes = 0;
    for (const TensorType& type : found.stacked) bytes += static_cast<double>(type.bytes()) + 1;
    return bytes * static_cast<double>(known_now(limit_, false)) <= most_spare_bytes;
  }

  [[nodiscard]] std::optional<Items> as_instruction() const {
    const std::optional<Survey> found = survey();
    if (!found) return std::nullopt;
    const bool stacks = !found->stacked.empty();
    const bool has_spare_room = stacks && found->may_stop_early;
    if (has_spare_room && !is_worth_room(*found)) return std::nullopt;
    std::int64_t rows = 0;
    if (stacks) {
      const bool is_limit = has_spare_room || is_true(condition_);
      rows = call_.known_integer(is_limit ? limit_ : where(condition_, limit_, number(0)));
      rows = std::max<std::int64_t>(rows, 0);
    }
    const auto write = [&] { return write_loop(found->stacked, rows); };
    Values results = has_spare_room ? computed_once(call_, write) : write();
    if (has_spare_room) {
      const std::int64_t turns = call_.known_integer(results[0]);
      for (std::size_t i = first_stacked_; i < results.size(); ++i)
        results[i] = results[i].slice(0, 0, turns);
    }
    return Items(results.begin() + 1, results.end());
  }

  /// Gives the count of turns, the carried values, and the stacked ones with `rows` rows.
  [[nodiscard]] Values write_loop(const std::vector<TensorType>& stacked, std::int64_t rows) const {
    Values stacks;
    for (const TensorType& type : stacked) {
      stacks.push_back(builder_.mutable_buffer({type.dtype, join({{rows}, type.shape})}));
      builder_.assign(stacks.back(), builder_.scalar(0, type.dtype));
    }
    const auto goes_on = [&](const Value& condition, const Value& turn) {
      return elementwise(op::bitwise_and, {condition, elementwise(op::less, {turn, limit_})});
    };
    Values initial = {goes_on(condition_, number(0)), number(0)};
    for (const Item& item : initial_) initial.push_back(tensor_of(item));

    Values results = builder_.loop(initial, [&](const Values& now) {
      Values next = lower_turn(now[1], {now.begin() + 2, now.end()});
      for (std::size_t k = 0; k < stacks.size(); ++k) {
        const Value row = next[first_stacked_ + k].unsqueeze(-1);
        const Value all = move_axis(stacks[k], 0, stacks[k].rank() - 1);
        if (all.view().size() > 0)
          builder_.call_into(op::scatter, {all, row, now[1].broadcast_to(row.shape())}, {all});
      }
      next.erase(next.begin() + static_cast<std::ptrdiff_t>(first_stacked_), next.end());
      next.insert(next.begin() + 1, now[1] + number(1));
      next[0] = goes_on(next[0], next[1]);
      return next;
    });
    results.erase(results.begin());
    results.insert(results.end(), stacks.begin(), stacks.end());
    return results;
  }

  const Call& call_;
  Builder& builder_;
  const Graph& body_;
  std::size_t first_stacked_;
  Items initial_;
  Value limit_, condition_;
};

Items lower_loop(const Call& call) { return Loop(call).lower(); }

Items lower_scan(const Call& call) { return call.lower(scan_as_loop(call.node()), call.items()); }

}  // namespace

std::size_t carried_count(const Node& loop, const Graph& body) {
  const std::size_t count = std::max<std::size_t>(loop.inputs.size(), 2) - 2;
  BRAID_REQUIRE(body.outputs.size() > count, "its body needs at least {} outputs", count + 1);
  return count;
}

Array no_turns(const Port& stacked) {
  BRAID_REQUIRE(stacked.dtype, "it never runs, and its body gives no type for '{}'", stacked.name);
  Shape shape = {0};
  for (const DeclaredSize& size : stacked.shape.value_or(std::vector<DeclaredSize>{})) {
    shape.push_back(size.fixed.value_or(0));
  }
  return Array({*stacked.dtype, shape});
}

OperatorRules control_rules() {
  constexpr std::size_t many = OperatorRule::any_number;
  return {
      {"If", 1, 1, lower_if, {"then_branch", "else_branch"}},
      {"Loop", 1, many, lower_loop, {"body"}},
      {"Scan",
       8,
       many,
       lower_scan,
       {"body", "num_scan_inputs", before_opset(9, "directions"), "scan_input_axes",
        "scan_input_directions", "scan_output_axes", "scan_output_directions"}},
  };
}

}  // namespace braid::onnx_import
