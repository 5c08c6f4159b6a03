"""The back end of `torch.compile(model, backend="braid")`."""

import copy
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import SkipFrame, TorchDynamoException
from torch._functorch.aot_autograd import make_boxed_func
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.fx import GraphModule

from braid._torch import operators
from braid._torch.amendments import amend, assigns_data, example
from braid._torch.caches import follow_caches
from braid._torch.engine import options_for, picker, warn
from braid._torch.guards import add_guards, fix_module_floats, unguarded_state
from braid._torch.lowering import untraceable
from braid._torch.obstacles import (
    OVERLAPPING_WRITE,
    grad_modes,
    needs_gradients,
    overlap_test,
)
from braid._torch.pieces import lower_in_pieces
from braid._torch.precision import mark_float32
from braid._torch.signatures import is_plain
from braid._torch.specialiser import Specialiser

Forward = Callable[..., Any]

NEEDS_GRADIENTS = "it needs gradients. For inference, call it under torch.no_grad()"

# PyTorch's tracing raises a flag for the whole process. Without this setting, a compiled function
# that another thread calls meanwhile takes itself to be traced, and raises.
SPARE_OTHER_THREADS = (
    {"force_compile_during_fx_trace": True}
    if hasattr(torch._dynamo.config, "force_compile_during_fx_trace")
    else {"error_on_nested_fx_trace": False}
)

follow_caches()


def sharing_of(tensors: Sequence[Tensor]) -> list[tuple[int, int]]:
    """For each that shares its memory with another, the first of those and its own offset."""
    memories = [*map(Tensor.untyped_storage, tensors)]  # PyTorch has one object for each.
    if len(set(memories)) == len(memories):
        return []
    return [
        (memories.index(memory), x.storage_offset() if memories.count(memory) > 1 else 0)
        for memory, x in zip(memories, tensors, strict=True)
    ]


def unless(
    is_unfit: Callable[[Sequence[Any]], bool], why: str, compiled: Forward, module: GraphModule
) -> Forward:
    """Leaves to PyTorch the calls that Dynamo's guards should have stopped."""
    has_warned = False

    def call(*arguments: Any) -> Any:
        nonlocal has_warned
        if not is_unfit(arguments):
            return compiled(*arguments)
        if not has_warned:
            warn("The graph", why)
            has_warned = True
        return module.forward(*arguments)

    return call


def minding_overlaps(compiled: Forward, module: GraphModule, examples: Sequence[Any]) -> Forward:
    """A graph that writes to its inputs is traced for the way in which the examples overlap."""
    pick = picker([i for i, x in enumerate(examples) if isinstance(x, Tensor) and is_plain(x)])
    held = [*module.parameters(), *module.buffers()]
    expected = sharing_of([*held, *pick(examples)])
    why = "it writes to an input, and its inputs share memory in a new way"
    return unless(lambda now: sharing_of([*held, *pick(now)]) != expected, why, compiled, module)


def minding_gradients(compiled: Forward, module: GraphModule, examples: Sequence[Any]) -> Forward:
    """Dynamo misses `requires_grad_()` on a weight."""
    pick = picker([i for i, x in enumerate(examples) if not getattr(x, "requires_grad", True)])
    requires_grad = torch._C._any_requires_grad
    return unless(lambda now: requires_grad(*pick(now)), NEEDS_GRADIENTS, compiled, module)


def leave_to_pytorch(graph: GraphModule, why: str = NEEDS_GRADIENTS) -> Forward:
    warn("The graph", why)
    forward: Forward = graph.forward
    return forward


def compile_in_pieces(
    module: GraphModule, settings: Mapping[str, object], freeze: bool | None
) -> Forward | None:
    """A graph with no writes and no gradients has no need of AOTAutograd, which traces twice."""
    held = module.graph.find_nodes(op="get_attr")
    inputs = {x: example(x) for x in (*held, *module.graph.find_nodes(op="placeholder"))}
    tensors = [x for x in inputs.values() if isinstance(x, FakeTensor)]
    if not tensors or not all(isinstance(x, FakeTensor | torch.SymInt) for x in inputs.values()):
        return None
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        return None
    graph = lower_in_pieces(module, inputs, tensors[0].fake_mode)
    if graph is None:
        return None
    weights = [
        i
        for i, node in enumerate(inputs)
        if i < len(held) or node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    ]
    specialiser = Specialiser(graph, settings, freeze, weights)
    first = [operator.attrgetter(node.target)(module) for node in held]
    return lambda *arguments: specialiser([*first, *arguments])


def compile_whole(
    module: GraphModule,
    original: GraphModule,
    example_inputs: list[Any],
    settings: Mapping[str, object],
    freeze: bool | None,
) -> Forward:
    written: set[int] = set()

    def specialise(graph: GraphModule, _: object) -> Specialiser:
        facts = torch._guards.TracingContext.get().fw_metadata
        written.update(i for i, each in enumerate(facts.input_info) if each.mutates_data)
        return Specialiser(graph, settings, freeze, facts.static_input_indices, written)

    compiler = aot_autograd(
        inference_compiler=specialise,
        fw_compiler=lambda graph, _: make_boxed_func(leave_to_pytorch(graph)),
        bw_compiler=lambda graph, _: make_boxed_func(graph.forward),
        decompositions=operators.decompositions(),
        keep_inference_input_mutations=True,
    )
    with operators.tracing(), torch._dynamo.config.patch(SPARE_OTHER_THREADS):
        compiled: Forward = compiler(module, example_inputs)
    return minding_overlaps(compiled, original, example_inputs) if written else compiled


def backend(
    module: GraphModule,
    example_inputs: list[Any],
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Forward:
    """`options` are the settings of `braid.compile`, and `freeze`."""
    settings = dict(options or {})
    freeze = bool(settings.pop("freeze")) if "freeze" in settings else None
    if mode is not None and mode.startswith("max-autotune"):
        settings.setdefault("tune", True)
    options_for(settings)  # A wrong setting is an error even if nothing is compiled.

    if kind := unguarded_state():
        warn("The function", f"it keeps state in a {kind}, which Dynamo does not follow")
        raise SkipFrame(kind)
    fix_module_floats(module.graph)
    add_guards()
    if needs_gradients(module.graph):
        return leave_to_pytorch(module)
    if forward_ad._current_level >= 0:
        return leave_to_pytorch(module, "it is called under forward differentiation")
    overlaps = overlap_test(
        module.graph, [*map(example, module.graph.find_nodes(op="placeholder"))]
    )
    if overlaps is True:
        return leave_to_pytorch(module, OVERLAPPING_WRITE)
    original = GraphModule(module, copy.deepcopy(module.graph))  # For the calls that PyTorch runs.
    mark_float32(module.graph)
    amend(module)
    if any(map(assigns_data, module.graph.nodes)):
        return leave_to_pytorch(original, "it gives a tensor other memory, as `x.data = y` does")
    try:
        compiled = compile_in_pieces(module, settings, freeze) or compile_whole(
            module, original, example_inputs, settings, freeze
        )
    except TorchDynamoException:  # Such as its request to trace again.
        raise
    except RuntimeError as error:
        return leave_to_pytorch(original, str(untraceable(error)))
    if overlaps:
        compiled = unless(overlaps, OVERLAPPING_WRITE, compiled, original)
    if any(grad_modes(original.graph)):
        compiled = minding_gradients(compiled, original, example_inputs)
    return compiled
