"""Runs an ATen graph that Dynamo has handed to the back end, at whatever sizes it is called."""

import collections
import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch._inductor.config
from torch import Tensor
from torch._dynamo.convert_frame import compile_lock
from torch.fx import GraphModule
from torch.utils.weak import WeakIdKeyDictionary

from braid import _core
from braid._torch.engine import MOST_TRACES, BySize, Engine, Roles, picker, warn
from braid._torch.facts import has_open_shape, traced
from braid._torch.lowering import Fakes, lower
from braid._torch.parts import Pool
from braid._torch.signatures import is_plain, tensor_guard
from braid._torch.symbols import SYMBOLIC

Run = Callable[[Sequence[Any]], Sequence[Any]]
Pattern = list[tuple[object, ...]]  # For each argument. None stands for any number.

FREEZING = torch._inductor.config._config["freezing"]

POOLS: dict[str, Pool] = collections.defaultdict(Pool)
"""By settings. Dynamo does not say which graphs are traces of one module, so all share."""

UPDATED = WeakIdKeyDictionary()
"""The buffers that some graph updates. After a graph break, another may only read them."""

SPECIALISERS: weakref.WeakSet["Specialiser"] = weakref.WeakSet()  # Under Dynamo's lock.


def is_freezing_on() -> bool:
    # The public way takes over half a microsecond, which is too long for every frozen call.
    return FREEZING.user_override is True or bool(torch._inductor.config.freezing)


class Variant(NamedTuple):
    pattern: Pattern
    quick_test: Callable[..., bool] | None  # It passes only arguments that fit the pattern.
    run: Run
    engine: Engine | None


class Family(NamedTuple):
    """The variants for one set of frozen weights. It goes when any of them does."""

    variants: list[Variant]
    watchers: list[weakref.ref[Tensor]]


class Families(dict[bytes, Family]):
    """By the identities of the frozen weights."""

    def add(self, key: bytes, weights: Sequence[Tensor]) -> Family:
        owner = weakref.ref(self)  # A cycle would keep the plans until Python's collector ran.

        def forget(_: object) -> None:
            if (families := owner()) is not None:
                families.pop(key, None)

        family = self[key] = Family([], [weakref.ref(weight, forget) for weight in weights])
        return family


def signature_of(values: Sequence[Any], has_offsets: bool) -> Pattern:
    """All that an Engine assumes of its arguments. Dynamo misses a change of a weight's `data`."""
    return [
        (x.dtype, x.device, has_offsets and x.storage_offset(), *x.shape, *x.stride())
        if isinstance(x, Tensor)
        else (x if isinstance(x, SYMBOLIC) else repr(x),)
        for x in values
    ]


def pattern_of(examples: Sequence[Any], has_offsets: bool) -> Pattern:
    """Dynamo's own guards see to the symbolic sizes."""
    rows = signature_of(examples, has_offsets)
    return [tuple(None if isinstance(n, SYMBOLIC) else n for n in row) for row in rows]


def fits(signature: Pattern, pattern: Pattern) -> bool:
    return all(
        given == wanted
        or (len(given) == len(wanted) and all(b in (None, a) for a, b in zip(given, wanted)))  # noqa: B905
        for given, wanted in zip(signature, pattern, strict=True)
    )


class Fallback:
    """Warns once for a graph. It is apart from the Specialiser so that runs form no cycle."""

    def __init__(self, module: GraphModule) -> None:
        self.module = module
        self.has_warned = False

    def warn_once(self, what: str, why: str) -> None:
        if not self.has_warned:
            warn(what, why)
            self.has_warned = True

    def whole(self, why: str) -> Run:
        self.warn_once("The graph", why)
        module = self.module
        return lambda arguments: module(*arguments)


def run_at_size(engine: Engine, fallback: Fallback, arguments: Sequence[Any]) -> Run:
    try:
        specialised = engine.specialise(arguments)
    except _core.UnsupportedError as error:
        return fallback.whole(str(error))
    if specialised.problem:
        fallback.warn_once("Part of the graph", specialised.problem)
    forward, pick = specialised.forward, picker(specialised.used)
    return lambda arguments: forward(*pick(arguments))


def run_at_any_size(engine: Engine, fallback: Fallback) -> Run:
    runs, sizes_of = BySize[Run](), engine.finder.sizes_of

    def run(arguments: Sequence[Any]) -> Sequence[Any]:
        sizes = sizes_of(arguments)
        way = runs.get(sizes) or runs.add(sizes, run_at_size(engine, fallback, arguments))
        return way(arguments)

    return run


