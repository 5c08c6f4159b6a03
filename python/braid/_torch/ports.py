"""The names, types and sizes of a snapshot's inputs and outputs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.fx import Graph
from torch.utils import _pytree as pytree

from braid._compiled import Port
from braid._torch.facts import traced
from braid._torch.symbols import is_open
from braid._torch.tensors import dtype_name


def names_of_results(result: object) -> list[str]:
    """For each tensor: its keys or fields, as in "logits", or if it has none as in "result_1"."""
    tensors = [(at, x) for at, x in pytree.tree_leaves_with_path(result) if isinstance(x, Tensor)]
    names: list[str] = []
    for index, (path, _) in enumerate(tensors):
        name = "_".join(
            re.sub(r"\W", "_", str(step).strip("[]'."), flags=re.ASCII) for step in path
        )
        if not name[:1].isalpha():
            name = f"result_{index}" if index else "result"
        while name in names:
            name += "_"
        names.append(name)
    return names


def ports_of(
    graph: Graph, inputs: Sequence[str], outputs: Sequence[str]
) -> tuple[list[Port], list[Port]]:
    """An open size is named after the first axis that has it, as in "tokens:1"."""
    given = dict(zip(inputs, map(traced, graph.find_nodes(op="placeholder")), strict=False))
    axes: dict[str, str] = {}
    for name, x in given.items():
        for axis, n in enumerate(x.shape):
            if is_open(n):
                axes.setdefault(str(n.node.expr), f"{name}:{axis}")

    def size(n: Any) -> int | str:
        if not is_open(n):
            return int(n)
        if not axes.keys() >= {*map(str, n.node.expr.free_symbols)}:
            return "?"  # It depends on data.
        return re.sub(r"\w+", lambda word: axes.get(word[0], word[0]), str(n.node.expr))

    def describe(tensors: Mapping[str, Any]) -> list[Port]:
        return [
            Port(name, dtype_name(x.dtype), (*map(size, x.shape),))
            for name, x in tensors.items()
            if isinstance(x, Tensor)
        ]

    results = dict(zip(outputs, map(traced, graph.output_node().args[0]), strict=True))
    return describe(given), describe(results)


def count_open_sizes(ports: Sequence[Port]) -> int:
    return sum(isinstance(n, str) for port in ports for n in port.shape or ())
