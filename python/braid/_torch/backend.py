"""The back end of `torch.compile(model, backend="braid")`."""

import copy
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch._inductor.config
from torch import Tensor
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.exc import SkipFrame, TorchDynamoException
from torch._functorch.aot_autograd import make_boxed_func
from torch.autograd import forward_ad
from torch.fx import GraphModule

from braid import _core
from braid._compiled import MOST_PLANS
from braid._torch import operators
from braid._torch.amendments import amend, assigns_data
from braid._torch.caches import follow_caches
from braid._torch.engine import Engine, options_for, picker, warn
from braid._torch.guards import add_guards, unguarded_state
from braid._torch.lowering import lower, untraceable
from braid._torch.obstacles import (
    OVERLAPPING_WRITE,
    grad_modes,
    needs_gradients,
    writes_over_itself,
)
from braid._torch.precision import mark_float32
from braid._torch.signatures import is_plain, tensor_guard
from braid._torch.translation import traced

Run = Callable[[Sequence[Any]], Sequence[Any]]
Forward = Callable[..., Any]

NEEDS_GRADIENTS = "it needs gradients. For inference, call it under torch.no_grad()"

# PyTorch's tracing raises a flag for the whole process. Without this setting, a compiled function
# that another thread calls meanwhile takes itself to be traced, and raises.
SPARE_OTHER_THREADS = (
    {"force_compile_during_fx_trace": True}
    if hasattr(torch._dynamo.config, "force_compile_during_fx_trace")
    else {"error_on_nested_fx_trace": False}
)

FREEZING = torch._inductor.config._config["freezing"]

follow_caches()


def is_freezing_on() -> bool:
    # The public way takes over half a microsecond, which is too long for every frozen call.
    return FREEZING.user_override is True or bool(torch._inductor.config.freezing)


class Variant(NamedTuple):
    signature: list[object]
    quick_test: Callable[..., bool] | None  # It passes only arguments with that signature.
    run: Run
    engine: Engine | None


class Family(NamedTuple):
    """The variants for one set of frozen weights. It goes when any of them does."""

    variants: list[Variant]
    watchers: list[weakref.ref[Tensor]]


class Families(dict[bytes, Family]):
    """By the identities of the frozen weights."""

    def add(self, key: bytes, weights: Sequence[Tensor]) -> None:
        owner = weakref.ref(self)  # A cycle would keep the plans until Python's collector ran.

        def forget(_: object) -> None:
            if (families := owner()) is not None:
                families.pop(key, None)

        self[key] = Family([], [weakref.ref(weight, forget) for weight in weights])


def signature_of(values: Sequence[Any]) -> list[object]:
    """All that an Engine assumes of its arguments. Dynamo misses a change of a weight's `data`."""
    return [
        (x.shape, x.stride(), x.dtype, x.device) if isinstance(x, Tensor) else repr(x)
        for x in values
    ]


def signature_with_offsets(values: Sequence[Any]) -> list[object]:
    return [*signature_of(values), *(x.storage_offset() for x in values if isinstance(x, Tensor))]


def addresses_memory(module: GraphModule) -> bool:
    return any("as_strided" in str(node.target) for node in module.graph.nodes)


