"""The command line's settings, as keyword arguments."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from braid import _core


class Settings(TypedDict, total=False):
    """Each means what the flag of the same name does."""

    device: object  # "auto", "cpu", "cuda", "cuda:N", or a torch.device.
    mode: str
    streams: int | Literal["auto"]
    threads: int | Literal["auto"]
    policy: str
    precision: str
    dims: Mapping[str, int]
    fuse: bool
    skip_passes: Sequence[str]
    tune: bool
    memory_budget: int | None
    costs: str | os.PathLike[str]
    weights: str | os.PathLike[str]


OF_THE_MODEL = ("dims", "weights")


def apply(settings: Mapping[str, object], options: _core.Options) -> _core.Options:
    """Changes and returns `options`. Those `OF_THE_MODEL` are not among them."""
    known = Settings.__annotations__
    for name, value in settings.items():
        if name not in known:
            raise TypeError(f"there is no setting '{name}', only {', '.join(known)}")
        if name in OF_THE_MODEL:
            continue
        if name in ("streams", "threads") and value == "auto":
            value = 0
        try:
            setattr(options, name, str(value) if name == "device" else value)
        except TypeError:
            raise TypeError(f"the setting '{name}' cannot be {value!r}") from None
    return options
