"""Traces each distinct call once, since a deep model makes a few dozen calls over and over.

A call that writes nothing gives the same ATen nodes whenever its arguments look the same. So they
are kept as a piece, and copied for the next such call.
"""

import contextlib
import types
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses import FakeTensor, FakeTensorMode
from torch._subclasses.fake_impls import fast_detach
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_arg

from braid import _core
from braid._torch import operators
from braid._torch.amendments import example
from braid._torch.facts import traced
from braid._torch.lowering import INHERITED, Recorder, mapped, record, remove_unused
from braid._torch.symbols import SYMBOLIC
from braid._torch.translation import RULES

LITERALS = {int, float, bool, str, type, types.NoneType, types.EllipsisType}
LITERALS |= {torch.dtype, torch.device, torch.layout, torch.memory_format}


class NeedsWholeTrace(BaseException):
    """A call has an effect, or depends on more than its arguments' looks. It is no Exception, so
    that the traced code cannot catch it."""


class Piece(NamedTuple):
    inputs: list[Node]
    nodes: list[tuple[Node, int]]  # With their looks.
    result: Any


def is_usual(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_usual, value))
    if type(value) is FakeTensor:
        is_odd = value.is_nested or value.is_neg() or value.is_conj() or value.is_quantized
        return value.layout == torch.strided and not (is_odd or has_free_unbacked_symbols(value))
    if isinstance(value, torch.SymInt | torch.SymBool):
        return not has_free_unbacked_symbols(value)
    return type(value) in LITERALS or type(value) is Node


def may_write(node: Node) -> bool:
    """Batch norm updates its statistics, though its schema does not say so."""
    name = str(node.target)
    is_known = name in RULES or name.startswith(("braid.", "aten.sym_"))
    return isinstance(node.target, torch._ops.OpOverload) and (not is_known or "batch_norm" in name)


