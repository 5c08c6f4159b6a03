#include <braid/cpu/kernels/loop_graph.h>
#include <braid/cpu/kernels/scalar_loops.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/ir/expression.h>
#include <braid/ir/operator.h>

#include <algorithm>
#include <map>

namespace braid::cpu {
namespace {

/// The low 32 bits of a sum or a product depend on no others.
template <class Combine>
BRAID_VECTORISED void wrap(const void* a, const void* b, const void* /*c*/, void* result,
                           std::int64_t count) {
  using T = std::uint32_t;
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i)
    static_cast<T*>(result)[i] =
        Combine()(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
}

ScalarLoop find_int32_loop(Opcode opcode) {
  if (opcode == op::add) return wrap<std::plus<>>;
  if (opcode == op::sub) return wrap<std::minus<>>;
  return opcode == op::mul ? wrap<std::multiplies<>> : nullptr;
}

class StepAdder {
 public:
  explicit StepAdder(LoopGraph& graph) : graph_(graph) {}

  /// `values` are the nodes of the expression's values so far.
  std::size_t add(const Expression::Step& step, DType arithmetic,
                  const std::vector<std::size_t>& values) {
    if (step.opcode == op::copy) return converted(values[step.arguments[0]], step.dtype);
    const auto is_int32 = [&](std::size_t i) { return graph_[values[i]].dtype == DType::Int32; };
    const bool is_narrow =
        step.dtype == DType::Int32 && std::ranges::all_of(step.arguments, is_int32);
    const ScalarLoop narrow = is_narrow ? find_int32_loop(step.opcode) : nullptr;
    if (narrow != nullptr) arithmetic = DType::Int32;

    std::vector<std::size_t> arguments;
    arguments.reserve(3);
    for (const std::size_t i : step.arguments)
      arguments.push_back(converted(values[i], arithmetic));
    arguments.resize(3, std::size_t{arguments[0]});
    const ScalarLoop loop = narrow != nullptr ? narrow : find_scalar_loop(step.opcode, arithmetic);
    const auto pass = [loop](const void* const* in, void* result, std::int64_t count) {
      loop(in[0], in[1], in[2], result, count);
    };
    const std::size_t node = add_node(graph_, arithmetic, pass, std::move(arguments), step.opcode);
    // A comparison gives 0 or 1, which every type holds, so that need not be narrowed.
    const bool compares = scalar_operator(step.opcode).gives == ScalarOperator::Gives::Bool;
    return compares ? node : converted(node, kept_type(step));
  }

 private:
  std::size_t converted(std::size_t node, DType dtype) {
    if (graph_[node].dtype == dtype) return node;
    const auto [known, is_new] = conversions_.try_emplace({node, dtype});
    if (is_new) known->second = add_copy(graph_, node, dtype);
    return known->second;
  }

  LoopGraph& graph_;
  std::map<std::pair<std::size_t, DType>, std::size_t> conversions_;
};

}  // namespace

std::size_t add_node(LoopGraph& graph, DType dtype, BlockPass pass,
                     std::vector<std::size_t> arguments, std::optional<Opcode> opcode) {
  Varies varies = Varies::Never;
  for (const std::size_t argument : arguments) varies = std::max(varies, graph[argument].varies);
  graph.push_back({dtype, varies, std::move(pass), std::move(arguments), opcode});
  return graph.size() - 1;
}

std::size_t add_copy(LoopGraph& graph, std::size_t node, DType dtype) {
  const auto pass = [move = find_mover(graph[node].dtype, dtype)](
                        const void* const* in, void* result, std::int64_t count) {
    move(in[0], result, {.inner = {count}});
  };
  return add_node(graph, dtype, pass, {node}, op::copy);
}

std::size_t add_number(LoopGraph& graph, float number) {
  return add_node(graph, DType::Float32,
                  [number](const void* const* /*in*/, void* result, std::int64_t count) {
                    std::fill_n(static_cast<float*>(result), count, number);
                  });
}

std::vector<std::size_t> add_expression(LoopGraph& graph, const Expression& expression) {
  std::vector<std::size_t> values;
  std::vector<DType> types;
  for (const LoopNode& input : graph) {
    values.push_back(values.size());
    types.push_back(input.dtype);
  }
  for (const float literal : expression.literals) values.push_back(add_number(graph, literal));
  types = arithmetic_types(expression, std::move(types));
  StepAdder steps(graph);
  for (std::size_t i = 0; i < types.size(); ++i)
    values.push_back(steps.add(expression.steps[i], types[i], values));
  return values;
}

}  // namespace braid::cpu
