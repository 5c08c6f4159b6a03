"""A model from a file, called with the arrays of any library."""

import os
import threading
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from braid import _core, _settings
from braid._compiled import MOST_PLANS, Compiled
from braid._libraries import adopt, connect, library_of, snapshot
from braid._library import Call, new_runner
from braid._opening import may_need_inputs, open_model


class Engine:
    def __init__(self, plan: _core.Plan) -> None:
        self.plan = plan
        self.runner = new_runner(self, plan)


class Shortcut(NamedTuple):
    """The way for arguments that look like some that have been checked."""

    looks: list[object]
    call: Call
    plan: _core.Plan


def looks_of(arrays: Sequence[Any]) -> list[object]:
    return [(type(x), x.dtype, x.shape, getattr(x, "device", None)) for x in arrays]


class FileModel(Compiled):
    def __init__(self, path: str | os.PathLike[str], settings: _settings.Settings) -> None:
        self._path = Path(path)
        self._model = open_model(self._path, settings)
        self._names = self._model.input_names
        self._lock = threading.RLock()
        self._engines: dict[Hashable, Engine] = {}  # The oldest first.
        self._pinned: set[str] = set()
        self._shortcuts: tuple[Shortcut, ...] = ()
        self._latest: _core.Plan | None = None

    def __repr__(self) -> str:
        return f"<braid.Compiled {self._path}({', '.join(self._names)})>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            arrays = (*args, *kwargs.values()) if kwargs else args
            looks = [*kwargs, *looks_of(arrays)]
        except AttributeError:
            return self(*map(adopt, args), **{name: adopt(x) for name, x in kwargs.items()})
        for shortcut in self._shortcuts:
            if shortcut.looks == looks:
                break
        else:
            shortcut = self._find_way(args, kwargs, looks)
        self._latest = shortcut.plan
        results = shortcut.call(arrays)
        return results[0] if len(results) == 1 else tuple(results)

    def save(self, path: str | os.PathLike[str]) -> None:
        self._model.save(path)

    def synchronize(self) -> None:
        for engine in list(self._engines.values()):
            engine.runner.synchronize()

    def _prepare(self, args: tuple[Any, ...] | None, kwargs: dict[str, Any]) -> None:
        if args is not None:
            self._latest = self._engine_for(self._by_name(args, kwargs)).plan
            return
        try:
            self._latest = self._model.plan({})
        except _core.InputError:
            if not may_need_inputs(self._model):
                raise

    def _latest_plans(self) -> Sequence[_core.Plan]:
        return [self._latest or self._model.plan({})]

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

    def _engine_for(self, named: dict[str, Any]) -> Engine:
        def key() -> Hashable:
            parts = []
            for name, x in sorted(named.items()):
                library = library_of(x)
                value = library.to_host(x).tobytes() if name in self._pinned else None
                parts.append((name, library.dtype_of(x), tuple(x.shape), value))
            return tuple(parts)

        _core.refuse_after_fork()
        with self._lock:
            if engine := self._engines.get(key()):
                return engine
            inputs = {name: snapshot(array) for name, array in named.items()}
            plan = self._model.plan(inputs)
            self._pinned.update(self._model.pinned_inputs(inputs))
            if len(self._engines) == MOST_PLANS:
                self._shortcuts = ()
                self._engines.pop(next(iter(self._engines))).runner.synchronize()
            return self._engines.setdefault(key(), Engine(plan))

    def _find_way(
        self, args: Sequence[Any], kwargs: dict[str, Any], looks: list[object]
    ) -> Shortcut:
        named = self._by_name(args, kwargs)
        engine = self._engine_for(named)
        ports = engine.plan.inputs
        order = [list(named).index(port.name) for port in ports]
        updated = [(i, port.name) for i, port in zip(order, ports, strict=True) if port.is_mutable]
        direct = connect(engine.plan, engine.runner, [named[port.name] for port in ports])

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
        shortcut = Shortcut(looks, direct if is_plain else arranging, engine.plan)
        # The looks of an input do not show the value that a plan may be compiled for.
        if not self._pinned:
            self._shortcuts = (shortcut, *self._shortcuts[: 4 * MOST_PLANS])
        return shortcut