class Specialiser:
    """Runs an ATen graph, which it compiles for each set of shapes and of frozen weights.

    PyTorch calls one graph with the weights of every module that has the same code. It also
    keeps the graph when its own `freezing` is turned off, so a `freeze` of None follows that.
    """

    _boxed_call = True

    def __init__(
        self, module: GraphModule, settings: Mapping[str, object], freeze: bool | None
    ) -> None:
        self.module = module
        self.settings = settings
        self.placeholders = module.graph.find_nodes(op="placeholder")
        facts = torch._guards.TracingContext.get().fw_metadata
        self.weights = list(facts.static_input_indices)
        self.freezable = [i for i in self.weights if not facts.input_info[i].mutates_data]
        self.writes_inputs = any(each.mutates_data for each in facts.input_info)
        self.signature_of = signature_with_offsets if addresses_memory(module) else signature_of
        self.follows_pytorch = freeze is None and is_freezing_on()
        self.lock = threading.RLock()
        self.start_anew(bool(freeze or self.follows_pytorch))
        self.has_warned = False

    def start_anew(self, freezes: bool) -> None:
        with self.lock:
            self.last_frozen: dict[int, weakref.ref[Tensor]] = {}
            self.freeze(self.freezable if freezes else [])
            self.freezes = freezes

    def freeze(self, indices: list[int]) -> None:
        self.frozen = indices
        live = sorted(set(range(len(self.placeholders))).difference(indices))
        self.state = picker(indices), picker(live), Families()

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        if self.follows_pytorch and is_freezing_on() != self.freezes:
            self.start_anew(is_freezing_on())
        pick_frozen, pick_live, families = self.state
        family = families.get(_core.identities(pick_frozen(arguments)))
        if family is not None:
            live = pick_live(arguments)
            for variant in family.variants:
                if variant.quick_test and variant.quick_test(*live):
                    return variant.run(arguments)
            signature = self.signature_of(live)
            for variant in family.variants:
                if variant.signature == signature:
                    return variant.run(arguments)
        _core.refuse_after_fork()
        with self.lock:
            run = self.add_variant(arguments)
        return run(arguments)

    def add_variant(self, arguments: list[Any]) -> Run:
        # What is replaced while the rest stays is state, not a weight.
        kept = [i for i, weight in self.last_frozen.items() if weight() is arguments[i]]
        if 0 < len(kept) < len(self.frozen):
            self.freeze(kept)
        self.last_frozen = {i: weakref.ref(arguments[i]) for i in self.frozen}

        pick_frozen, pick_live, families = self.state
        run, engine = self.compile(arguments)
        key = _core.identities(pick_frozen(arguments))
        if key not in families:
            families.add(key, pick_frozen(arguments))
        variants = families[key].variants
        live = pick_live(arguments)
        variants.insert(0, Variant(self.signature_of(live), self.quick_test_for(live), run, engine))
        if len(variants) > MOST_PLANS and (dropped := variants.pop().engine):
            dropped.synchronize()  # Or the failure of its last call would be lost.
        return run

    def quick_test_for(self, live: Sequence[Any]) -> Callable[..., bool] | None:
        are_plain = all(isinstance(x, Tensor) and is_plain(x) for x in live)
        return tensor_guard(live) if are_plain and self.signature_of is signature_of else None

    def compile(self, arguments: list[Any]) -> tuple[Run, Engine | None]:
        module = general = self.module
        try:
            if not self.was_traced_for(arguments):
                with compile_lock, torch._C._DisableAutocast():
                    module = lower(module, arguments, is_functional=True)
            placeholders = module.graph.find_nodes(op="placeholder")
            frozen = {placeholders[i]: arguments[i] for i in self.frozen}
            steady = {placeholders[i]: arguments[i] for i in self.weights}
            engine = Engine(module, frozen, steady, self.settings)
        except _core.UnsupportedError as error:
            self.warn_once("The graph", str(error))
            return lambda arguments: general(*arguments), None
        if engine.problem:
            self.warn_once("Part of the graph", engine.problem)
        forward, pick = engine.forward, picker(engine.used)
        return lambda arguments: forward(*pick(arguments)), engine

    def was_traced_for(self, arguments: list[Any]) -> bool:
        examples = [traced(node) for node in self.placeholders]
        is_fixed = all(
            isinstance(x, Tensor) and all(type(n) is int for n in (*x.shape, *x.stride()))
            for x in examples
        )
        return is_fixed and self.signature_of(examples) == self.signature_of(arguments)

    def warn_once(self, what: str, why: str) -> None:
        if not self.has_warned:
            warn(what, why)
            self.has_warned = True


def sharing_of(tensors: Sequence[Tensor]) -> list[tuple[int, int]]:
    """For each that shares its memory with another, the first of those and its own offset."""
    memories = [*map(torch._C._storage_address, tensors)]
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

    def leave_to_pytorch(graph: GraphModule, why: str = NEEDS_GRADIENTS) -> Forward:
        warn("The graph", why)
        forward: Forward = graph.forward
        return forward

    if kind := unguarded_state():
        warn("The function", f"it keeps state in a {kind}, which Dynamo does not follow")
        raise SkipFrame(kind)
    add_guards()
    if needs_gradients(module.graph):
        return leave_to_pytorch(module)
    if forward_ad._current_level >= 0:
        return leave_to_pytorch(module, "it is called under forward differentiation")
    if any(map(writes_over_itself, module.graph.nodes)):
        return leave_to_pytorch(module, OVERLAPPING_WRITE)
    original = GraphModule(module, copy.deepcopy(module.graph))  # For the calls that PyTorch runs.
    mark_float32(module.graph)
    amend(module)
    if any(map(assigns_data, module.graph.nodes)):
        return leave_to_pytorch(original, "it gives a tensor other memory, as `x.data = y` does")
    writes_inputs = False

    def specialise(graph: GraphModule, _: object) -> Specialiser:
        nonlocal writes_inputs
        specialiser = Specialiser(graph, settings, freeze)
        writes_inputs = specialiser.writes_inputs
        return specialiser

    compiler = aot_autograd(
        inference_compiler=specialise,
        fw_compiler=lambda graph, _: make_boxed_func(leave_to_pytorch(graph)),
        bw_compiler=lambda graph, _: make_boxed_func(graph.forward),
        decompositions=operators.decompositions(),
    )
    try:
        with operators.tracing(), torch._dynamo.config.patch(SPARE_OTHER_THREADS):
            compiled: Forward = compiler(module, example_inputs)
    except TorchDynamoException:  # Such as its request to trace again.
        raise
    except RuntimeError as error:
        return leave_to_pytorch(original, str(untraceable(error)))
    if any(grad_modes(original.graph)):
        compiled = minding_gradients(compiled, original, example_inputs)
    return minding_overlaps(compiled, original, example_inputs) if writes_inputs else compiled
