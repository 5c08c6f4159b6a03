"""Several results, to read by position or by name."""

import collections
import functools
from collections.abc import Callable, Iterable
from typing import Any


@functools.lru_cache(256)
def outputs_named(names: tuple[str, ...]) -> Callable[[Iterable[Any]], tuple[Any, ...]]:
    """What makes them. They are a named tuple, which PyTorch's and JAX's tree functions enter."""
    places = {name: index for index, name in enumerate(names)}

    class Outputs(collections.namedtuple("Outputs", names, rename=True)):  # type: ignore[misc]
        __slots__ = ()

        def __getitem__(self, key: Any) -> Any:
            if isinstance(key, str) and key not in places:
                raise KeyError(f"there is no output named '{key}', only {', '.join(names)}")
            return tuple.__getitem__(self, places[key] if isinstance(key, str) else key)

        def __reduce__(self) -> tuple[Any, ...]:
            return unpickle, (names, tuple(self))

        def _asdict(self) -> dict[str, Any]:
            return dict(zip(names, self, strict=True))

    return functools.partial(tuple.__new__, Outputs)


def unpickle(names: tuple[str, ...], values: Iterable[Any]) -> tuple[Any, ...]:
    return outputs_named(names)(values)
