#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/graph.h>

#include <algorithm>
#include <iterator>

namespace braid::cuda {
namespace {

CapturedGraph capture_from(StreamView origin, const std::function<void()>& submit) {
  Capture capture(origin);
  submit();
  return capture.finish();
}

std::vector<cudaGraphNode_t> nodes_of(cudaGraph_t graph) {
  std::size_t count = 0;
  check(cudaGraphGetNodes(graph, nullptr, &count), "inspect a graph");
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) check(cudaGraphGetNodes(graph, nodes.data(), &count), "inspect a graph");
  return nodes;
}

/// Stands for the kernels in the body of a conditional node, which cannot be looked at.
constexpr std::array<unsigned, 3> unknown_shape = {~0U, ~0U, ~0U};

std::vector<std::array<unsigned, 3>> cluster_shapes_of(cudaGraph_t graph) {
  std::vector<std::array<unsigned, 3>> shapes;
  for (cudaGraphNode_t node : nodes_of(graph)) {
    cudaGraphNodeType type{};
    check(cudaGraphNodeGetType(node, &type), "inspect a graph");
    if (type == cudaGraphNodeTypeKernel) {
      cudaKernelNodeAttrValue value{};
      check(cudaGraphKernelNodeGetAttribute(node, cudaLaunchAttributeClusterDimension, &value),
            "inspect a graph");
      shapes.push_back({value.clusterDim.x, value.clusterDim.y, value.clusterDim.z});
    } else if (type == cudaGraphNodeTypeGraph) {
      cudaGraph_t child = nullptr;
      check(cudaGraphChildGraphNodeGetGraph(node, &child), "inspect a graph");
      std::ranges::copy(cluster_shapes_of(child), std::back_inserter(shapes));
    } else if (type == cudaGraphNodeTypeConditional) {
      shapes.push_back(unknown_shape);
    }
  }
  return shapes;
}

}  // namespace

Graph::Graph(const CapturedGraph& captured) : cluster_shapes_(cluster_shapes_of(captured.get())) {
  executable_.reset(result_of("instantiate a graph", cudaGraphInstantiateWithFlags, captured.get(),
                              cudaGraphInstantiateFlagUseNodePriority));
}

Graph::Graph(StreamView origin, const std::function<void()>& submit)
    : Graph(capture_from(origin, submit)) {}

void Graph::launch(StreamView stream) const {
  check(cudaGraphLaunch(get(), stream.get()), "launch a graph");
}

bool Graph::update(const CapturedGraph& captured) {
  // CUDA 13.0 reports success for a new cluster shape, but goes on launching with the old one.
  if (cluster_shapes_of(captured.get()) == cluster_shapes_ &&
      std::ranges::count(cluster_shapes_, unknown_shape) == 0) {
    cudaGraphExecUpdateResultInfo result{};
    if (cudaGraphExecUpdate(get(), captured.get(), &result) == cudaSuccess) return true;
    static_cast<void>(cudaGetLastError());  // Instantiation reports a failure that lasts.
  }
  *this = Graph(captured);
  return false;
}

bool Graph::update(StreamView origin, const std::function<void()>& submit) {
  return update(capture_from(origin, submit));
}

}  // namespace braid::cuda