class Pieces:
    """A graph that is put together from them. Alike nodes share one stand-in for their value."""

    def __init__(self, mode: FakeTensorMode) -> None:
        self.mode = mode
        self.root, self.graph = torch.nn.Module(), Graph()
        self.known: dict[Hashable, Piece] = {}
        self.numbering: dict[Hashable, int] = {}
        self.looks: dict[Node, int] = {}
        self.numbers: dict[int, Node] = {}  # By their looks.

    def looks_of(self, value: Any) -> int:
        def formula(n: Any) -> object:
            return n.node.expr if isinstance(n, SYMBOLIC) else n

        if not is_usual(value):
            raise NeedsWholeTrace
        looks: Hashable = None
        if isinstance(value, Tensor):
            numbers = *value.shape, *value.stride(), value.storage_offset()
            looks = value.dtype, value.device, value.requires_grad, *map(formula, numbers)
        elif isinstance(value, SYMBOLIC):
            looks = type(value), formula(value)
        return self.numbering.setdefault(looks, len(self.numbering))

    def note(self, node: Node, value: Any, looks: int) -> Node:
        node.meta["val"], self.looks[node] = value, looks
        if isinstance(value, SYMBOLIC):
            self.numbers.setdefault(looks, node)
        return node

    def placeholder(self, name: str, value: Any) -> Node:
        return self.note(self.graph.placeholder(name), value, self.looks_of(value))

    def stand_in(self, node: Node) -> Any:
        """A new object, if it is a tensor."""
        value = traced(node)
        if not isinstance(value, Tensor):
            return value
        own = fast_detach(self.mode, value)
        return own.requires_grad_() if value.requires_grad else own

    def key_of(self, value: Any, inputs: dict[Node, int]) -> tuple[Any, ...]:
        kind = type(value)
        if kind is Node:
            return self.looks[value], inputs.setdefault(value, len(inputs))
        if kind in LITERALS:
            return kind, repr(value) if kind is float else value
        if kind is slice:
            value = value.start, value.stop, value.step
        elif not isinstance(value, tuple | list):
            raise NeedsWholeTrace
        return kind, *[self.key_of(x, inputs) for x in value]

    def call(
        self, target: Any, args: Any, kwargs: Mapping[str, Any], origin: Mapping[str, Any]
    ) -> Any:
        """Arguments and results have nodes for their tensors and symbolic numbers. A `target`
        that is a string names a method."""
        inputs: dict[Node, int] = {}
        key = target, self.key_of((args, *kwargs.items()), inputs)
        if key not in self.known:
            self.known[key] = self.trace(target, args, kwargs, inputs)
        piece = self.known[key]
        copies = dict(zip(piece.inputs, inputs, strict=True))
        for node, looks in piece.nodes:
            if looks in self.numbers:
                copies[node] = self.numbers[looks]
                continue
            given = map_arg((node.args, node.kwargs), copies.__getitem__)
            copy = self.graph.create_node(node.op, node.target, *given, node.name)
            copy.meta.update(origin)
            copies[node] = self.note(copy, traced(node), looks)
        return mapped(piece.result, lambda x: copies[x] if type(x) is Node else x)

    def trace(
        self, target: Any, args: Any, kwargs: Mapping[str, Any], inputs: Mapping[Node, int]
    ) -> Piece:
        def function(*values: Any) -> Any:
            def given(x: Any) -> Any:
                return mapped(x, lambda x: values[inputs[x]] if type(x) is Node else x)

            row, named = given(args), {name: given(x) for name, x in kwargs.items()}
            result = (getattr(row[0], target) if type(target) is str else target)(
                *row[type(target) is str :], **named
            )
            if result is None:
                raise NeedsWholeTrace
            return result

        for is_functional in (True, False):  # Taking the writes out is slow, and seldom needed.
            recorder = Recorder(self.root)
            fakes = {f"x{i}": self.stand_in(node) for node, i in inputs.items()}
            try:
                result = record(recorder, function, fakes, self.mode, is_functional)
            except _core.UnsupportedError as error:
                raise NeedsWholeTrace from error
            nodes = [x for x in recorder.graph.nodes if x.op != "placeholder"]
            if not any(map(may_write, nodes)):
                break
        reads_data = any(x.target is torch.ops.aten._local_scalar_dense.default for x in nodes)
        if reads_data or not is_usual(result):
            raise NeedsWholeTrace
        placeholders = recorder.graph.find_nodes(op="placeholder")
        return Piece(placeholders, [(x, self.looks_of(traced(x))) for x in nodes], result)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with operators.tracing(), self.mode.shape_env.ignore_fresh_unbacked_symbols():
            yield

    def finish(self, results: Sequence[Any]) -> GraphModule:
        self.graph.output(tuple(results))
        remove_unused(self.graph)
        return _LazyGraphModule(self.root, self.graph)  # Its code is seldom run.


def lower_in_pieces(
    module: GraphModule, inputs: Mapping[Node, Any], mode: FakeTensorMode
) -> GraphModule | None:
    """As `lower`, for Dynamo's graph, unless a call in it has an effect. `inputs` has a stand-in
    for each node that is to be an argument."""
    calls = [node for node in module.graph.nodes if node not in inputs][:-1]
    if torch._C._is_any_autocast_enabled() or not all(
        node.op in ("call_function", "call_method")
        and example(node) is not None
        and is_usual(example(node))
        for node in calls
    ):
        return None
    pieces = Pieces(mode)
    try:
        values = {node: pieces.placeholder(node.name, x) for node, x in inputs.items()}
        with pieces.tracing():
            for node in calls:
                args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
                origin = {key: node.meta[key] for key in INHERITED if key in node.meta}
                values[node] = pieces.call(node.target, args, kwargs, origin)
            return pieces.finish(map_arg(module.graph.output_node().args[0], values.__getitem__))
    except NeedsWholeTrace:
        return None
