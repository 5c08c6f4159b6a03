"""A module's copy, traced and compiled for the calls of one signature."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dynamo.convert_frame import compile_lock
from torch.fx import Graph, Node

from braid import _core
from braid._torch.amendments import amend
from braid._torch.arguments import Restore, leaves_of, restorer, unflatten
from braid._torch.capture import Capture
from braid._torch.copying import Copy
from braid._torch.engine import Engine, picker
from braid._torch.lowering import fold_numbers, lower
from braid._torch.obstacles import (
    OVERLAPPING_WRITE,
    grad_modes,
    needs_gradients,
    writes_over_itself,
)
from braid._torch.outside import Outside
from braid._torch.partition import base_of
from braid._torch.precision import mark_float32
from braid._torch.signatures import Signature
from braid._torch.sources import ABSENT, Owner, describe
from braid._torch.translation import traced

Run = Callable[[Sequence[Any]], Any]  # From the flattened arguments to the module's result.

# What a stand-in answers, where a call's own tensor with the same signature may not.
OF_STAND_INS: dict[str, object] = {"grad": None, "grad_fn": None, "_base": None, "is_leaf": True}


class Variant(NamedTuple):
    signature: Signature
    holds: Callable[[Sequence[Any]], bool]  # Whether all else that the trace relied on is so.
    run: Run | None  # None if PyTorch is to run the module.
    engine: Engine | None
    problem: str
    is_portable: bool = False  # Whether a plan file can take its plan as it is.
    restore: Restore | None = None


def offsets_of(leaves: Sequence[Any]) -> list[int]:
    return [x.storage_offset() for x in leaves if isinstance(x, Tensor)]


def surprises(expected: Mapping[str, object], leaves: Sequence[Any]) -> list[str]:
    """The attributes in which some tensor is not as expected."""
    return [
        name
        for name, value in expected.items()
        if any(isinstance(x, Tensor) and getattr(x, name, ABSENT) is not value for x in leaves)
    ]


class Trace:
    """Raises UnsupportedError unless a graph does all that the caller could notice of the call,
    apart from the attributes of the copy that are `written`.

    The graph takes the tensor arguments, then the `weights`, then what is `live`.
    """

    def __init__(self, copy: Copy, signature: Signature, leaves: Sequence[Any]) -> None:
        self.signature = signature
        stand_ins = signature.stand_ins(leaves)
        args, kwargs = unflatten(stand_ins, signature.structure)
        with compile_lock:
            capture = Capture(copy, args, kwargs)
            if changed := capture.effects.outside:
                raise _core.UnsupportedError(f"it changes {', '.join(changed)}")
            if changed := capture.effects.containers:
                raise _core.UnsupportedError(f"it keeps state in {', '.join(changed)}")
            self.read, self.written = capture.read, capture.effects.attributes
            result = capture.result()
            self.results, self.structure = leaves_of(result)
            self.restore = restorer(result, args, kwargs)
            outside = Outside(capture.scope, capture.names)
            inputs = self.arrange(capture, outside, stand_ins)
            graph = capture.module.graph
            if grad_modes(graph)[-1] != torch.is_grad_enabled():
                raise _core.UnsupportedError("it changes the grad mode")
            if any(map(writes_over_itself, graph.nodes)):
                raise _core.UnsupportedError(OVERLAPPING_WRITE)
            self.needs_gradients = needs_gradients(graph)
            self.has_gradients = any(x.requires_grad for x in inputs)
            self.holds = conditions(capture, outside, self.has_gradients, stand_ins, leaves)
            mark_float32(graph)
            amend(capture.module)
            weights = range(len(self.positions), len(self.positions) + len(self.weights))
            lowered = lower(capture.module, inputs, is_functional=False)
            self.module = fold_numbers(lowered, inputs, weights)

    def arrange(self, capture: Capture, outside: Outside, stand_ins: Sequence[Any]) -> list[Tensor]:
        """Gives the graph every tensor of the arguments and of the result, and gives its inputs."""
        graph = capture.module.graph
        output = graph.output_node()
        nodes = dict(zip(map(id, capture.tokens), output.args[0], strict=True))
        nodes |= zip(map(id, capture.inputs), graph.find_nodes(op="placeholder"), strict=True)
        results = [x for x in self.results if isinstance(x, Tensor)]
        arguments = {id(x): x for x in stand_ins if isinstance(x, Tensor)}
        self.positions = [[*map(id, stand_ins)].index(key) for key in arguments]
        origins = {id(x): capture.origin_of(x) for x in results if id(x) not in nodes}
        others = {id(x): x for x in (*capture.inputs, *origins.values()) if id(x) not in arguments}

        self.weights: list[Tensor] = []
        self.live: list[Callable[[], Tensor]] = []
        present = []
        for x in others.values():
            source = capture.sources[id(x)]
            owner = capture.scope.place(source).owner
            if owner is Owner.CALL:
                raise _core.UnsupportedError(f"it reads {describe(source)}")
            if owner is Owner.SNAPSHOT:
                self.weights.append(x)
            else:
                self.live.append(outside.getter(source))
                present.append(x)

        inputs = [*arguments.values(), *self.weights, *present]
        for x in reversed(inputs):
            if id(x) not in nodes:
                nodes[id(x)] = graph.placeholder("passed_on")
            if (first := next(iter(graph.nodes))) is not nodes[id(x)]:
                first.prepend(nodes[id(x)])
        with graph.inserting_before(output):
            for x in results:
                if id(x) not in nodes:
                    nodes[id(x)] = view_like(x, origins[id(x)], nodes[id(origins[id(x)])])
        output.args = (tuple(nodes[id(x)] for x in results),)
        return inputs

    def compile(self, settings: Mapping[str, object], names: Sequence[str]) -> Variant:
        if self.needs_gradients:
            return Variant(self.signature, self.holds, None, None, "a result needs gradients")
        placeholders = self.module.graph.find_nodes(op="placeholder")
        weights = placeholders[len(self.positions) :][: len(self.weights)]
        make_results_fresh(
            self.module.graph, {*weights, *self.module.graph.find_nodes(op="get_attr")}
        )
        engine = self.engine(settings, names, self.weights)
        is_portable = (
            engine.is_just_a_plan and not self.live and self.signature == self.signature.portable()
        )
        run = self.runner(engine)
        return Variant(
            self.signature, self.holds, run, engine, engine.problem, is_portable, self.restore
        )

    def portable_plan(self, settings: Mapping[str, object], names: Sequence[str]) -> _core.Plan:
        """For a portable signature. What is live is taken as it is now."""
        make_results_fresh(self.module.graph, None)
        engine = self.engine(settings, names, [*self.weights, *(get() for get in self.live)])
        if not engine.is_just_a_plan:
            raise _core.UnsupportedError(engine.problem or "it has no result to compute")
        return engine.plans[0]

    def engine(
        self, settings: Mapping[str, object], names: Sequence[str], constants: Sequence[Tensor]
    ) -> Engine:
        placeholders = self.module.graph.find_nodes(op="placeholder")
        interface = {node: names[i] for node, i in zip(placeholders, self.positions, strict=False)}
        frozen = dict(zip(placeholders[len(interface) :], constants, strict=False))
        return Engine(self.module, frozen, {}, settings, interface)

    def runner(self, engine: Engine) -> Run:
        def used(items: Sequence[Any], start: int) -> list[Any]:
            return [x for index, x in enumerate(items, start) if index in engine.used]

        pick = picker(used(self.positions, 0))
        weights = used(self.weights, len(self.positions))
        live = used(self.live, len(self.positions) + len(self.weights))
        forward = engine.forward
        if self.has_gradients:
            forward = torch.no_grad()(forward)
        if self.signature.modes.autocast and not engine.is_just_a_plan:
            forward = functools.partial(without_autocast, forward)
        assemble = assembler(self.results, self.structure)
        if live:
            return lambda leaves: assemble(
                forward(*pick(leaves), *weights, *(get() for get in live))
            )
        return lambda leaves: assemble(forward(*pick(leaves), *weights))


def view_like(view: Tensor, origin: Tensor, node: Node) -> Node:
    """The same axes as the node's, in the view's order."""
    axes = list(enumerate(zip(origin.shape, origin.stride(), strict=True)))
    order: list[int] = []
    for wanted in zip(view.shape, view.stride(), strict=True):
        order.append(next(axis for axis, has in axes if has == wanted and axis not in order))
    permuted = node.graph.call_function(torch.permute, (node, order))
    permuted.meta["example_value"] = view
    return permuted


def without_autocast(forward: Callable[..., Any], *inputs: Tensor) -> Any:
    """The graph has its casts already."""
    with torch._C._DisableAutocast():
        return forward(*inputs)


def conditions(
    capture: Capture,
    outside: Outside,
    has_gradients: bool,
    stand_ins: Sequence[Any],
    given: Sequence[Any],
) -> Callable[[Sequence[Any]], bool]:
    """The grad mode and offsets differ too often between calls to count unless they matter."""
    guard = outside.guard()
    probes: list[Callable[[Sequence[Any]], object]] = []
    if has_gradients or capture.names & {"is_grad_enabled", "set_grad_enabled"}:
        probes.append(lambda _: torch.is_grad_enabled())
    if capture.names & {"storage_offset", "as_strided"}:
        probes.append(offsets_of)
    asked = {name: x for name, x in OF_STAND_INS.items() if name in capture.names}
    if asked := asked | dict.fromkeys(capture.scope.missing_from_arguments(), ABSENT):
        if names := surprises(asked, given):
            raise _core.UnsupportedError(f"it asks an argument for its {', '.join(names)}")
        probes.append(functools.partial(surprises, asked))
    if not probes:
        return guard
    answers = [probe(stand_ins) for probe in probes]
    return lambda leaves: guard(leaves) and [probe(leaves) for probe in probes] == answers


def assembler(leaves: Sequence[Any], structure: Any) -> Callable[[Sequence[Any]], Any]:
    """From the graph's outputs to a result with these leaves."""
    places = [i for i, x in enumerate(leaves) if isinstance(x, Tensor)]
    if len(places) == len(leaves):
        whole: Callable[[Sequence[Any]], Any] = structure.unflatten
        return operator.itemgetter(0) if structure.is_leaf() else whole
    template = [None if isinstance(x, Tensor) else x for x in leaves]

    def assemble(outputs: Sequence[Any]) -> Any:
        filled = template.copy()
        for place, output in zip(places, outputs, strict=True):
            filled[place] = output
        return structure.unflatten(filled)

    return assemble


def make_results_fresh(graph: Graph, constants: set[Node] | None) -> None:
    """Copies the results that are views of `constants`, which a caller must not be able to change.

    With None, each result becomes a row-major tensor of its own.
    """
    output = graph.output_node()

    def fresh(node: Any) -> Any:
        if not isinstance(node, Node) or not isinstance(value := traced(node), Tensor):
            return node
        if constants is None or base_of(node) in constants:
            layout = torch.contiguous_format if constants is None else torch.preserve_format
            with graph.inserting_before(output):
                node = graph.call_function(torch.ops.aten.clone.default, (node,))
            node.meta["val"] = torch.empty_like(value, memory_format=layout)
        return node

    output.args = (tuple(map(fresh, output.args[0])),)
