"""A model from a file, called with the arrays of any library."""

import os
import threading
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from braid import _core, _settings
from braid._compiled import Compiled, Port, progress
from braid._libraries import adopt, connect, library_of, ready_libraries, snapshot
from braid._library import Call, GuardedCall, report_last_runs
from braid._opening import may_need_inputs, open_model
from braid._outputs import outputs_named
from braid._stages import run_stages, types_of

MOST_SHORTCUTS = 4096


class Shortcut(NamedTuple):
    """The way for arguments that look like some that have been checked. It holds no plan."""

    looks: list[object]
    call: Call
    sized: _core.SizedModel | None  # None if the call runs in stages.


class Repeat(NamedTuple):
    """The quickest way, for arguments just like the latest. It spares reading their looks."""

    form: tuple[object, ...]  # How many come by position, and then the keywords.
    are_alike: Callable[..., bool]
    call: Call
    sized: _core.SizedModel | None


NO_REPEAT = Repeat((), bool, list, None)


def looks_of(arrays: Sequence[Any]) -> list[object]:
    return [(type(x), x.dtype, x.shape, getattr(x, "device", None)) for x in arrays]


def ports_of(declared: Sequence[tuple[str, str | None, Sequence[int | str] | None]]) -> list[Port]:
    return [Port(name, dtype, None if s is None else tuple(s)) for name, dtype, s in declared]


