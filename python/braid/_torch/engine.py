"""An ATen graph, compiled for any of its sizes: Braid's parts, and PyTorch's work between them."""

import contextlib
import copy
import functools
import operator
import threading
import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch._dynamo.convert_frame import compile_lock
from torch.fx import Graph, GraphModule, Node

from braid import _core, _cuda_libraries, _settings
from braid._compiled import FallbackWarning
from braid._torch.facts import FactFinder, Facts, traced
from braid._torch.growth import growing_symbols, nodes_with
from braid._torch.partition import Partition, base_of, choose_device
from braid._torch.parts import CompiledPart, Pool, Script
from braid._torch.precision import is_lowered, kept_in_float32
from braid._torch.symbols import Sizes, is_open, numbers_of
from braid._torch.translation import STORE
from braid._torch.weights import Weight, weight_of

MOST_TRACES = 32
MOST_SIZES = 2048

T = TypeVar("T")


def warn(what: str, why: str) -> None:
    warnings.warn(f"{what} stays in PyTorch: {why}", FallbackWarning, stacklevel=2)


def options_for(settings: Mapping[str, object], device: str = "cpu") -> _core.Options:
    for name in ("device", "dims", "weights", "state", "capacity"):
        if name in settings:
            raise TypeError(f"the setting '{name}' does not apply: PyTorch's tensors decide it")
    defaults = {"device": device}
    if device != "cpu":
        _cuda_libraries.preload()
        if torch.backends.cuda.matmul.fp32_precision == "tf32":
            defaults["precision"] = "tf32"
    return _settings.apply({**defaults, **settings}, _core.Config()).options


