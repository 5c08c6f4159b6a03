"""Finds the sizes that are new in each step of a decoder, and so are not worth a plan."""

from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch.fx import Graph, Node

from braid._torch.facts import tensors_of, traced
from braid._torch.partition import base_of
from braid._torch.symbols import is_open, numbers_of
from braid._torch.translation import STORE

aten = torch.ops.aten

LAYERS = (aten.mm.default, aten.addmm.default, aten.convolution.default)


def symbols_of(nodes: Iterable[Node]) -> set[Any]:
    numbers = (n for node in nodes for n in (traced(node), *numbers_of(tensors_of(node))))
    return {symbol for n in numbers if is_open(n) for symbol in n.node.expr.free_symbols}


def extends_an_input(result: Node) -> bool:
    whole = base_of(result)
    return whole.target is aten.cat.default and whole.args[0][0].op == "placeholder"


def growing_symbols(graph: Graph) -> set[Any]:
    """A step updates or extends an input. These are the sizes on which none of its layers depends,
    as the length of its cache is, or a position that is a Python number."""
    updated = [node.args[0] for node in graph.find_nodes(op="call_function", target=STORE)]
    is_step = updated or any(map(extends_an_input, graph.output_node().all_input_nodes))
    layers = [node for node in graph.nodes if node.target in LAYERS]
    # Between Braid's parts, `as_strided` could see memory that their results lack.
    if not is_step or not layers or any("as_strided" in str(x.target) for x in graph.nodes):
        return set()
    operands = [source for node in layers for source in node.all_input_nodes]
    return symbols_of(graph.find_nodes(op="placeholder")) - symbols_of([*updated, *operands])


def nodes_with(symbols: Collection[Any], graph: Graph) -> set[Node]:
    """Those whose results or operands depend on any of the symbols."""
    own = [x for x in graph.nodes if symbols and not symbols_of([x]).isdisjoint(symbols)]
    return {*own, *(user for node in own for user in node.users)}