class FileModel(Compiled):
    def __init__(
        self,
        path: Path,
        model: _core.Model,
        device: str,
        sizes_to_prepare: Sequence[dict[str, int]] = (),
    ) -> None:
        self._path, self._model, self._sizes_to_prepare = path, model, sizes_to_prepare
        self._device = device
        self._names = [port.name for port in self.inputs]
        self._as_outputs = outputs_named(tuple(port.name for port in self.outputs))
        self._pinned: frozenset[str] = frozenset()
        self._shortcuts: dict[Hashable, tuple[Shortcut, ...]] = {}  # By the arguments' shapes.
        self._last_shortcut: Shortcut | None = None
        self._repeat = NO_REPEAT
        self._latest: _core.SizedModel | None = None
        self._latest_staged: dict[str, Any] = {}  # The inputs, by which `explain` finds the plans.
        self._reports_last_runs = False

    def __repr__(self) -> str:
        return f"<braid.Compiled {self._path}({', '.join(self._names)})>"

    @property
    def inputs(self) -> list[Port]:
        return ports_of(self._model.inputs)

    @property
    def outputs(self) -> list[Port]:
        return ports_of(self._model.outputs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays = (*args, *kwargs.values()) if kwargs else args
        form, are_alike, call, sized = self._repeat
        if form != (len(args), *kwargs) or not are_alike(*arrays):
            try:
                looks = [*kwargs, *looks_of(arrays)]
            except AttributeError:
                return self(*map(adopt, args), **{name: adopt(x) for name, x in kwargs.items()})
            shortcut = self._last_shortcut
            if shortcut is None or shortcut.looks != looks:
                shortcut = self._shortcut_for(args, kwargs, looks)
            _, call, sized = shortcut
        self._latest = sized
        results = call(arrays)
        return results[0] if len(results) == 1 else self._as_outputs(results)

    def save(self, path: str | os.PathLike[str]) -> None:
        self._model.save(path)

    def synchronize(self) -> None:
        self._model.synchronize()

    def reset(self) -> None:
        self._model.reset()

    def fork(self) -> Compiled:
        return type(self)(self._path, self._model.fork(), self._device)

    def _prepare(self, args: tuple[Any, ...] | None, kwargs: dict[str, Any]) -> None:
        named = {} if args is None else self._by_name(args, kwargs)
        if args is not None:
            self._latest = self._sized_for(named)
            if self._latest is None:
                self._latest_staged = named
                self._latest_plans()  # It makes a call, which alone can tell later stages' sizes.
        if self._sizes_to_prepare or self._model.is_compiled:
            like = {name: snapshot(array) for name, array in named.items()}
            self._model.prepare(self._sizes_to_prepare, like, progress())
            ready_libraries()
            if args is None and self._sizes_to_prepare and not self._model.has_stages:
                self._latest = self._model.sized(self._sizes_to_prepare[-1], [])
        elif args is None:
            try:
                self._latest = self._model.sized_like({})
            except _core.InputError:
                if not may_need_inputs(self._model):
                    raise

    def _latest_plans(self) -> Sequence[_core.Plan]:
        if self._latest is None and self._model.has_stages:
            return self._model.stage_plans({n: snapshot(x) for n, x in self._latest_staged.items()})
        return [(self._latest or self._model.sized_like({})).plan()]

    def _by_name(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """In the order given."""
        if len(args) > len(self._names):
            raise _core.InputError(f"{len(args)} inputs were given for {self._names}")
        named = dict(zip(self._names, args, strict=False))
        if twice := named.keys() & kwargs.keys():
            raise _core.InputError(f"input '{min(twice)}' was given twice")
        named |= kwargs
        for name in self._names:
            if name not in named:
                raise _core.InputError(f"input '{name}' is missing from {list(named)}")
        return {name: adopt(value) for name, value in named.items()}

    def _run_stages(self, named: dict[str, Any]) -> list[Any]:
        self._latest_staged = named
        return run_stages(self._model, self._device, named)

    def _sized_for(self, named: dict[str, Any]) -> _core.SizedModel | None:
        """Reading an input's value may wait for a GPU, so it is done only if it could matter."""
        values = {name: snapshot(named[name]) for name in self._pinned & named.keys()}
        sized = self._model.find(types_of(named), values)
        if sized is None and not self._model.has_stages:
            sized = self._model.sized_for_call({name: snapshot(x) for name, x in named.items()})
        if sized is None:
            return None
        self._pinned = self._pinned.union(sized.pinned_inputs)
        if sized.device != "cpu" and not self._reports_last_runs:
            self._reports_last_runs = True
            report_last_runs(self, self._model)
        return sized

    def _shortcut_for(
        self, args: Sequence[Any], kwargs: dict[str, Any], looks: list[object]
    ) -> Shortcut:
        shapes = tuple([tuple(x.shape) for x in (*args, *kwargs.values())])
        for shortcut in self._shortcuts.get(shapes, ()):
            if shortcut.looks == looks:
                self._last_shortcut = shortcut
                if isinstance(call := shortcut.call, GuardedCall):
                    form = len(args), *kwargs
                    self._repeat = Repeat(form, call.are_alike, call.quick, shortcut.sized)
                return shortcut
        shortcut = self._find_way(args, kwargs, looks)
        self._remember(shapes, shortcut)
        return shortcut

    def _remember(self, shapes: Hashable, shortcut: Shortcut) -> None:
        if shortcut.sized is None or shortcut.sized.pinned_inputs:
            return  # The looks of an input do not show the value that its plan is compiled for.
        if len(self._shortcuts) >= MOST_SHORTCUTS:
            self._shortcuts = {}
        self._shortcuts[shapes] = (shortcut, *self._shortcuts.get(shapes, ())[:15])

    def _find_way(
        self, args: Sequence[Any], kwargs: dict[str, Any], looks: list[object]
    ) -> Shortcut:
        named = self._by_name(args, kwargs)
        sized = self._sized_for(named)
        if sized is None:
            # Any state has left the plans that earlier calls took.
            self._shortcuts, self._last_shortcut, self._repeat = {}, None, NO_REPEAT
            return Shortcut(looks, lambda _: self._run_stages(named), None)
        ports = sized.inputs
        order = [list(named).index(port.name) for port in ports]
        updated = [(i, port.name) for i, port in zip(order, ports, strict=True) if port.is_mutable]
        direct = connect(sized, [named[port.name] for port in ports])

        def arranging(given: Sequence[Any]) -> list[Any]:
            arrays = [adopt(value) for value in given]
            for i, name in updated:
                if not library_of(arrays[i]).is_writable(arrays[i]):
                    raise _core.InputError(
                        f"the program updates input '{name}', so it must be contiguous and writable"
                    )
            return direct([arrays[i] for i in order])

        given = (*args, *kwargs.values())
        is_plain = all(x is y for x, y in zip(given, named.values(), strict=True))
        is_plain = is_plain and not updated and order == list(range(len(given)))
        return Shortcut(looks, direct if is_plain else arranging, sized)


class GrowingModel(FileModel):
    """Its state grows, so that a call's plan and results depend on the calls before it."""

    def __init__(
        self,
        path: Path,
        model: _core.Model,
        device: str,
        sizes_to_prepare: Sequence[dict[str, int]] = (),
    ) -> None:
        super().__init__(path, model, device, sizes_to_prepare)
        self._turn = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._turn:
            way = self._find_way(args, kwargs, [])
            self._latest = way.sized
            results = way.call((*args, *kwargs.values()))
        return results[0] if len(results) == 1 else self._as_outputs(results)

    def reset(self) -> None:
        with self._turn:
            super().reset()


def open_file(source: str | os.PathLike[str], settings: _settings.Settings) -> FileModel:
    path = Path(source)
    model, device, sizes = open_model(path, settings)
    return (GrowingModel if model.has_growing_state else FileModel)(path, model, device, sizes)
