"""What each node of an ATen graph gives at some sizes: a tensor's Metadata, or a number."""

from typing import Any

import torch
from torch.fx import Graph, Node

from braid._torch.symbols import SYMBOLIC, Formulas, Sizes, is_open

Facts = dict[Node, Any]  # None for what depends on data, and a tuple for several results.


def traced(node: Node) -> Any:
    """A stand-in for the node's result. Its sizes and strides may be symbolic."""
    return node.meta.get("val")


def is_number(node: Node) -> bool:
    return isinstance(traced(node), SYMBOLIC)


def tensors_of(node: Node) -> list[torch.Tensor]:
    result = traced(node)
    results = result if isinstance(result, tuple | list) else [result]
    return [tensor for tensor in results if isinstance(tensor, torch.Tensor)]


def has_open_shape(node: Node) -> bool:
    return any(is_open(n) for x in tensors_of(node) for n in x.shape)


class FactFinder:
    """Needs Dynamo's lock to be made.

    `numbers` are the nodes that follow from the sizes. It cuts them off from their inputs, so that
    asking a tensor for its size is no use of that tensor, and the graph can no longer be run.
    """

    def __init__(self, graph: Graph, arguments: list[Any]) -> None:
        examples = [*map(traced, graph.find_nodes(op="placeholder"))]
        self.nodes = [node for node in graph.nodes if node.users or node.op == "call_function"]
        self.nodes += (x for x in graph.find_nodes(op="placeholder") if tensors_of(x))
        formulas = Formulas(examples, map(traced, self.nodes))
        self.is_open, self.sizes_of, self.values = formulas.is_open, formulas.sizes_of, formulas.at
        self.symbols = list(formulas.symbols)  # In the order of the sizes.

        self.numbers: set[Node] = set()
        for node, fact in self.at(self.sizes_of(arguments)).items():
            if is_number(node) and fact is not None and self.is_pure(node):
                self.numbers.add(node)
                node.args, node.kwargs = (), {}
        alike = {id(traced(node)): node for node in graph.nodes}
        open_shapes = {key for key, node in alike.items() if has_open_shape(node)}
        open_numbers = {key for key, node in alike.items() if is_open(traced(node))}
        self.varying = {
            node
            for node in self.nodes
            if id(traced(node)) in open_shapes
            or any(id(traced(x)) in open_numbers for x in node.all_input_nodes)
        }

    def is_pure(self, node: Node) -> bool:
        is_query = str(node.target).startswith("aten.sym_")
        return is_query or self.numbers.issuperset(node.all_input_nodes)

    def at(self, sizes: Sizes) -> Facts:
        return dict(zip(self.nodes, self.values(sizes), strict=True))