class Specialiser:
    """It has an Engine for each set of frozen weights.

    PyTorch calls one graph with the weights of every module that has the same code. It also
    keeps the graph when its own `freezing` is turned off, so a `freeze` of None follows that.
    """

    _boxed_call = True

    def __init__(
        self,
        module: GraphModule,
        settings: Mapping[str, object],
        freeze: bool | None,
        weights: Sequence[int],
        written: Collection[int] = (),
    ) -> None:
        """The last two are indices of the graph's arguments."""
        self.module = module
        self.settings = settings
        self.fallback = Fallback(module)
        self.placeholders = module.graph.find_nodes(op="placeholder")
        self.weights = list(weights)
        self.updated = [i for i in self.weights if i in written]
        self.freezable = [
            i
            for i in self.weights
            if i not in self.updated and not has_open_shape(self.placeholders[i])
        ]
        self.has_offsets = any("as_strided" in str(node.target) for node in module.graph.nodes)
        self.follows_pytorch = freeze is None and is_freezing_on()
        self.lock = threading.RLock()
        self.start_anew(bool(freeze or self.follows_pytorch))
        SPECIALISERS.add(self)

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
        run = self.find(arguments)
        if run is None:
            _core.refuse_after_fork()
            with self.lock:
                run = self.find(arguments) or self.add_variant(arguments)
        return run(arguments)

    def find(self, arguments: list[Any]) -> Run | None:
        pick_frozen, pick_live, families = self.state
        family = families.get(_core.identities(pick_frozen(arguments)))
        if family is None:
            return None
        live = pick_live(arguments)
        for variant in family.variants:
            if variant.quick_test and variant.quick_test(*live):
                return variant.run
        signature = signature_of(live, self.has_offsets)
        return next((each.run for each in family.variants if fits(signature, each.pattern)), None)

    def note_updates(self, arguments: list[Any]) -> None:
        """A graph that has frozen one of these buffers is compiled again at its next call."""
        new = {id(arguments[i]): arguments[i] for i in self.updated if arguments[i] not in UPDATED}
        if not new:
            return
        with compile_lock:
            UPDATED.update((x, True) for x in new.values())
            for other in SPECIALISERS:
                if any(id(weight()) in new for weight in other.last_frozen.values()):
                    other.state[-1].clear()

    def add_variant(self, arguments: list[Any]) -> Run:
        self.note_updates(arguments)
        # What is replaced while the rest stays is state, not a weight.
        kept = [i for i, weight in self.last_frozen.items() if weight() is arguments[i]]
        if 0 < len(kept) < len(self.frozen):
            self.freeze(kept)
        if any(arguments[i] in UPDATED for i in self.frozen):
            self.freeze([i for i in self.frozen if arguments[i] not in UPDATED])
        self.last_frozen = {i: weakref.ref(arguments[i]) for i in self.frozen}

        pick_frozen, pick_live, families = self.state
        examples = [*map(traced, self.placeholders)]
        is_as_traced = fits(
            signature_of(arguments, self.has_offsets), pattern_of(examples, self.has_offsets)
        )
        run, engine = self.compile(arguments, is_as_traced)
        key = _core.identities(pick_frozen(arguments))
        variants = (families.get(key) or families.add(key, pick_frozen(arguments))).variants
        live = pick_live(arguments)
        examples = [*pick_live(examples)] if is_as_traced else [*live]
        pattern = pattern_of(examples, self.has_offsets)
        variants.insert(0, Variant(pattern, self.quick_test_for(live, examples), run, engine))
        if len(variants) > MOST_TRACES and (dropped := variants.pop().engine):
            dropped.synchronize()  # Or the failure of its last call would be lost.
        return run

    def quick_test_for(
        self, live: Sequence[Any], examples: Sequence[Any]
    ) -> Callable[..., bool] | None:
        pick = picker([i for i, x in enumerate(examples) if not isinstance(x, SYMBOLIC)])
        tensors = pick(live)
        if self.has_offsets or not all(isinstance(x, Tensor) and is_plain(x) for x in tensors):
            return None
        test = tensor_guard(tensors, [(x.shape, x.stride()) for x in pick(examples)])
        return test if len(tensors) == len(live) else lambda *live: test(*pick(live))

    def compile(self, arguments: list[Any], is_as_traced: bool) -> tuple[Run, Engine | None]:
        module = self.module
        try:
            if not is_as_traced:
                with compile_lock, torch._C._DisableAutocast():
                    module = lower(module, Fakes(arguments, {}), is_functional=True)
            pool = POOLS[repr(self.settings)]
            roles = Roles(self.frozen, self.weights, may_grow=True)
            engine = Engine(module, arguments, roles, self.settings, pool)
        except _core.UnsupportedError as error:
            return self.fallback.whole(str(error)), None
        if engine.finder.is_open:
            return run_at_any_size(engine, self.fallback), engine
        return run_at_size(engine, self.fallback, arguments), engine
