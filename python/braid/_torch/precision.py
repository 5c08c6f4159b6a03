"""Finds the work that a model keeps in float32, which the setting `precision` then spares."""

import enum
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.fx import Graph, Node

from braid._torch.amendments import example

MARK = "braid_full_precision"
CASTS = ("float", "to", "type", "type_as")
PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "convolution")
HALVES = (torch.float16, torch.bfloat16)


class Intent(enum.IntEnum):
    """How plain it is that the model wants a value in float32."""

    NONE = 0
    LIKELY = 1  # A cast of float32 to float32 may be `x.to(y.dtype)`, which asks for nothing.
    CERTAIN = 2


def is_lowered(settings: Mapping[str, object]) -> bool:
    return str(settings.get("precision", "float32")).lower() != "float32"


def dtype_of(node: object) -> torch.dtype | None:
    value = example(node)
    first = value[0] if isinstance(value, tuple | list) and value else value
    return first.dtype if isinstance(first, Tensor) else None


def intent_of_cast(node: Node, before: Intent) -> Intent:
    """A second cast is the way back, as in `norm(x.float()).to(x.dtype)`."""
    if node.target == "float":
        return Intent.CERTAIN
    if not any(x is torch.float32 for x in (*node.args, *node.kwargs.values())):
        is_move = node.target == "to" and len(node.all_input_nodes) == 1
        return before if is_move else Intent.NONE
    if dtype_of(node.args[0]) != torch.float32:
        return Intent.CERTAIN
    return Intent.NONE if before else Intent.LIKELY


def mark_float32(graph: Graph) -> None:
    """Marks Dynamo's nodes where autocast is turned off, and those that work on an upcast value.

    Tracing hands each mark on to the ATen nodes that come of it.
    """
    intents: dict[Node, Intent] = {}
    regions: list[bool] = []  # Whether autocast is on in each.
    for node in graph.nodes:
        if node.target is torch.amp._enter_autocast:
            regions.append(bool(node.args[2]))
        elif node.target is torch.amp._exit_autocast:
            del regions[-1:]
        floats = [n for n in node.all_input_nodes if (d := dtype_of(n)) and d.is_floating_point]
        operands = [intents.get(n, Intent.NONE) for n in floats] or [Intent.NONE]
        if dtype_of(node) != torch.float32:
            continue
        if node.op == "call_method" and node.target in CASTS:
            intents[node] = intent_of_cast(node, intents.get(node.args[0], Intent.NONE))
            continue
        is_off = bool(regions) and not regions[-1]
        intents[node] = max(min(operands), Intent.LIKELY if is_off else Intent.NONE)
        if intents[node] or Intent.CERTAIN in operands:
            node.meta["custom"] = {**node.meta.get("custom", {}), MARK: True}


def kept_in_float32(graph: Graph) -> set[Node]:
    """Of an ATen graph. A model that multiplies in half precision has chosen all its types."""

    def is_half_product(node: Node) -> bool:
        name = getattr(getattr(node.target, "overloadpacket", None), "__name__", "")
        return name in PRODUCTS and node.meta["val"].dtype in HALVES

    if any(map(is_half_product, graph.nodes)):
        return set(graph.nodes)
    return {node for node in graph.nodes if MARK in (node.meta.get("custom") or ())}
