"""A module's copy, traced for the calls of one signature, in which some sizes may be open."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch.fx import Node

from braid import _core
from braid._torch.amendments import amend, example
from braid._torch.arguments import leaves_of, restorer, unflatten
from braid._torch.capture import Capture
from braid._torch.copying import Copy
from braid._torch.lowering import Fakes, fold_numbers, lower, replace_by_number
from braid._torch.obstacles import OVERLAPPING_WRITE, grad_modes, needs_gradients, overlap_test
from braid._torch.outside import Outside
from braid._torch.pieces import lower_in_pieces
from braid._torch.ports import names_of_results
from braid._torch.precision import mark_float32
from braid._torch.signatures import OpenAxes, Signature
from braid._torch.sources import ABSENT, Owner, describe
from braid._torch.symbols import Formulas, is_open, shape_guard

Condition = Callable[[Sequence[Any]], bool]  # Of a call's leaves.

# What a stand-in answers, where a call's own tensor with the same signature may not.
OF_STAND_INS: dict[str, object] = {"grad": None, "grad_fn": None, "_base": None, "is_leaf": True}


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

    The graph takes the tensor arguments, then the `weights`, then what is `live`. With `axes`, it
    serves all the sizes along them that meet the `size_conditions`.
    """

    def __init__(
        self, copy: Copy, signature: Signature, leaves: Sequence[Any], axes: OpenAxes
    ) -> None:
        self.signature = signature
        self.is_open = any(axes.values())
        stand_ins = signature.stand_ins(leaves, has_offsets=not self.is_open)
        for index, own in axes.items():
            torch._dynamo.maybe_mark_dynamic(stand_ins[index], sorted(own))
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
            self.result_names = names_of_results(result)
            self.restore = restorer(result, args, kwargs)
            outside = Outside(capture.scope, capture.names)
            inputs = self.arrange(capture, outside, stand_ins)
            graph = capture.module.graph
            if grad_modes(graph)[-1] != torch.is_grad_enabled():
                raise _core.UnsupportedError("it changes the grad mode")
            fakes = capture.fakes_of(stand_ins) if self.is_open else {}
            examples = [fakes.get(i, x) for i, x in enumerate(stand_ins)]
            overlaps = overlap_test(graph, examples)
            if overlaps is True or (overlaps and overlaps(stand_ins)):
                raise _core.UnsupportedError(OVERLAPPING_WRITE)
            self.needs_gradients = needs_gradients(graph)
            self.has_gradients = any(x.requires_grad for x in inputs)
            self.holds = conditions(capture, outside, self.has_gradients, stand_ins, leaves)
            mark_float32(graph)
            amend(capture.module)
            lowered = self.lower(capture, inputs, still_open(axes, fakes))

            self.size_conditions: list[Condition] = []
            self.numbers: Formulas | None = None  # For the leaves of the result.
            if overlaps:
                self.size_conditions.append(lambda leaves: not overlaps(leaves))
            if self.is_open:
                self.generalise(capture, examples, fakes, lowered)

    def lower(self, capture: Capture, inputs: Sequence[Tensor], axes: OpenAxes) -> Fakes:
        fakes = Fakes(inputs, {i: axes.get(leaf, ()) for i, leaf in enumerate(self.positions)})
        weights = dict(enumerate(self.weights, len(self.positions)))
        given = zip(capture.module.graph.find_nodes(op="placeholder"), fakes.inputs, strict=True)
        self.module = lower_in_pieces(capture.module, dict(given), fakes.mode) or fold_numbers(
            lower(capture.module, fakes, is_functional=False), fakes, weights
        )
        return fakes

    def generalise(
        self, capture: Capture, examples: list[Any], fakes: Mapping[int, Tensor], lowered: Fakes
    ) -> None:
        """Dynamo and the lowering have each their own symbols, and their own guards on them."""
        arguments = dict(zip(self.positions, lowered.inputs, strict=False))
        try:
            self.size_conditions[:0] = (
                shape_guard(capture.shape_env, fakes),
                shape_guard(lowered.mode.shape_env, arguments),
            )
            result = capture.symbolic_result(*unflatten(examples, self.signature.structure))
        except Exception as error:
            raise _core.UnsupportedError("its sizes cannot be left open") from error
        leaves, structure = leaves_of(result)
        pairs = zip(leaves, self.results, strict=False)
        if structure != self.structure or any(isinstance(a, str) and a != b for a, b in pairs):
            raise _core.UnsupportedError("its result has a size in a text")
        self.numbers = Formulas(examples, (None if isinstance(x, Tensor) else x for x in leaves))

    def arrange(self, capture: Capture, outside: Outside, stand_ins: Sequence[Any]) -> list[Tensor]:
        """Gives the graph every tensor of the arguments and of the result, and gives its inputs."""
        graph = capture.module.graph
        output = graph.output_node()
        nodes = dict(zip(map(id, capture.tokens), capture.outputs, strict=True))
        placeholders = [x for x in graph.find_nodes(op="placeholder") if x not in capture.sizes]
        nodes |= zip(map(id, capture.inputs), placeholders, strict=True)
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
                nodes[id(x)] = graph.placeholder(f"passed_on_{len(nodes)}")
            if (first := next(iter(graph.nodes))) is not nodes[id(x)]:
                first.prepend(nodes[id(x)])
        with graph.inserting_before(output):
            for x in results:
                if id(x) not in nodes:
                    nodes[id(x)] = view_like(x, origins[id(x)], nodes[id(origins[id(x)])])
        output.args = (tuple(nodes[id(x)] for x in results),)
        for size in capture.sizes:
            ask_for_size(size, capture, {key: nodes[key] for key in arguments if self.is_open})
        return inputs


def ask_for_size(size: Node, capture: Capture, arguments: Mapping[int, Node]) -> None:
    """In place of that placeholder. `arguments` are by the identity of their tensors."""
    source = capture.sizes[size]
    queries = {TensorProperty.SIZE: "size", TensorProperty.STRIDE: "stride"}
    is_asked = isinstance(source, TensorPropertySource) and source.prop in queries
    tensor = arguments.get(id(capture.scope.place(source.base).value)) if is_asked else None
    if tensor is None:  # Dynamo's settings have left it open. This fixes it.
        replace_by_number(size, int(example(size)))
        return
    graph = size.graph
    with graph.inserting_before(next(x for x in graph.nodes if x.op != "placeholder")):
        asked = graph.call_method(queries[source.prop], (tensor, source.idx))
    asked.meta["example_value"] = example(size)
    size.replace_all_uses_with(asked)
    graph.erase_node(size)


def still_open(axes: OpenAxes, fakes: Mapping[int, Tensor]) -> OpenAxes:
    """Those that Dynamo has not had to fix."""
    return {
        i: [axis for axis in own if i not in fakes or is_open(fakes[i].shape[axis])]
        for i, own in axes.items()
    }


def view_like(view: Tensor, origin: Tensor, node: Node) -> Node:
    """The same axes as the node's, in the view's order."""
    axes = list(enumerate(zip(origin.shape, origin.stride(), strict=True)))
    order: list[int] = []
    for wanted in zip(view.shape, view.stride(), strict=True):
        order.append(next(axis for axis, has in axes if has == wanted and axis not in order))
    permuted = node.graph.call_function(torch.permute, (node, order))
    permuted.meta["example_value"] = view
    return permuted


def conditions(
    capture: Capture,
    outside: Outside,
    has_gradients: bool,
    stand_ins: Sequence[Any],
    given: Sequence[Any],
) -> Condition:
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
