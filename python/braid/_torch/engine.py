"""An ATen graph of fixed shapes, compiled: Braid's parts, and PyTorch's work between them."""

import functools
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from braid import _core, _cuda_libraries, _settings
from braid._compiled import FallbackWarning
from braid._library import new_runner
from braid._torch.partition import Part, Partition, base_of
from braid._torch.precision import is_lowered, kept_in_float32
from braid._torch.tensors import Layout, direct_call
from braid._torch.translation import Translation, traced


def warn(what: str, why: str) -> None:
    warnings.warn(f"{what} stays in PyTorch: {why}", FallbackWarning, stacklevel=2)


def options_for(settings: Mapping[str, object], device: str = "cpu") -> _core.Options:
    for name in ("device", "dims", "weights"):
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


class Engine:
    """`frozen` holds the placeholders that become constants, and `steady` all the weights. Those
    in `interface` are inputs of the plan under those names, even if nothing reads them.

    `forward` takes those of the graph's arguments whose indices are `used`.
    """

    def __init__(
        self,
        module: GraphModule,
        frozen: Mapping[Node, Tensor],
        steady: Mapping[Node, Tensor],
        settings: Mapping[str, object],
        interface: Mapping[Node, str] | None = None,
    ) -> None:
        self.interface = dict(interface or {})
        self.plans: list[_core.Plan] = []
        self.runners: list[_core.Runner] = []
        drop_idle_copies(module.graph)
        attributes = module.graph.find_nodes(op="get_attr")
        constants = {n: operator.attrgetter(n.target)(module) for n in attributes} | dict(frozen)
        partition = Partition(module.graph, constants, {**steady, **constants})
        partition.keep_inputs(self.interface)
        if interface is not None:
            self.interface |= names_of_results(module.graph)
        options = options_for(settings, partition.device)
        spared = kept_in_float32(module.graph) if is_lowered(settings) else set()
        calls = {
            stage: self.compile(part, constants, set(steady), spared, options)
            for stage, part in sorted(partition.parts.items())
        }
        self.problem = "; ".join(
            problem if count == 1 else f"{problem}, {count} times"
            for problem, count in partition.problems.items()
        )
        self.forward, self.used = join(module, partition, calls)
        self.is_just_a_plan = not self.problem and is_just_a_plan(module.graph, partition)

    def synchronize(self) -> None:
        for runner in self.runners:
            runner.synchronize()

    def compile(
        self,
        part: Part,
        constants: Mapping[Node, Tensor],
        steady: set[Node],
        spared: set[Node],
        options: _core.Options,
    ) -> Callable[..., list[Tensor]]:
        translation = Translation()
        inputs = [Layout.like(traced(node)) for node in part.inputs]
        for node, layout in zip(part.inputs, inputs, strict=True):
            translation.add_input(node, layout, self.interface.get(node))
        builder = translation.builder
        in_full_precision: list[int] = []
        for node in part.nodes:
            first = builder.instruction_count
            if node in constants:
                translation.add_constant(node, constants[node])
            else:
                translation.add(node)
            if node in spared:
                in_full_precision += range(first, builder.instruction_count)
        outputs = [Layout.like(traced(node)) for node in part.outputs]
        for node, layout in zip(part.outputs, outputs, strict=True):
            translation.add_output(node, layout, self.interface.get(node))

        plan = _core.compile(builder.finish(in_full_precision), options)
        runner = new_runner(self, plan, [i for i, node in enumerate(part.inputs) if node in steady])
        self.plans.append(plan)
        self.runners.append(runner)
        call = direct_call(runner, plan.device, outputs)

        # PyTorch's kernels do not always give the strides that tracing predicts.
        doubtful = [
            (i, layout, layout.maker(plan.device))
            for i, (node, layout) in enumerate(zip(part.inputs, inputs, strict=True))
            if node.op != "placeholder" or traced(node).stride() != layout.strides
        ]

        def braid_part(*tensors: Tensor) -> list[Tensor]:
            if not doubtful:
                return call(tensors)
            dense = list(tensors)
            for i, layout, make in doubtful:
                if (dense[i].shape, dense[i].stride(), dense[i].dtype) != layout[:3]:
                    dense[i] = make().copy_(dense[i])
            return call(dense)

        return braid_part


def names_of_results(graph: Graph) -> dict[Node, str]:
    results = (node for node in graph.output_node().all_input_nodes if node.op == "call_function")
    return {node: f"result_{i}" if i else "result" for i, node in enumerate(results)}


def drop_idle_copies(graph: Graph) -> None:
    """Those that give a result the layout that it has already."""
    aten, output = torch.ops.aten, graph.output_node()
    for copy in output.all_input_nodes:
        if copy.target is not aten.copy.default or len(copy.users) > 1:
            continue
        blank, source = copy.args[:2]
        looks = [(x.shape, x.stride(), x.dtype, x.device) for x in map(traced, (copy, source))]
        is_own = source.op == "call_function" and base_of(source) is source
        if is_own and output not in source.users and looks[0] == looks[1]:
            output.replace_input_with(copy, source)
            graph.erase_node(copy)
            if not blank.users and blank.op == "call_function":
                graph.erase_node(blank)


def is_just_a_plan(graph: Graph, partition: Partition) -> bool:
    """Whether one plan takes row-major tensors, and gives each result in turn as another."""
    if list(partition.parts) != [0]:
        return False
    part = partition.parts[0]
    return part.outputs == list(graph.output_node().args[0]) and all(
        traced(node).is_contiguous() for node in (*part.inputs, *part.outputs)
    )


def join(
    module: GraphModule, partition: Partition, calls: Mapping[int, Callable[..., list[Tensor]]]
) -> tuple[Callable[..., Sequence[Any]], list[int]]:
    """The function that runs the stages, and the indices of the arguments that it needs."""
    graph = Graph()
    copies: dict[Node, Node] = {}
    used = []
    # A GraphModule is a cycle of references, which would keep the plans if it held them.
    parts = {stage: graph.placeholder(f"braid_part_{stage}") for stage in calls}
    read_by_parts = {node for part in partition.parts.values() for node in part.inputs}
    for index, node in enumerate(module.graph.find_nodes(op="placeholder")):
        if node in read_by_parts or not partition.outside.isdisjoint(node.users):
            copies[node] = graph.placeholder(node.name)
            used.append(index)

    output = module.graph.output_node()
    for stage in range(max(partition.stage.values()) + 1):
        if part := partition.parts.get(stage):
            results = graph.call_method("__call__", (parts[stage], *map(copies.get, part.inputs)))
            for index, node in enumerate(part.outputs):
                if node not in partition.outside:
                    copies[node] = graph.call_function(operator.getitem, (results, index))
        for node in partition.nodes:
            is_due = partition.stage[node] == stage and node in partition.outside
            is_compiled_in = node.op == "get_attr" and partition.outside.isdisjoint(node.users)
            if is_due and not is_compiled_in and node.op not in ("placeholder", "output"):
                copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.node_copy(output, copies.__getitem__)
    return functools.partial(GraphModule(module, graph).forward, *calls.values()), used