def picker(indices: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    return operator.itemgetter(*indices) if len(indices) > 1 else lambda x: [x[i] for i in indices]


class BySize(dict[Hashable, T]):
    """The ways to call the latest sizes. They own no plan: those are in the engine's one cache."""

    lock = threading.Lock()

    def add(self, key: Hashable, way: T) -> T:
        with self.lock:
            self[key] = way
            if len(self) > MOST_SIZES:
                del self[next(iter(self))]
        return way


class Specialised(NamedTuple):
    """An Engine at one size."""

    forward: Callable[..., Sequence[Any]]  # It takes the arguments whose indices are `used`.
    used: list[int]
    parts: list[_core.SizedModel]
    problem: str
    is_just_a_plan: bool


class Stages(NamedTuple):
    """A partition, ready to run."""

    partition: Partition
    parts: list[CompiledPart]
    forward: Callable[..., Sequence[Any]]  # It takes the parts, the `numbers`, and then `used`.
    numbers: list[Node]
    used: list[int]
    calls: BySize[list[tuple[Callable[..., list[Tensor]], _core.SizedModel]]]  # Of the parts.

    def at(self, sizes: Sizes, facts: Facts) -> Specialised:
        parts = self.calls.get(sizes)
        if parts is None:
            parts = self.calls.add(sizes, [part.at(sizes, facts) for part in self.parts])
        given = [*(call for call, _ in parts), *(facts[node] for node in self.numbers)]
        return Specialised(
            functools.partial(self.forward, *given),
            self.used,
            [sized for _, sized in parts],
            self.partition.problem,
            self.partition.is_just_a_plan(facts),
        )


class Roles(NamedTuple):
    """Of a graph's arguments and results, by their indices."""

    frozen: Collection[int]  # They become constants.
    steady: Collection[int] = ()  # All the weights.
    inputs: Mapping[int, str] = {}  # Inputs of the plan under these names, even if it reads none.
    outputs: Sequence[str] = ()
    may_grow: bool = False  # Whether PyTorch may run what depends on `growing_symbols`.


class Engine:
    """The graph is divided once. A new size then costs its arithmetic, and a translation.

    `arguments` are always those of a call of the graph. The Engine keeps none of them.
    """

    def __init__(
        self,
        module: GraphModule,
        arguments: list[Any],
        roles: Roles,
        settings: Mapping[str, object],
        pool: Pool,
    ) -> None:
        self.module, self.roles, self.pool = module, roles, pool
        with compile_lock:
            isolate_stores(module.graph)
            drop_idle_copies(module.graph)
            self.graph = graph = copy.deepcopy(module.graph)
            symbols = growing_symbols(graph) if roles.may_grow else set()
            self.finder = FactFinder(graph, arguments)
            self.growing = nodes_with(symbols, graph)
        # No part depends on these, so all their plans are for the first call's.
        first = enumerate(self.finder.sizes_of(arguments))
        self.ignored_sizes = {i: size for i, size in first if self.finder.symbols[i] in symbols}
        self.placeholders = graph.find_nodes(op="placeholder")
        self.names = {self.placeholders[i]: name for i, name in roles.inputs.items()}
        for node, name in zip(graph.output_node().args[0], roles.outputs, strict=False):
            if node.op == "call_function":
                self.names.setdefault(node, name)
        self.options = options_for(settings, choose_device(graph))
        self.spared = kept_in_float32(graph) if is_lowered(settings) else set()
        self.weights: dict[Node, Weight] = {}
        self.lock = threading.RLock()
        self.divisions: tuple[Stages, ...] = ()  # More than one only if a rule refuses some size.

    def specialise(self, arguments: Sequence[Any]) -> Specialised:
        _core.refuse_after_fork()
        sizes = self.finder.sizes_of(arguments)
        facts = self.finder.at(sizes)
        sizes = tuple(self.ignored_sizes.get(i, size) for i, size in enumerate(sizes))
        tried = self.divisions
        for stages in tried:
            if stages.partition.suits(facts):
                with contextlib.suppress(_core.InputError):
                    return stages.at(sizes, facts)
        with self.lock:
            if self.divisions is tried:
                stages = self.divide(arguments, facts)
                specialised = stages.at(sizes, facts)
                self.divisions = (*tried, stages)
                return specialised
        return self.specialise(arguments)

    def prepare(self, sizes: Sequence[Sizes], on_progress: Callable[[int, int], None]) -> None:
        """Compiles side by side what `specialise` would compile in turn."""
        with contextlib.suppress(_core.InputError):  # `specialise` deals with that size.
            for part in (part for stages in self.divisions[:1] for part in stages.parts):
                part.prepare(sizes, on_progress)

    def synchronize(self) -> None:
        for stages in self.divisions:
            for part in stages.parts:
                part.model.synchronize()

    def divide(self, arguments: Sequence[Any], facts: Facts) -> Stages:
        def given(indices: Collection[int]) -> dict[Node, Tensor]:
            return {self.placeholders[i]: arguments[i] for i in indices}

        attributes = self.graph.find_nodes(op="get_attr")
        constants = {node: operator.attrgetter(node.target)(self.module) for node in attributes}
        constants |= given(self.roles.frozen)
        steady = given(self.roles.steady)
        partition = Partition(
            self.graph, facts, self.finder.numbers, constants, steady, self.growing
        )
        partition.keep_inputs(given(self.roles.inputs))
        parts = []
        for _, part in sorted(partition.parts.items()):
            for node in (constants.keys() & part.nodes) - self.weights.keys():
                self.weights[node] = weight_of(constants[node])
            script = Script(part, self.finder, self.weights, self.names, self.spared)
            parts.append(CompiledPart(script, steady, self.options, self.pool))
        return Stages(partition, parts, *join(self.module, self.graph, partition), BySize())


def isolate_stores(graph: Graph) -> None:
    """Leaves them without users. Raises UnsupportedError if the graph has any other write."""
    for node in graph.nodes:
        if node.target is STORE and node.args[0].op == "placeholder":
            node.replace_all_uses_with(node.args[0])
        elif isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable:
            raise _core.UnsupportedError(f"it changes an input with {node.target}")


def drop_idle_copies(graph: Graph) -> None:
    """Those that give a result the layout that it has already, at every size."""

    def looks_of(x: Tensor) -> object:
        return [n.node.expr if is_open(n) else int(n) for n in numbers_of([x])], x.dtype, x.device

    aten, output = torch.ops.aten, graph.output_node()
    for node in output.all_input_nodes:
        if node.target is not aten.copy.default or len(node.users) > 1:
            continue
        blank, source = node.args[:2]
        is_own = source.op == "call_function" and base_of(source) is source
        is_alike = looks_of(traced(node)) == looks_of(traced(source))
        if is_own and is_alike and output not in source.users:
            output.replace_input_with(node, source)
            graph.erase_node(node)
            if not blank.users and blank.op == "call_function":
                graph.erase_node(blank)


def join(
    module: GraphModule, whole: Graph, partition: Partition
) -> tuple[Callable[..., Sequence[Any]], list[Node], list[int]]:
    """The function that runs the stages, the numbers that it needs, and the indices of the
    arguments that it needs."""

    def is_read_outside(node: Node) -> bool:
        return not partition.outside.isdisjoint(node.users)

    graph = Graph()
    # A GraphModule is a cycle of references, which would keep the plans if it held them.
    parts = {stage: graph.placeholder(f"braid_part_{stage}") for stage in sorted(partition.parts)}
    numbers = [x for x in partition.nodes if x in partition.numbers and is_read_outside(x)]
    copies = {node: graph.placeholder(node.name) for node in numbers}
    used = []
    read_by_parts = {node for part in partition.parts.values() for node in part.inputs}
    for index, node in enumerate(whole.find_nodes(op="placeholder")):
        if node not in copies and (node in read_by_parts or is_read_outside(node)):
            copies[node] = graph.placeholder(node.name)
            used.append(index)

    for stage in range(max(partition.stage.values()) + 1):
        if part := partition.parts.get(stage):
            results = graph.call_method("__call__", (parts[stage], *map(copies.get, part.inputs)))
            for index, node in enumerate(part.outputs):
                if node not in partition.outside:
                    copies[node] = graph.call_function(operator.getitem, (results, index))
        for node in partition.nodes:
            is_due = partition.stage[node] == stage and node in partition.outside
            is_compiled_in = node.op == "get_attr" and not is_read_outside(node)
            if is_due and not is_compiled_in and node.op not in ("placeholder", "output"):
                copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.node_copy(whole.output_node(), copies.__getitem__)
    return GraphModule(module, graph).forward, numbers, used
