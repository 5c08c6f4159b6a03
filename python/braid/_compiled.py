"""What `braid.compile` returns."""

import html
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from braid import _core


class FallbackWarning(UserWarning):
    """Some or all of a model stays in PyTorch."""


class Port(NamedTuple):
    """An input or output. An open size is its name, and what the model does not say is None."""

    name: str
    dtype: str | None
    shape: tuple[int | str, ...] | None


def progress(every_s: float = 2) -> Callable[[int, int], None]:
    """Says on standard error how far the preparing of a range has come, if it takes a while."""
    last = time.monotonic()

    def report(ready: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= every_s and total > 1:
            last = time.monotonic()
            print(f"braid: {ready} of {total} sizes are prepared", file=sys.stderr)

    return report


class Compiled(ABC):
    """A model to call with arrays of any sizes that it leaves open, from any number of threads."""

    @property
    def inputs(self) -> list[Port]:
        """What a call needs, in the order of its positional arguments."""
        raise _core.UnsupportedError("this model does not list its inputs")

    @property
    def outputs(self) -> list[Port]:
        """What a call returns, in order."""
        raise _core.UnsupportedError("this model does not list its outputs")

    @abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes inputs by position or by name, and returns new arrays of the same library.

        On a GPU, the run is ordered on that library's current stream.
        """

    @abstractmethod
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the plans so far to a file that `braid.compile` and `braid run` open."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for all calls so far, and raises RunError if one of them has failed."""

    def reset(self) -> None:
        """Gives the state its first value again."""
        raise _core.UnsupportedError("only a model from a file has state to reset")

    def fork(self) -> "Compiled":
        """Another model with a copy of the state as it is now, and the same weights."""
        raise _core.UnsupportedError("only a model from a file has state to fork")

    def explain(self, instruction: str | None = None) -> str:
        """Why the latest plan takes as long as it does, or what one instruction waits for."""
        texts, errors = [], []
        for plan in self._latest_plans():
            try:
                texts.append(plan.text(instruction))
            except _core.InputError as error:
                errors.append(error)  # Another of the call's plans may have the instruction.
        if errors and not texts:
            raise errors[0]
        return "\n".join(texts)

    def _repr_html_(self) -> str | None:
        """The timeline, for a notebook. The frame keeps the page's styles and script to itself."""
        try:
            pages = [html.escape(plan.html()) for plan in self._latest_plans()]
        except _core.InputError:
            return None  # Its sizes are still open.
        frame = '<iframe sandbox="allow-scripts" width="100%" height="640" srcdoc="{}"></iframe>'
        return "".join(map(frame.format, pages)) or None

    @abstractmethod
    def _prepare(self, args: tuple[Any, ...] | None, kwargs: dict[str, Any]) -> None:
        """Compiles for inputs like these, without running."""

    @abstractmethod
    def _latest_plans(self) -> Sequence[_core.Plan]: ...
