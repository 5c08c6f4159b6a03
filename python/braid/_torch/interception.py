"""Traces a Python function in pieces, by intercepting its calls of PyTorch."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.overrides import TorchFunctionMode

from braid._torch.amendments import is_inplace_view
from braid._torch.lowering import mapped
from braid._torch.pieces import NeedsWholeTrace, Pieces
from braid._torch.symbols import SYMBOLIC, is_open

ASSIGNMENTS = {"__setitem__", "__idiv__", "__iand__", "__ior__", "__ixor__"}  # `+=` is `add_`.


@functools.cache
def writes_first_argument(name: str) -> bool:
    is_in_place = name.endswith("_") and not name.endswith("__") and not is_inplace_view(name)
    return is_in_place or name in ASSIGNMENTS


def base_of(node: Node) -> tuple[Node, tuple[Any, ...], tuple[Any, ...]]:
    """The node that first had its memory, and the views that lead from there with their
    arguments."""
    source, *arguments = node.args or (None,)
    call: Any = source if node.target is operator.getitem else node
    if not isinstance(source, Node) or not getattr(call.target, "is_view", False):
        return node, (), ()
    base, views, earlier = base_of(source)
    return base, (*views, node.target), (*earlier, arguments)


@functools.cache
def viewing(views: tuple[Any, ...]) -> Callable[..., Tensor]:
    def view(x: Tensor, arguments: Sequence[Any]) -> Tensor:
        for each, given in zip(views, arguments, strict=True):
            x = each(x, *given)
        return x

    return view


@functools.cache
def writing(views: tuple[Any, ...], write: Callable[..., Any]) -> Callable[..., Tensor]:
    def written(base: Tensor, arguments: Sequence[Any], *rest: Any, **named: Any) -> Tensor:
        base = base.clone()
        write(viewing(views)(base, arguments), *rest, **named)
        return base

    return written


class Interceptor(TorchFunctionMode):  # type: ignore[misc]
    """Gives a Python function's calls to `pieces`, and stand-ins for their results to it.

    A write makes a new version of the tensor's base, from which its views are then taken again.
    """

    def __init__(self, pieces: Pieces) -> None:
        super().__init__()
        self.pieces = pieces
        self.objects: dict[Node, Any] = {}
        self.nodes: dict[int, Node] = {}  # By the identity of those.
        self.versions: dict[Node, Node] = {}  # The next one of each base that was written to.

    def object_for(self, node: Any) -> Any:
        if type(node) is not Node:
            return node
        if node not in self.objects:
            self.objects[node] = self.pieces.stand_in(node)
            self.nodes[id(self.objects[node])] = node
        return self.objects[node]

    def node_for(self, x: Any) -> Any:
        if node := self.nodes.get(id(x)):
            return self.latest(node) if self.versions else node
        if not isinstance(x, SYMBOLIC):
            return x
        if not is_open(x):
            return x.node.pytype(x)
        pieces, looks = self.pieces, self.pieces.looks_of(x)
        return pieces.numbers.get(looks) or pieces.note(pieces.graph.call_function(int), x, looks)

    def latest(self, node: Node) -> Any:
        base, views, arguments = base_of(node)
        if base not in self.versions:
            return node
        while base in self.versions:
            base = self.versions[base]
        return self.pieces.call(viewing(views), (base, arguments), {}, {})

    def write(self, func: Any, x: Node, *rest: Any, **named: Any) -> None:
        base, views, arguments = base_of(x)
        if base.op != "call_function":  # The write would outlast the call.
            raise NeedsWholeTrace
        new = self.pieces.call(writing(views, func), (base, arguments, *rest), named, {})
        # This has the base's strides, which its views need, and shares memory with nothing.
        self.versions[base] = self.pieces.call(torch.ops.aten.copy.default, (base, new), {}, {})

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._C._set_grad_enabled:  # No stand-in has a gradient.
            return func(*args)
        if torch._C._is_any_autocast_enabled():
            raise NeedsWholeTrace
        row = mapped(args, self.node_for)
        named = {name: mapped(x, self.node_for) for name, x in (kwargs or {}).items()}
        if writes_first_argument(func.__name__):
            self.write(func, *row, **named)
            return args[0]
        return mapped(self.pieces.call(func, row, named, {}), self.object_for)


def trace_in_pieces(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], mode: FakeTensorMode
) -> GraphModule | None:
    """None if it needs a whole trace. The graph cannot be run, because it lacks the function's
    arithmetic on sizes: those nodes have only their formulas."""
    pieces = Pieces(mode)
    interceptor = Interceptor(pieces)
    try:
        nodes = [pieces.placeholder(f"x{i}", x) for i, x in enumerate(inputs)]
        stand_ins = [*map(interceptor.object_for, nodes)]
        with pieces.tracing():
            with interceptor:
                returned = function(*stand_ins)
            results = [*map(interceptor.node_for, returned)]
            return pieces.finish(results) if all(type(x) is Node for x in results) else None
    except (NeedsWholeTrace, Exception):  # The whole trace reports what is wrong.
        return None
