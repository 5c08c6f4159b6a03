"""The command line's settings, as keyword arguments."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

from braid import _core


class Settings(TypedDict, total=False):
    """Each means what the flag of the same name does."""

    device: object  # "auto", "cpu", "cuda", "cuda:N", or a torch.device.
    mode: str
    streams: int
    threads: int
    policy: str
    precision: str
    dims: Mapping[str, int]
    fuse: bool
    skip_passes: Sequence[str]
    tune: bool
    memory_budget: int | None
    costs: str | os.PathLike[str]


def apply(settings: Mapping[str, object], options: _core.Options) -> _core.Options:
    """Changes and returns `options`. The dims are not among them."""
    known = Settings.__annotations__
    for name, value in settings.items():
        if name not in known:
            raise TypeError(f"there is no setting '{name}', only {', '.join(known)}")
        try:
            if name != "dims":
                setattr(options, name, str(value) if name == "device" else value)
        except TypeError:
            raise TypeError(f"the setting '{name}' cannot be {value!r}") from None
    return options
