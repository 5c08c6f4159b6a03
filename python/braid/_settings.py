"""The command line's settings, as keyword arguments."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from braid import _core

TABLE = _core.settings()


class Settings(TypedDict, total=False):
    # For type checkers alone: the engine's table decides what is accepted.
    device: object  # A string or a torch.device.
    mode: str
    streams: int | Literal["auto"]
    threads: int | Literal["auto"]
    policy: str
    memory_budget: int | None
    plan_cache: int | None
    instances: int | Literal["auto"]
    precision: str
    fuse: bool
    skip_passes: Sequence[str] | None
    tune: bool
    costs: str | os.PathLike[str] | None
    dims: Mapping[str, int | range] | None
    state: Mapping[str, str] | None
    capacity: int | Literal["auto"]
    seed: int | None
    weights: str | os.PathLike[str] | None


Settings.__doc__ = "\n".join(f"{key}: {help}" for key, (_, _, help) in TABLE.items())


def size_text(size: Any) -> str:
    if not isinstance(size, range):
        return str(operator.index(size))
    if not size:
        raise _core.InputError(f"{size} in 'dims' holds no size")
    low, high = sorted((size[0], size[-1]))
    return f"{low}..{high}" if abs(size.step) == 1 else f"{low}..{high}:{abs(size.step)}"


def texts_of(value: Any, form: _core.Form, is_optional: bool) -> list[str]:
    """Raises TypeError for a value of the wrong type."""
    match form, value:
        case _, None if is_optional:
            return [""]
        case (_core.Form.Name | _core.Form.Names, str()) | (_core.Form.Number, "auto"):
            return [value]
        case (_core.Form.Switch, bool()) | (_core.Form.Name, _) if value is not None:
            return [str(value)]
        case _core.Form.Number, _:
            return [str(operator.index(value))]
        case _core.Form.Path, _:
            return [os.fsdecode(value)]
        case _core.Form.Names, _:
            return [str(name) for name in value]
        case _core.Form.Sizes, _:
            return [f"{name}={size_text(size)}" for name, size in {**value}.items()]
        case _core.Form.Pairs, _:
            return ["=".join(pair) for pair in {**value}.items()]
    raise TypeError


def apply(settings: Mapping[str, object], config: _core.Config) -> _core.Config:
    """Changes and returns `config`."""
    given = {}
    for key, value in settings.items():
        if key not in TABLE:
            raise TypeError(f"there is no setting '{key}', only {', '.join(TABLE)}")
        form, is_optional, _ = TABLE[key]
        try:
            given[key] = [os.fsencode(text) for text in texts_of(value, form, is_optional)]
        except TypeError:
            raise TypeError(f"the setting '{key}' cannot be {value!r}") from None
    config.apply(given)
    return config
