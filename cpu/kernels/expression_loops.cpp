#include <braid/cpu/kernels/expression_loops.h>
#include <braid/cpu/kernels/loop_fusion.h>

#include <map>

namespace braid::cpu {
namespace {

using Input = ExpressionLoops::Input;
using Result = ExpressionLoops::Result;

/// Gives the node of each result, in its own type.
std::vector<std::size_t> add_results(LoopGraph& graph, const Expression& expression,
                                     const std::vector<Result>& results) {
  const std::vector<std::size_t> values = add_expression(graph, expression);
  std::vector<std::size_t> nodes;
  nodes.reserve(results.size());
  for (const Result& result : results) {
    std::size_t node = values[result.value];
    // An input cannot stand for a result that a pass must write, or that another could overwrite.
    const bool needs_pass = !graph[node].pass && (result.is_dense || results.size() > 1);
    if (needs_pass || graph[node].dtype != result.dtype) node = add_copy(graph, node, result.dtype);
    nodes.push_back(node);
  }
  return nodes;
}

/// How often each node is read on the way to the results, which count as read at the end.
std::vector<int> count_reads(const LoopGraph& graph, const std::vector<std::size_t>& results) {
  std::vector<int> reads(graph.size());
  for (const std::size_t node : results) ++reads[node];
  for (std::size_t node = graph.size(); node-- > 0;) {
    if (reads[node] == 0) continue;
    for (const std::size_t argument : graph[node].arguments) ++reads[argument];
  }
  return reads;
}

}  // namespace

ExpressionLoops::ExpressionLoops(Kernel& kernel, const Expression& expression,
                                 const std::vector<Input>& inputs,
                                 const std::vector<Result>& results, std::int64_t block_size) {
  LoopGraph graph;
  for (const Input& input : inputs) graph.push_back({input.dtype, input.varies});
  std::vector<std::size_t> ends = add_results(graph, expression, results);
  graph = fuse_loops(graph, block_size, ends);

  std::vector<int> reads = count_reads(graph, ends);
  std::vector<Place> places(graph.size());
  // Buffers whose values are no longer needed, so that a long expression stays in the cache.
  std::multimap<DType, Place> spare;
  const auto take_buffer = [&](const LoopNode& node) {
    const auto found = node.varies == Varies::Everywhere ? spare.find(node.dtype) : spare.end();
    if (found != spare.end()) return spare.extract(found).mapped();
    return Place{.bytes = kernel.reserve(block_size, node.dtype)};
  };
  for (std::size_t i = 0; i < inputs.size(); ++i)
    places[i] = inputs[i].is_dense ? Place{i, size_of(inputs[i].dtype)} : take_buffer(graph[i]);
  for (std::size_t i = inputs.size(); i < graph.size(); ++i) {
    if (reads[i] == 0) continue;
    LoopNode& node = graph[i];
    const bool is_dense = i == ends[0] && results[0].is_dense;
    places[i] = is_dense ? Place{inputs.size(), size_of(node.dtype)} : take_buffer(node);
    Pass pass{std::move(node.pass), {}, places[i]};
    for (const std::size_t argument : node.arguments) {
      pass.arguments.push_back(places[argument]);
      if (--reads[argument] == 0 && argument >= inputs.size() &&
          graph[argument].varies == Varies::Everywhere)
        spare.emplace(graph[argument].dtype, places[argument]);
    }
    const Varies varies = is_dense ? Varies::Everywhere : node.varies;
    passes_[static_cast<std::size_t>(varies)].push_back(std::move(pass));
  }
  operands_.assign(places.begin(), places.begin() + std::ssize(inputs));
  for (const std::size_t node : ends) operands_.push_back(places[node]);
}

void ExpressionLoops::run(Varies varies, const Block& block) const {
  for (const Pass& pass : passes_[static_cast<std::size_t>(varies)]) {
    std::array<const void*, LoopNode::most_arguments> arguments{};
    for (std::size_t i = 0; i < pass.arguments.size(); ++i)
      arguments[i] = pass.arguments[i].in(block);
    pass.run(arguments.data(), pass.result.in(block), block.count);
  }
}

}  // namespace braid::cpu
