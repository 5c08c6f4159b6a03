"""A model from a file, called with the arrays of any library."""

import contextlib
import os
import threading
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from braid import _core, _cuda_libraries, _settings
from braid._compiled import MOST_PLANS, Compiled
from braid._libraries import NUMPY, Call, library_of, snapshot


class Engine(NamedTuple):
    plan: _core.Plan
    runner: _core.Runner


class Shortcut(NamedTuple):
    """The way for arguments that look like some that have been checked."""

    looks: list[object]
    call: Call
    plan: _core.Plan


def open_model(path: Path, settings: _settings.Settings) -> _core.Model:
    source: Path | _core.Program = path
    options, dims, weights = _core.Options(), {}, None
    if path.suffix.lower() in (".yaml", ".yml"):
        config = _core.read_config(path)
        source, options, dims, weights = config.model, config.options, config.dims, config.weights
    dims = {**dims, **settings.get("dims", {})}
    _settings.apply(settings, options)
    if options.device.lower() != "cpu":
        _cuda_libraries.preload()
    _core.check_device(options.device)
    if isinstance(source, Path):
        model = _core.Model(source, options, dims)
    elif dims:
        raise _core.InputError(f"a model of layers has no size named '{next(iter(dims))}'")
    else:
        model = _core.Model(source, options)
    if file := settings.get("weights") or weights:
        is_fixed = not may_need_inputs(model)
        model.use_weights(file)
        if is_fixed:
            model.program({})  # So that weights that do not fit are not taken for open sizes.
    return model


def may_need_inputs(model: _core.Model) -> bool:
    """Whether the program itself cannot be written yet, as when its sizes are open."""
    with contextlib.suppress(_core.InputError):
        model.program({})
        return False
    return True


def looks_of(arrays: Sequence[Any]) -> list[object]:
    return [(type(x), x.dtype, x.shape, getattr(x, "device", None)) for x in arrays]


def needs_no_conversion(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.isnative and array.dtype.kind != "V"


def connect(engine: Engine, arrays: Sequence[Any]) -> Call:
    """The call for arrays like these, which are in the order of the plan's inputs."""
    plan, runner = engine
    libraries = [library_of(array) for array in arrays]
    devices = [library.device_of(x) for library, x in zip(libraries, arrays, strict=True)]
    for port, device in zip(plan.inputs, devices, strict=True):
        if device not in ("cpu", plan.device):
            raise _core.InputError(
                f"input '{port.name}' is on {device}, but the model was compiled for {plan.device}"
            )
    first = libraries[0] if arrays else NUMPY
    is_uniform = set(libraries) == {first} and set(devices) == {plan.device}
    if is_uniform and (direct := first.in_place(runner, plan)):
        return direct
    if set(devices) - {"cpu"}:
        raise _core.InputError("if one input is on the GPU, all must be, and from one library")
    dtypes = [port.dtype for port in plan.outputs]
    if "bfloat16" not in dtypes and all(map(needs_no_conversion, arrays)):
        return lambda arrays: runner.run([np.asarray(x, order="C") for x in arrays])

    def through_host(arrays: Sequence[Any]) -> list[Any]:
        hosts = [library.to_host(x) for library, x in zip(libraries, arrays, strict=True)]
        like = arrays[0] if arrays else None
        results = zip(runner.run(hosts), dtypes, strict=True)
        return [first.from_host(host, dtype, like) for host, dtype in results]

    return through_host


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
            return self._engines.setdefault(key(), Engine(plan, _core.Runner(plan, [])))

    def _find_way(
        self, args: Sequence[Any], kwargs: dict[str, Any], looks: list[object]
    ) -> Shortcut:
        named = self._by_name(args, kwargs)
        engine = self._engine_for(named)
        ports = engine.plan.inputs
        order = [list(named).index(port.name) for port in ports]
        updated = [(i, port.name) for i, port in zip(order, ports, strict=True) if port.is_mutable]
        direct = connect(engine, [named[port.name] for port in ports])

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


def adopt(value: Any) -> Any:
    return library_of(value).adopt(value)
