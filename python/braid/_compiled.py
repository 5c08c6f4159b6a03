"""What `braid.compile` returns."""

import html
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from braid import _core

MOST_PLANS = 8


class FallbackWarning(UserWarning):
    """Some or all of a model stays in PyTorch."""


class Compiled(ABC):
    """A model to call with arrays. It keeps plans for the latest eight sets of input shapes."""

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

    def explain(self, instruction: str | None = None) -> str:
        """Why the latest plan takes as long as it does, or what one instruction waits for."""
        return "\n".join(plan.text(instruction) for plan in self._latest_plans())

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
