"""A trace of a module's copy, compiled, with the way to call it at each size."""

import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dynamo.convert_frame import compile_lock
from torch.fx import Graph, Node

from braid import _core
from braid._compiled import Port
from braid._torch.engine import BySize, Engine, Roles, Specialised, picker
from braid._torch.facts import traced
from braid._torch.partition import base_of
from braid._torch.parts import Pool
from braid._torch.ports import ports_of
from braid._torch.signatures import Signature
from braid._torch.symbols import Sizes
from braid._torch.traces import Trace

Run = Callable[[Sequence[Any]], Any]  # From the flattened arguments to the module's result.


class Case(NamedTuple):
    """A variant at one size."""

    run: Run | None  # None if PyTorch is to run the module.
    parts: list[_core.SizedModel]
    problem: str
    is_just_a_plan: bool = False


class Variant:
    """`names` are those of the leaves. One `for_saving` has a portable signature, gives row-major
    results, and takes what is live as it is now."""

    def __init__(
        self,
        trace: Trace,
        leaves: Sequence[Any],
        names: Sequence[str],
        settings: Mapping[str, object],
        pool: Pool,
        for_saving: bool = False,
    ) -> None:
        self.trace, self.names = trace, names
        self.signature, self.family = trace.signature, trace.signature.family()
        self.holds, self.restore = trace.holds, trace.restore
        self.cases = BySize[Case]()
        self.key_of: Callable[[Sequence[Any]], Hashable] = len  # Any constant will do.
        if trace.is_open:
            looks = "".join(f"x[{i}].shape, x[{i}].stride(), " for i in trace.positions)
            self.key_of = eval(f"lambda x: ({looks})")
        self.engine: Engine | None = None
        if trace.needs_gradients:
            return

        graph, count = trace.module.graph, len(trace.positions)
        frozen = range(count, count + len(trace.weights) + len(trace.live) * for_saving)
        constants = {*graph.find_nodes(op="placeholder")[count : frozen.stop]}
        make_results_fresh(
            graph, None if for_saving else {*constants, *graph.find_nodes(op="get_attr")}
        )
        inputs = {i: names[leaf] for i, leaf in enumerate(trace.positions)}
        roles = Roles(frozen, inputs=inputs, outputs=trace.result_names)
        self.engine = Engine(trace.module, self.arguments(leaves), roles, settings, pool)

    def admits(self, signature: Signature, leaves: Sequence[Any]) -> bool:
        if not self.trace.is_open:
            return signature == self.signature
        is_kin = signature.family() == self.family
        return is_kin and all(condition(leaves) for condition in self.trace.size_conditions)

    def arguments(self, leaves: Sequence[Any]) -> list[Any]:
        """Of the graph."""
        trace = self.trace
        return [
            *(leaves[i] for i in trace.positions),
            *trace.weights,
            *(get() for get in trace.live),
        ]

    def ports(self) -> tuple[list[Port], list[Port]]:
        inputs = [self.names[i] for i in self.trace.positions]
        with compile_lock:
            return ports_of(self.trace.module.graph, inputs, self.trace.result_names)

    def sizes_of(self, leaves: Sequence[Any]) -> Sizes:
        return self.engine.finder.sizes_of(self.arguments(leaves)) if self.engine else ()

    def case_for(self, leaves: Sequence[Any]) -> Case:
        """Compiles, if the sizes are new. A call finds it only once it is added to `cases`."""
        if case := self.cases.get(self.key_of(leaves)):
            return case
        if not self.engine:
            return Case(None, [], "a result needs gradients")
        sized = self.engine.specialise(self.arguments(leaves))
        numbers = self.trace.numbers
        results = [
            x if isinstance(x, Tensor) else number
            for x, number in zip(
                self.trace.results,
                numbers.at(numbers.sizes_of(leaves)) if numbers else self.trace.results,
                strict=True,
            )
        ]
        return Case(
            runner(self.trace, sized, results), sized.parts, sized.problem, sized.is_just_a_plan
        )


def runner(trace: Trace, sized: Specialised, results: Sequence[Any]) -> Run:
    def used(items: Sequence[Any], start: int) -> list[Any]:
        return [items[index - start] for index in sized.used if 0 <= index - start < len(items)]

    pick = picker(used(trace.positions, 0))
    weights = used(trace.weights, len(trace.positions))
    live = used(trace.live, len(trace.positions) + len(trace.weights))
    forward = sized.forward
    if trace.has_gradients:
        forward = torch.no_grad()(forward)
    if trace.signature.modes.autocast and not sized.is_just_a_plan:
        forward = functools.partial(without_autocast, forward)
    assemble = assembler(results, trace.structure)
    if live:
        return lambda leaves: assemble(forward(*pick(leaves), *weights, *(get() for get in live)))
    return lambda leaves: assemble(forward(*pick(leaves), *weights))


def without_autocast(forward: Callable[..., Any], *inputs: Tensor) -> Any:
    """The graph has its casts already."""
    with torch._C._DisableAutocast():
        return forward(*inputs)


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
            with compile_lock:
                node.meta["val"] = torch.empty_like(value, memory_format=layout)
        return node

    output.args = (tuple(map(fresh, output.args[0])),)
