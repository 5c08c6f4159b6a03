"""What a trace read outside the snapshot and its arguments: globals, closures and classes."""

import collections
import inspect
import os
import types
from collections.abc import Callable, Set
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.source import AttrSource
from torch._guards import ChainedSource, Source

from braid._torch.arguments import LITERALS, is_same_literal
from braid._torch.sources import ABSENT, CODE, Owner, Place, Scope, is_installed, name_in, step_of

# The way from a function or a class to its variables, which itself stays as it is.
FIXED_NAMES = ("__closure__", "__code__", "__mro__", "__dict__")
FIXED_TYPES = (types.ModuleType, types.CellType, types.MappingProxyType)


def looks_of(x: Any) -> object:
    return type(x), x.shape, x.stride(), x.dtype, x.device, x.requires_grad


class Outside:
    """Dynamo's own guards would walk the whole module, which takes longer than a run. These are
    one look-up for each variable, and most models have few or none.

    Installed libraries are trusted to keep their functions and their private tables.
    """

    def __init__(self, scope: Scope, mentioned: Set[str]) -> None:
        self.scope = scope
        self.names: dict[str, Any] = {
            **scope.names,
            "L": {"self": scope.copy.module},
            "same": is_same_literal,
            "looks_of": looks_of,
        }
        self.tests: dict[str, None] = {}  # An ordered set.
        self.tensors: dict[int, str] = {}
        for link, place in list(scope.places.items()):
            if place.owner is Owner.PROGRAM and isinstance(link, ChainedSource):
                self.watch(link, place)
        # Dynamo notes neither what is read from a class, nor who read the environment.
        values = (place.value for place in scope.places.values())
        for kind in {x if isinstance(x, type) else type(x) for x in values}:
            if not is_installed(kind):
                self.watch_class(kind, {"forward", "__call__", *mentioned})
        if "getenv" in mentioned:
            table = vars(os.environ)["_data"]
            self.tests[f"{self.constant(table)} == {self.constant(table.copy())}"] = None

    def guard(self) -> Callable[[object], bool]:
        """Whether all is as it was. It takes an argument, and ignores it."""
        test = eval(f"lambda: {' and '.join(self.tests) or True}", self.names)

        def holds(_: object) -> bool:
            try:
                return bool(test())
            except (AttributeError, LookupError, TypeError, ValueError, RuntimeError):
                return False  # Something is gone, or is of another kind.

        return holds

    def getter(self, link: Source) -> Callable[[], Any]:
        getter: Callable[[], Any] = eval(f"lambda: {self.expression(link)}", self.names)
        return getter

    def constant(self, value: object) -> str:
        self.names[f"v{id(value)}"] = value
        return f"v{id(value)}"

    def is_made_anew(self, link: Source) -> bool:
        """As a bound method is, or the tensor for a NumPy array."""
        value = self.scope.place(link).value
        is_kept = not isinstance(link, ChainedSource) or isinstance(value, FIXED_TYPES)
        return not is_kept and self.scope.take_step(link) is not value

    def expression(self, link: Source) -> str:
        """Its last step alone, since the steps before it are watched too."""
        if not isinstance(link, ChainedSource):
            return str(link.name)
        base = self.scope.place(link.base).value
        is_found_again = isinstance(base, Tensor) or self.is_made_anew(link.base)
        return step_of(link, self.expression(link.base) if is_found_again else self.constant(base))

    def watch(self, link: ChainedSource, place: Place) -> None:
        value, holder = place.value, self.scope.place(link.base)
        if isinstance(value, Tensor):  # It is an input of the plan, so its values may change.
            here = self.expression(link)
            first = self.tensors.setdefault(id(value), here)
            looks = f"looks_of({here}) == {self.constant(looks_of(value))}"
            self.tests[looks if first == here else f"{here} is {first}"] = None
            return
        if name_in(link) in FIXED_NAMES or isinstance(value, FIXED_TYPES):
            return
        if isinstance(value, (*CODE, torch.dtype)):
            is_watched = holder.owner is Owner.PROGRAM and not holder.is_in_library
        else:
            is_setting = isinstance(value, LITERALS) and isinstance(link, AttrSource)
            is_watched = place.is_users or (is_setting and name_in(link) != "cell_contents")
        if is_watched:
            self.tests |= dict.fromkeys([*self.identity(link, value), *self.contents(value)])

    def watch_class(self, kind: type, mentioned: Set[str]) -> None:
        for name in mentioned & set(dir(kind)):
            here, value = (
                f"{self.constant(kind)}.{name}",
                inspect.getattr_static(kind, name, ABSENT),
            )
            function = value.fget if isinstance(value, property) else value
            if isinstance(value, LITERALS):
                self.tests[self.equality(here, value)] = None
            elif isinstance(function, types.FunctionType) and not is_installed(function):
                self.tests[f"{here} is {self.constant(value)}"] = None

    def equality(self, here: str, literal: object) -> str:
        return f"({here} is {self.constant(literal)} or same({here}, {self.constant(literal)}))"

    def identity(self, link: ChainedSource, value: object) -> list[str]:
        here, name = self.expression(link), name_in(link)
        if value is ABSENT:
            holder = self.constant(self.scope.place(link.base).value)
            return [f"not hasattr({holder}, {name!r})"] if isinstance(link, AttrSource) else []
        if isinstance(value, LITERALS):
            return [self.equality(here, value)]
        return [] if self.is_made_anew(link) else [f"{here} is {self.constant(value)}"]

    def contents(self, value: Any) -> list[str]:
        """Dynamo does not note every key or attribute that a trace looked for in vain."""
        if isinstance(value, list | collections.deque):
            if not all(isinstance(item, LITERALS) for item in value):
                return [f"len({self.constant(value)}) == {len(value)}"]
        elif not isinstance(value, dict | set):
            if isinstance(value, CODE) or not hasattr(value, "__dict__"):
                return []
            return [f"len({self.constant(value)}.__dict__) == {len(vars(value))}"]
        return [f"[*{self.constant(value)}] == {self.constant([*value])}"]
